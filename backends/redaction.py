"""The one redaction: which settings are shown, and how their values are kept out of an engine's words.

An option is shown unless it is named or shaped like a credential. A variable is shown only if it is known to
be harmless. A prompt, a stop string or a schema is never changed, since another one may not fail.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from .values import Failure, Setup

HIDDEN = "<hidden>"
#: Of the variables that engines and numerical libraries read.
ENGINE_VARIABLES = (
    *("VLLM_", "SGLANG_", "SGL_", "TRTLLM_", "TLLM_", "LLAMA_", "GGML_", "EXLLAMA_", "TRANSFORMERS_", "HF_"),
    *("TOKENIZERS_", "TORCH", "PYTORCH", "TRITON_", "FLASH_ATTENTION_", "FLASHINFER_", "NVTE_", "BNB_"),
    *("CUDA", "CUBLAS", "CUDNN", "NVIDIA_", "NCCL_", "HIP_", "HSA_", "ROCR_", "ASCEND_", "HCCL_", "ATEN_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "PYTHON", "LD_", "DYLD_", "PATH"),
)

_CREDENTIAL_NAME = re.compile(
    r"api_?key|secret|passw|passphrase|credential|authorization|cookie|licen[cs]e"
    r"|(^|_)(auth|dsn)(_|$)|(^|_)pass$|_(pwd|pat)$"
)
# HF_TOKEN and SSH_KEY are credentials. eos_token, token_budget and num_key_value_heads are not.
_TOKEN_OR_KEY = re.compile(r"(^|_)(token|key)(_|$)")
_MODEL_TERM = re.compile(
    r"(^|_)(eos|bos|eot|pad|unk|sep|cls|mask|stop|start|end|special|per|cache)_(token|key)(_|$)"
    r"|token_(ids?|budget|limit|count|tree|map|prob)(_|$)|key_(value|cache|mapping)"
)
_SMALL_NUMBER = re.compile(r"-?[\d.]{1,6}")
_SWITCHES = re.compile(r"true|false|on|off|yes|no|(\d{1,3}([, ]\d{1,3})*)?", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}")
_CREDENTIAL_SHAPE = re.compile(
    r"(?<=://)[^/\s@\"']+(?=@)|\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|nvapi-)(?=[\w-]*[A-Z\d])[\w-]{16,}"
)
_HEADER = re.compile(
    r"""((?:bearer |api.?key["']?:|authorization["']?: *["']?basic) *["']?)([^\s"']+)""", re.IGNORECASE
)
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'\\])+"""
# An assignment with its one value, or a flag with all of its values.
_SETTING = re.compile(
    rf"(?P<assigned>(?<![\w.-])[\w.-]+=)(?P<value>{_WORD})|(?P<flag>(?<!-)--[\w.-]+)(?P<values>(?:[\s\\]+(?!-){_WORD})+)"
)
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)["']?(?:=|(?<=["']): *)["']?([^\s&,;"']+)""")
# In an engine's words, `token` and `key` are mostly the model's, so it takes more to hide their values.
_OWNED = re.compile(
    r"(?i:(hf|hub|access|refresh|session|bearer|private|ssh|admin|secret)[_.-]?(token|key))|^[A-Z_]+$"
)
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{12,}")
_CARRIES_CREDENTIAL = re.compile(
    r"://[^/\s@:]*:[^/\s@]+@|^(authorization|(x-)?api.?key) *[:=]", re.IGNORECASE
)
# Request options that shape the prompt or the output, and may name a field `password`.
_CONTENT = re.compile(r"tool|function|schema|format|guided|structured|grammar|template|documents|logit_bias")
# Shorter values, such as "true", are words in any log.
_SHORTEST_TRACED = 5


def is_secret(name: str, value: Any) -> bool:
    return any(_credentials_in(key, leaf) for key, leaf in leaves(name, value))


def holds_credential(name: str, value: Any) -> bool:
    """For what is refused, and so must leave no doubt: a folder may well be called hf_Llama-3-8B-Instruct."""
    is_path = re.compile(r"(?!.*://).*/").match
    return any(is_secret(key, "a path" if is_path(str(leaf)) else leaf) for key, leaf in leaves(name, value))


def is_harmless(name: str, value: str) -> bool:
    """Whether a variable's value may be shown."""
    if is_secret(name, value):
        return False
    if _SWITCHES.fullmatch(value) or (Path(value).is_absolute() and os.access(value, os.F_OK)):
        return True
    return name.startswith(ENGINE_VARIABLES) and (value.startswith("/") or not _RANDOM_RUN.search(value))


def shown_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: HIDDEN if is_secret(name, value) else value for name, value in options.items()}


def shown_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value if is_harmless(name, value) else HIDDEN for name, value in env.items()}


def shown_command(command: str) -> str:
    """A command line whose variables come from the shell where they may not be shown."""

    def from_shell(match: re.Match[str]) -> str:
        name, value = (match["assigned"] or "=")[:-1], (match["value"] or "").strip("\"'")
        if name.isupper() and name.isidentifier() and not is_harmless(name, value):
            return f'{name}="${name}"'
        return _hidden_setting(match)

    # llama-server's short name for it does not look like a credential's.
    return _SETTING.sub(from_shell, re.sub(r"(?<!\S)-hft(?=\s)", "--hf-token", command))


def without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    """A request's options. A value that only looks like a key is part of the case, and stays."""
    return {
        name: value if _CONTENT.search(str(name)) else _without_credentials(value)
        for name, value in options.items()
        if _CONTENT.search(str(name)) or not _is_credential(str(name), value)
    }


def _without_credentials(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_credentials(item) for item in value if not _is_credential("", item)]
    return without_credentials(value) if isinstance(value, Mapping) else value


def _is_credential(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return False
    return _is_named_secret(name, value) or (
        isinstance(value, str) and bool(_CARRIES_CREDENTIAL.search(value))
    )


class Redactor:
    """Learns secrets where they are settings, and hides them wherever they are quoted."""

    def __init__(self, setup: Setup | None = None) -> None:
        self._secrets: set[str] = set()
        self.learn(os.environ)
        if setup is not None:
            self.learn(setup.options)
            self.learn(dict(named_arguments(setup.serve_arguments or ()).values()))
            self.learn(setup.env)
            self.add(*(value for name, value in setup.env.items() if not is_harmless(name, value)))

    def learn(self, settings: Mapping[str, Any]) -> None:
        for name, value in leaves("", settings):
            self.add(*_credentials_in(name, value))

    def learn_request(self, options: Mapping[str, Any]) -> None:
        kept = {str(value) for _, value in leaves("", without_credentials(options))}
        self.learn({name: value for name, value in leaves("", options) if str(value) not in kept})

    def add(self, *secrets: str) -> None:
        spellings = (text for secret in secrets for text in (secret, json.dumps(secret)[1:-1]))
        self._secrets.update(text for text in spellings if len(text) >= _SHORTEST_TRACED)

    def known(self, text: str) -> str:
        """Hides only what it has learnt."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return text

    def prose(self, text: str) -> str:
        """A log or an error is only read, so whatever looks like a credential can go too."""
        text = _SETTING.sub(_hidden_in_prose, self.known(text))
        text = _PAIR.sub(
            lambda pair: (
                pair[0].removesuffix(pair[2]) + HIDDEN if _is_secret_in_prose(*pair.groups()) else pair[0]
            ),
            _CREDENTIAL_SHAPE.sub(HIDDEN, text),
        )
        return _HEADER.sub(rf"\1{HIDDEN}", text)

    def failure(self, failure: Failure) -> Failure:
        return replace(failure, message=self.prose(failure.message), log=self.prose(failure.log))


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each single value inside a setting, with the nearest name above it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(name, item)
    else:
        yield name, value


def named_arguments(words: Sequence[str]) -> dict[range, tuple[str, list[Any]]]:
    """By the places of its words: each flag of a command line, with its values."""
    starts = [index for index, word in enumerate(words) if index == 0 or word.startswith("--")]
    found = {}
    for start, end in pairwise([*starts, len(words)]):
        flag, _, attached = words[start].partition("=")
        found[range(start, end)] = flag, [_parsed(value) for value in (attached, *words[start + 1 : end])]
    return found


def _parsed(word: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(word) if word.startswith("{") else word
    return word


def _is_named_secret(name: str, value: Any) -> bool:
    # A usage message says KEY=VALUE.
    if isinstance(value, bool | None) or str(value).rstrip(",.") in ("", "VALUE"):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z\d]", "_", name).lower()
    if _CREDENTIAL_NAME.search(words):
        return True
    counts_tokens = _MODEL_TERM.search(words) or _SMALL_NUMBER.fullmatch(str(value))
    return bool(_TOKEN_OR_KEY.search(words)) and not counts_tokens


def _credentials_in(name: str, value: Any) -> list[str]:
    """The whole value or parts of it, as in a URL's password or query, or in a list of headers."""
    text = str(value)
    found = [text] if _is_named_secret(name, value) else []
    if isinstance(value, str):
        found += [
            part for match in _CREDENTIAL_SHAPE.findall(text) for part in (match, match.rpartition(":")[2])
        ]
        found += [secret for _, secret in _HEADER.findall(text)]
        found += [secret for key, secret in _PAIR.findall(text) if _is_named_secret(key, secret)]
    return found


def _hidden_setting(match: re.Match[str]) -> str:
    name = match["assigned"] or f"{match['flag']} "
    return f"{name}hidden" if is_secret(name[:-1], match["value"] or match["values"].strip()) else match[0]


def _is_secret_in_prose(name: str, value: str) -> bool:
    leaves_no_doubt = (
        _is_named_secret(name, 1) or _OWNED.search(name) or _LIKE_A_KEY.fullmatch(value.strip("\"'"))
    )
    return bool(leaves_no_doubt) and _is_named_secret(name, value)


def _hidden_in_prose(match: re.Match[str]) -> str:
    name, value = (match["assigned"] or "=")[:-1], match["value"]
    is_hidden = not name or _is_secret_in_prose(name, value) or is_secret("", value)
    return _hidden_setting(match) if is_hidden else match[0]

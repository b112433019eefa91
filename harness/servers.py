"""Turns `--plain-url`, `--spec-url` and `--launch` into a setup that reaches servers."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.redaction import is_secret
from specparity.backends.vllm.speculation import SYNCHRONOUS_METHODS
from specparity.cases.tiny.store import SCRIPT_PREFIX
from specparity.specs import bare_k, draft_length, format_spec, parse_spec, spec_label

if TYPE_CHECKING:
    from specparity.launch.script import LaunchScript

BACKEND = "openai"
#: The label of whatever speculation a running server has.
SERVER_SPEC = "server"
#: The backends that speak the API of their engine's own server.
_NATIVE = ("sglang", "exllama")
_SGLANG_LENGTHS = ("speculative_num_steps", "speculative_eagle_topk", "speculative_num_draft_tokens")
# The options of `vllm serve` that act between the tokens and the client, or on how steps reach it.
_FRONT_END = re.compile(
    r"--(no-)?(.*(tool|reasoning|chat-template|structured-outputs|guided-decoding|usage|prompt-tokens-details).*"
    r"|tokenizer-mode|trust-remote-code|stream-interval|async-scheduling|response-role|enforce-eager)"
)


class Served(NamedTuple):
    setup: Setup
    labels: Sequence[str]
    notes: tuple[str, ...] = ()
    read_as: str | None = None


def server_setup(given: Setup, labels: Sequence[str], launch: str | None) -> Served:
    """`given` is as the user typed it, with no default model."""
    if launch is not None:
        if given.plain_url or given.spec_url:
            raise UsageError("--launch starts both servers itself. Leave out --plain-url and --spec-url.")
        return _launched(given, labels, launch)
    if given.backend in _NATIVE:
        return _native(given, labels)
    if given.backend not in (BACKEND, "vllm"):
        raise UsageError(
            f"Servers are reached with the {BACKEND} backend. Leave out --backend {given.backend}."
        )
    return _running(replace(given, backend=BACKEND), labels)


def _native(given: Setup, labels: Sequence[str]) -> Served:
    if given.python is not None:
        raise UsageError("A server that already runs needs no interpreter. Leave out --python.")
    if given.spec_url is None:
        raise UsageError("Name the speculative server with --spec-url.")
    served = _running(given, labels)
    return _tabby(served) if given.backend == "exllama" else served


def _tabby(served: Served) -> Served:
    """It gives no scores, so it cannot be judged without a plain side."""
    setup = served.setup
    reload = setup.options.get("reload", False)
    if type(reload) is not bool:
        raise UsageError(f"--engine reload is true or false, not {reload!r}.")
    if not reload and setup.plain_url is None:
        raise UsageError(
            "TabbyAPI needs a plain side. Give a second server with --plain-url, or let specparity reload "
            "this one without its drafter, which interrupts its users: --engine reload=true."
        )
    if not reload:
        return served
    if setup.plain_url not in (None, setup.spec_url):
        raise UsageError("With --engine reload=true, one server is both sides. Leave out --plain-url.")
    note = f"{setup.spec_url} was reloaded without its drafter for the plain side."
    return Served(replace(setup, plain_url=setup.spec_url), served.labels, (note,))


def _running(given: Setup, labels: Sequence[str]) -> Served:
    if given.spec_url is None:
        raise UsageError("Name the speculative server with --spec-url, or give its command with --launch.")
    if set(labels) - {SERVER_SPEC}:
        raise UsageError("A running server's speculation is fixed. Leave out --spec, or use --launch.")
    plain_url = None if given.plain_url is None else _checked_url("--plain-url", given.plain_url)
    return Served(
        replace(given, plain_url=plain_url, spec_url=_checked_url("--spec-url", given.spec_url)),
        [SERVER_SPEC],
    )


def _checked_url(flag: str, url: str) -> str:
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if set(url) & set("@?#") or is_secret("", url):
        raise UsageError(f"{flag} must hold no password, key or query. Put the key in SPECPARITY_API_KEY.")
    if not valid or not url.isprintable() or " " in url:
        raise UsageError(f"{flag} {url}: not a server's address. It looks like http://127.0.0.1:8000.")
    return url


def _at_length(spec: Spec, k: int) -> str:
    """vLLM's own name for k stays, since a spec with ours would get our defaults too."""
    if "num_speculative_tokens" in spec.options:
        return format_spec(replace(spec, options={**spec.options, "num_speculative_tokens": k}))
    options = {key: value for key, value in spec.options.items() if key not in _SGLANG_LENGTHS}
    return format_spec(replace(spec, k=k, options=options))


def _for_script_model(script: "LaunchScript") -> "LaunchScript":
    """Parallelism, quantisation, lengths and the drafter are the real model's, and would not fit this one."""
    from specparity.launch.options import group_options
    from specparity.launch.unknowns import Place

    options = group_options(script.arguments or (), Place("--launch", 1))
    notes = script.notes
    if others := [option.name for option in options if not _FRONT_END.fullmatch(option.name)]:
        notes += (f"These options are for the real model, and were left out: {', '.join(others)}.",)
    return replace(
        script,
        arguments=tuple(word for option in options if option.name not in others for word in option.words),
        dtype="float32",
        speculative_config={
            "method": "draft",
            "k": draft_length(Spec(options=script.speculative_config or {})),
        },
        notes=notes,
    )


def _launched(given: Setup, labels: Sequence[str], source: str) -> Served:
    from specparity.launch import read_launch
    from specparity.launch.engines import ENGINES
    from specparity.launch.engines.speculators import with_own_target

    script = read_launch(source, os.environ | dict(given.env))
    engine, is_vllm = ENGINES[script.backend], script.backend == BACKEND
    if given.backend not in (BACKEND, "vllm" if is_vllm else script.backend):
        raise UsageError(f"The --launch command starts {engine.name}. Leave out --backend {given.backend}.")
    if is_vllm and given.model.startswith(SCRIPT_PREFIX):
        given = replace(
            given, model=SCRIPT_PREFIX + (given.model.removeprefix(SCRIPT_PREFIX) or script.model)
        )
        script = _for_script_model(script)
    elif is_vllm:
        script = with_own_target(script, speculates=bool(labels or script.speculative_config))
    if script.speculative_config is None and all(map(bare_k, labels)):
        raise UsageError(
            f"The --launch command has no speculation. Add {engine.flag} to it, or give --spec."
            + (f" If {script.model} is a speculators drafter, download it first." if is_vllm else "")
        )
    own = spec_label(script.speculative_config or {})
    is_native = is_vllm and not given.model.startswith(SCRIPT_PREFIX)
    labels = labels or [own if is_native else format_spec(parse_spec(own))]
    labels = [_at_length(parse_spec(own), k) if (k := bare_k(label)) else label for label in labels]
    chosen = any("async" in word and "scheduling" in word for word in script.arguments or ())
    synchronous = is_vllm and any(parse_spec(label).method in SYNCHRONOUS_METHODS for label in labels)
    pins = {"async_scheduling": False} if synchronous and not chosen else {}
    setup = replace(
        given,
        backend=script.backend,
        options={**pins, **script.options, **given.options},
        model=given.model or script.model,
        dtype=given.dtype or script.dtype,
        env={**script.env, **given.env},
        unset_env=tuple(name for name in script.unset if name not in given.env),
        python=given.python or script.python,
        serve_arguments=script.arguments,
        serve_folder=script.folder if is_vllm else None,
    )
    return Served(setup, labels, script.notes, script.read_as)

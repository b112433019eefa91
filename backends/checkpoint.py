"""A Hugging Face checkpoint's files and tokenizer, for the engines that load one."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from . import boundaries, chat, checkout, fingerprint
from .errors import UsageError, summarise
from .pieces import split_text
from .values import Choice, Message, ModelInfo, Vocabulary

HUB_OPTIONS = ("revision", "token", "cache_dir", "subfolder", "local_files_only")
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    """A model folder or a name on the hub. `options` are the engine's; the hub's are picked out."""

    def __init__(self, name: str, options: Mapping[str, Any], tokenizer: str | None = None) -> None:
        self.name = name
        self._tokenizer_name = tokenizer or name
        self._hub_options = hub_options(options)
        self.load_options = load_options(options)
        self.folder = self._find_folder()

    def _find_folder(self) -> Path:
        from transformers.utils import cached_file

        path = Path(self.name)
        if path.is_dir():
            if not (path / self._hub_options.get("subfolder", "") / "config.json").is_file():
                raise UsageError(f"{self.name} has no config.json. Give the folder that holds the model.")
            return path
        if path.exists() or path.is_absolute() or self.name.startswith(".") or self.name.count("/") > 1:
            raise UsageError(f"There is no model folder {self.name}. Give a folder, or a name on the hub.")
        try:
            return Path(cached_file(self.name, "config.json", **self._hub_options)).parent
        except Exception as error:
            raise UsageError(
                f"The model {self.name!r} is not a folder, and the Hugging Face hub did not give it "
                f"({summarise(error.__cause__ or error)}). Check the name and the network; "
                "a private or gated model needs HF_TOKEN."
            ) from error

    def fingerprint(self) -> str:
        """Also of a snapshot from the hub, which is named after its commit but can be edited."""
        folders = dict.fromkeys(folder.resolve() for folder in (self.folder, self._tokenizer_folder()))
        return fingerprint.digest([fingerprint.of_files(folder) for folder in folders])

    def _tokenizer_folder(self) -> Path:
        from transformers.utils import cached_file

        if self._tokenizer_name == self.name:
            return self.folder
        if not Path(self._tokenizer_name).exists():
            # Loading it will say what is wrong.
            with contextlib.suppress(Exception):
                config = cached_file(self._tokenizer_name, "tokenizer_config.json", **self._hub_options)
                return Path(config).parent
        return Path(self._tokenizer_name)

    def read_json(self, name: str) -> dict[str, Any]:
        """One of the checkpoint's settings files, or nothing if it has none."""
        from transformers.utils import cached_file

        with contextlib.suppress(OSError, TypeError, ValueError):
            return dict(json.loads(Path(cached_file(self.name, name, **self._hub_options)).read_bytes()))
        return {}

    def weight_names(self) -> list[str]:
        """Of a checkpoint in several files. One in a single file gives none."""
        return list(self.read_json(_INDEX).get("weight_map", ()))

    def weight_bytes(self) -> int | None:
        """A single file is downloaded for this, as the engine is about to do."""
        from transformers.utils import cached_file

        if size := self.read_json(_INDEX).get("metadata", {}).get("total_size"):
            return int(size)
        with contextlib.suppress(OSError, TypeError):
            return Path(cached_file(self.name, "model.safetensors", **self._hub_options)).stat().st_size
        return None

    def text_config(self) -> dict[str, Any]:
        """As JSON, since an engine runs architectures that its transformers does not know."""
        config = self.read_json("config.json")
        return config | (config.get("text_config") or {})

    def eos_ids(self, config: Mapping[str, Any]) -> list[int]:
        """All that its files name, with the tokenizer's first."""
        generation = self.read_json("generation_config.json")
        named = (self.tokenizer.eos_token_id, generation.get("eos_token_id"), config.get("eos_token_id"))
        return list(dict.fromkeys(token_id for ids in named for token_id in as_ids(ids)))

    def describe(
        self,
        version: str,
        packages: Sequence[str],
        config: Mapping[str, Any],
        vocabulary: Vocabulary,
        context: int | None,
        **more: Any,
    ) -> ModelInfo:
        """`packages` make up the engine. `config` is the text model's. `more` are fields of the result."""
        machine = fingerprint.of_packages(*packages), fingerprint.of_hardware()
        return ModelInfo(
            engine_version=version,
            engine_commit=checkout.package_commit(packages[0]),
            vocabulary=vocabulary,
            context_length=context,
            has_chat_template=bool(self.tokenizer.chat_template),
            fingerprint=fingerprint.digest(*machine, self.fingerprint()),
            has_experts=has_experts(config),
            architecture=str(config.get("model_type") or ""),
            rope_type=boundaries.rope_type(config),
            boundaries=more.pop("boundaries", None) or boundaries.of_config(config),
            **more,
        )

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._tokenizer_name, **self.load_options)
        except Exception as error:
            raise UsageError(
                f"The tokenizer of {self._tokenizer_name} does not load: {summarise(error)} "
                "Check that its tokenizer files are there; custom code needs --engine trust_remote_code=true."
            ) from error

    def vocabulary(self, size: int | None, eos_ids: Sequence[int]) -> Vocabulary:
        added = self.tokenizer.added_tokens_decoder
        special = {*self.tokenizer.all_special_ids, *(id_ for id_, token in added.items() if token.special)}
        return Vocabulary(
            size=size,
            unk_id=self.tokenizer.unk_token_id,
            eos_ids=tuple(eos_ids),
            special_ids=tuple(sorted(id_ for id_ in special if id_ is not None)),
        )

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any] | None = None) -> list[int]:
        if isinstance(prompt, str):
            return self._token_ids(prompt)
        try:
            text = chat.render(self.tokenizer, prompt, options or {})
        except Exception as error:
            raise UsageError(f"The model's chat template rejects the messages: {summarise(error)}") from error
        # The template spells out its own BOS.
        return self._token_ids(text, add_special_tokens=False)

    def _token_ids(self, text: str, **keywords: bool) -> list[int]:
        tokenizer = self.tokenizer
        # A tokenizer with no unk token raises a bare Exception on a word that it lacks.
        with contextlib.suppress(Exception):
            return list(tokenizer(text, **keywords)["input_ids"])
        return []

    def decode(self, token_ids: Sequence[int], *, special_tokens: bool = True) -> str:
        # A faulty engine can emit any number, and tokenizers raise on those that they cannot hold.
        valid = [token_id for token_id in token_ids if 0 <= token_id < self._token_count]
        return str(
            self.tokenizer.decode(
                valid, skip_special_tokens=not special_tokens, clean_up_tokenization_spaces=False
            )
        )

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]:
        return split_text(self.decode, before, token_ids)

    def choice(self, before: Sequence[int], token_id: int, logprob: float) -> Choice:
        return Choice(token_id=token_id, piece=self.pieces(before, [token_id])[0], logprob=logprob)

    @cached_property
    def _token_count(self) -> int:
        return int(max(self.tokenizer.get_vocab().values())) + 1


def hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Under the hub client's names. vLLM says `hf_token`."""
    token = {"token": options["hf_token"]} if options.get("hf_token") else {}
    return token | {key: options[key] for key in HUB_OPTIONS if key in options}


def stored_dtype(config: Mapping[str, Any]) -> str | None:
    return config.get("dtype") or config.get("torch_dtype")


def dtype_for_noise(dtype: str, *, quantised: bool) -> str:
    """Quantised kernels and caches round more than float16 does, so they get bfloat16's limits."""
    return "quantised" if quantised and dtype != "bfloat16" else dtype


def load_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the engine's options that say where a checkpoint's files are, and whether its code may run."""
    return hub_options(options) | {"trust_remote_code": options.get("trust_remote_code", False)}


def as_ids(value: int | Sequence[int] | None) -> list[int]:
    """Configs give one id, several or none."""
    return [] if value is None else [value] if isinstance(value, int) else list(value)


def has_experts(config: Mapping[str, Any]) -> bool:
    return any(
        has_experts(value)
        if isinstance(value, Mapping)
        else str(key).endswith("experts") and type(value) is int and value > 1
        for key, value in config.items()
    )

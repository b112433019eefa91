"""`vllm serve DRAFTER`, where the drafter is in the speculators format and names its own target."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from specparity.backends import UsageError
from specparity.cases.files.text import read_text
from specparity.cases.limits import CHECKPOINT_FILE
from specparity.launch.script import LaunchScript

# vLLM has no methods of these names.
_METHODS: dict[str, dict[str, Any]] = {
    "peagle": {"method": "eagle3", "parallel_drafting": True},
    "dflash2": {"method": "dflash"},
}


class _Proposal(msgspec.Struct):
    speculative_tokens: int


class _Verifier(msgspec.Struct):
    name_or_path: str


class _Speculator(msgspec.Struct):
    proposal_methods: Annotated[list[_Proposal], msgspec.Meta(min_length=1)]
    verifier: _Verifier


class _DrafterConfig(msgspec.Struct):
    speculators_model_type: str
    speculators_config: _Speculator


def with_own_target(script: LaunchScript, *, speculates: bool) -> LaunchScript:
    """Served by its name, such a drafter always speculates, so the plain side must serve its target.

    The hub is asked for a config only where the command would otherwise make no sense.
    """
    path = _config_path(script, ask_hub=not speculates or "speculator" in script.model.lower())
    text = read_text(path, CHECKPOINT_FILE) if path else ""
    if '"speculators_config"' not in text:
        return script
    try:
        config = msgspec.json.decode(text, type=_DrafterConfig)
    except msgspec.MsgspecError as error:
        raise UsageError(
            f"{path}: This speculators config cannot be read ({error}). Serve the target, and name this "
            "drafter in --speculative-config."
        ) from None
    speculator, kind = config.speculators_config, config.speculators_model_type
    target = speculator.verifier.name_or_path
    return replace(
        script,
        model=target,
        speculative_config={
            "num_speculative_tokens": speculator.proposal_methods[0].speculative_tokens,
            **(script.speculative_config or {}),
            **_METHODS.get(kind, {"method": kind}),
            "model": script.model,
        },
        notes=(*script.notes, f"{script.model} is a drafter, so both sides serve its target, {target}."),
    )


def _config_path(script: LaunchScript, *, ask_hub: bool) -> str | None:
    if os.path.isfile(path := Path(script.folder, script.model, "config.json")):  # noqa: PTH113 (never raises)
        return str(path)
    if script.model.count("/") == 1:
        from huggingface_hub import hf_hub_download

        # Whatever is wrong with the name, the token or the network is for vLLM to report.
        with contextlib.suppress(Exception):
            return str(hf_hub_download(script.model, "config.json", local_files_only=not ask_hub))
    return None

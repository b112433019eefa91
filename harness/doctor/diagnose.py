"""Chooses the checks for a target and a spec, and runs them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from specparity.backends import Spec, UsageError
from specparity.doctor.assistant import check_assistant, is_assistant
from specparity.doctor.context import check_context, check_rope
from specparity.doctor.dflash import check_dflash
from specparity.doctor.eagle import check_eagle
from specparity.doctor.files import DamagedError, UnreadableError
from specparity.doctor.medusa import check_medusa
from specparity.doctor.methods import (
    FILELESS,
    HEADS,
    evident_method,
    method_by_name,
    sign_of_a_head,
    stated_method,
)
from specparity.doctor.model import ModelFiles, open_files, section
from specparity.doctor.mtp import check_mtp, has_mtp
from specparity.doctor.remarks import Problem, ReadAs, Remark, Remarks, Unchecked
from specparity.doctor.rotation import check_rotation
from specparity.doctor.vocabulary import check_vocabulary

__all__ = ["Doctor", "Problem", "diagnose"]

_KINDS = {
    "draft": "a draft model",
    "mtp": "an MTP head",
    "eagle": "an EAGLE head",
    "eagle3": "an EAGLE-3 head",
    "medusa": "Medusa heads",
    "dflash": "a DFlash head",
    "dspark": "a DSpark head",
}


def diagnose(model: str, spec: Spec, options: Mapping[str, Any]) -> Sequence[Problem]:
    """The problems of one pair, errors first. `options` are the engine's.

    It is called about a run that has already happened, so files that cannot be had are a note, not an error.
    """
    try:
        doctor = Doctor(model, options)
        remarks = [*doctor.target.weights.remarks, *doctor.examine(spec)]
    except UsageError as error:
        remarks = [Unchecked(str(error), decisive=True)]
    problems = [remark for remark in remarks if isinstance(remark, Problem)]
    problems += [
        Problem("unchecked", "note", f"Not checked. {remark.message}", "`specparity doctor` tells more.")
        for remark in remarks
        if isinstance(remark, Unchecked) and remark.decisive
    ]
    return sorted(problems, key=lambda problem: ("error", "warning", "note").index(problem.severity))


class Doctor:
    def __init__(self, model: str, options: Mapping[str, Any]) -> None:
        self._options = options
        self.target = ModelFiles(model, options)
        #: A speculators checkpoint is a drafter that is served in its target's place.
        self._speculator: ModelFiles | None = None
        if verifier := section(self.target.config, "speculators_config", "verifier").get("name_or_path"):
            try:
                self._speculator, self.target = self.target, self._open(str(verifier))
            except UsageError as error:
                raise UsageError(
                    f"{model} is a drafter for {verifier}. {error} "
                    f"With a copy of that target, use --model COPY --spec eagle3:model={model}."
                ) from error

    def examine(self, spec: Spec) -> list[Remark]:
        """An empty spec stands for whatever drafter the model itself holds."""
        remarks: list[Remark] = []
        for check in self._checks(
            replace(spec, options={k.replace("-", "_"): v for k, v in spec.options.items()})
        ):
            try:
                remarks.extend(check)
            except DamagedError as error:
                remarks.append(error.problem)
            except UnreadableError as error:
                remarks.append(Unchecked(f"A file could not be read: {error}.", decisive=True))
        return sorted(dict.fromkeys(remarks), key=lambda remark: not isinstance(remark, ReadAs))

    def _open(self, name: str, revision: Any = None) -> ModelFiles:
        """Only the target is at the engine's revision and subfolder."""
        return ModelFiles(name, {**self._options, "revision": revision, "subfolder": None})

    def _checks(self, spec: Spec) -> Iterator[Iterable[Remark]]:
        target, method = self.target, stated_method(spec)
        if method in FILELESS:
            yield [Unchecked(f"A drafter: {method} has no files of its own.")]
            return
        drafter = self._speculator
        if spec.model:
            drafter = (
                target if spec.model == target.name else self._open(spec.model, spec.options.get("revision"))
            )
        if drafter:
            yield from self._drafter_checks(drafter, method, spec)
        elif method == "mtp" or (method is None and has_mtp(target)):
            yield from self._mtp_checks(target, asked_for=method is not None)
        # DeepSeek keeps its DSpark head in the target's checkpoint.
        elif method in _KINDS and method != "dspark":
            raise UsageError(f"The spec names no drafter to check. Give --spec {method}:model=NAME_OR_DIR.")
        elif method:
            yield [_unknown(method)]
        elif kind := evident_method(target):
            usage = f"--model TARGET --spec {kind}:model={target.name}"
            yield [
                Unchecked(f"The target: --model names a drafter, not a target. Use {usage}.", decisive=True)
            ]
        else:
            yield [
                Unchecked(
                    "A drafter: the model declares none. Name one with --spec.", decisive=spec != Spec()
                )
            ]

    def _drafter_checks(
        self, drafter: ModelFiles, stated: str | None, spec: Spec
    ) -> Iterator[Iterable[Remark]]:
        target, evident = self.target, evident_method(drafter)
        if drafter is not target:
            yield drafter.weights.remarks
        if not (target.config and drafter.config):
            yield [
                Unchecked(
                    "Whether the drafter fits: GGUF files are not read. Give the safetensors folders.",
                    decisive=True,
                )
            ]
            return
        method = self._method_of(drafter, stated, evident)
        if method is None:
            message = (
                f"The drafter: {drafter.name} looks like a head of a kind that specparity does not know, as "
                f"{sign_of_a_head(drafter)}. To check it as a known kind, name the method in --spec."
            )
            yield [Unchecked(message, decisive=True)]
            return
        # transformers takes an assistant as it takes a draft model, and DSpark's head is DFlash's and more.
        if (stated, method) != ("dflash", "dspark") and not (stated == "draft" and is_assistant(drafter)):
            yield _check_method(drafter, stated, method, guessed=drafter is not self._speculator)
        # DeepSeek's and Kimi's DSpark heads have layouts of their own.
        has_fc = any(name.endswith("fc.weight") for name in drafter.tensors or ())
        if method not in _KINDS or (method == "dspark" and not has_fc):
            yield [_unknown(method)]
            return
        kind = "an assistant drafter (MTP)" if is_assistant(drafter) else _KINDS[method]
        yield [
            ReadAs(f"{drafter.name} as {kind}, going by {'the spec' if method == stated else 'its files'}.")
        ]
        yield from self._method_checks(drafter, method, spec)

    def _method_of(self, drafter: ModelFiles, stated: str | None, evident: str | None) -> str | None:
        if stated or evident:
            return stated if stated not in (None, *_KINDS) else evident or stated
        if has_mtp(drafter) and drafter.width == self.target.width:
            return "mtp"
        return None if sign_of_a_head(drafter) else "draft"

    def _method_checks(self, drafter: ModelFiles, method: str, spec: Spec) -> Iterator[Iterable[Remark]]:
        target, asked = self.target, spec.k or spec.options.get("num_speculative_tokens")
        k = asked if isinstance(asked, int) else None
        if method == "mtp" and not is_assistant(drafter):
            yield from self._mtp_checks(drafter, asked_for=True)
            return
        if method == "medusa":
            yield check_medusa(target, drafter, k)
        else:
            yield self._check_vocabulary(drafter, spec, is_head=method != "draft")
            limits = [self._options.get("max_model_len"), spec.options.get("max_model_len")]
            yield check_context(target, drafter, limits)
        if method == "mtp":
            yield check_assistant(target, drafter)
        elif method in ("dflash", "dspark"):
            yield check_dflash(target, drafter, k)
        elif method in ("eagle", "eagle3"):
            yield check_eagle(target, drafter, third=method == "eagle3")
            yield check_rope(target, drafter)
        if method != "draft":
            yield check_rotation(target, own_head=False)

    def _mtp_checks(self, owner: ModelFiles, *, asked_for: bool) -> Iterator[Remarks]:
        yield check_mtp(self.target, owner, asked_for=asked_for)
        yield check_rotation(self.target, own_head=owner is self.target)

    def _check_vocabulary(self, drafter: ModelFiles, spec: Spec, *, is_head: bool) -> Remarks:
        if spec.options.get("use_heterogeneous_vocab"):
            yield Unchecked("The tokenizers: with use_heterogeneous_vocab they may differ.")
            return
        name = self._options.get("tokenizer")
        revision = {"revision": self._options.get("tokenizer_revision"), "subfolder": None}
        tokenizer = open_files(str(name), {**self._options, **revision}) if name else self.target.files
        yield from check_vocabulary(self.target, tokenizer, drafter, is_head=is_head)


def _check_method(drafter: ModelFiles, stated: str | None, method: str, *, guessed: bool) -> Remarks:
    advice = f"Set the method to {method}."
    if stated and stated != method:
        yield Problem(
            "wrong_method",
            "error",
            f"{drafter.name} is a drafter for the method {method}, but the spec says {stated}.",
            advice,
        )
    elif stated is None and guessed and method in HEADS and (guess := method_by_name(drafter)) != method:
        message = f"{drafter.name} is for {method}, but the spec has no method, so vLLM takes it for {guess}."
        yield Problem("wrong_method", "warning", message, advice)


def _unknown(method: str) -> Unchecked:
    return Unchecked(
        f"The drafter: specparity has no checks for this kind of {method!r} drafter.", decisive=True
    )

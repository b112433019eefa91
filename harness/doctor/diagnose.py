"""Chooses the checks for a target and a spec, and runs them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from specparity.backends import Spec, UsageError
from specparity.doctor.context import check_context, check_rope
from specparity.doctor.eagle import check_eagle
from specparity.doctor.files import DamagedError, UnreadableError
from specparity.doctor.medusa import check_medusa
from specparity.doctor.methods import FILELESS, HEADS, evident_method, method_by_name, stated_method
from specparity.doctor.model import ModelFiles, open_files, section
from specparity.doctor.mtp import check_mtp, has_mtp
from specparity.doctor.remarks import Problem, Remark, Remarks, Unchecked
from specparity.doctor.rotation import check_rotation
from specparity.doctor.vocabulary import check_vocabulary

__all__ = ["Doctor", "Problem", "diagnose"]

_CHECKED = (*HEADS, "draft", "mtp")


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
        return list(dict.fromkeys(remarks))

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
        elif method in _CHECKED:
            raise UsageError(f"The doctor needs the drafter's files. Give --spec {method}:model=NAME_OR_DIR.")
        elif method:
            yield [_unknown(method)]
        elif kind := evident_method(target):
            usage = f"--model TARGET --spec {kind}:model={target.name}"
            yield [Unchecked(f"The target: this is a drafter. Use {usage}.", decisive=True)]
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
                    "The pair: GGUF and other formats without a config.json are not read.", decisive=True
                )
            ]
            return
        is_mtp = has_mtp(drafter) and drafter.width == target.width
        method = stated if stated not in (None, *_CHECKED) else evident or stated
        method = method or ("mtp" if is_mtp else "draft")
        yield _check_method(drafter, stated, method, guessed=drafter is not self._speculator)
        if method == "mtp":
            yield from self._mtp_checks(drafter, asked_for=True)
        elif method not in _CHECKED:
            yield [_unknown(method)]
        elif method == "medusa":
            k = spec.k or spec.options.get("num_speculative_tokens")
            yield check_medusa(target, drafter, k if isinstance(k, int) else None)
        else:
            yield self._check_vocabulary(drafter, spec, is_head=method != "draft")
            yield check_context(
                target, drafter, [self._options.get("max_model_len"), spec.options.get("max_model_len")]
            )
            if method != "draft":
                yield check_eagle(target, drafter, third=method == "eagle3")
                yield check_rope(target, drafter)
        if method in HEADS:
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
            "wrong_method", "error", f"{drafter.name} is a drafter for {method}, not {stated}.", advice
        )
    elif stated is None and guessed and method in HEADS and (guess := method_by_name(drafter)) != method:
        message = f"{drafter.name} is a drafter for {method}, but with no method vLLM takes it for {guess}."
        yield Problem("wrong_method", "warning", message, advice)


def _unknown(method: str) -> Unchecked:
    return Unchecked(f"The drafter: there are no checks for the method {method!r}.", decisive=True)

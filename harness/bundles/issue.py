"""Writes issue.md, a bug report in the form of the engine's own tracker, and the test that goes with it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Any

import jinja2

from specparity.backends.registry import find_backend
from specparity.backends.snippets import Project
from specparity.bundles.issue_wording import headline, wording_of
from specparity.bundles.manifest import REGRESSION_TEST, Manifest
from specparity.bundles.packing import READ_BEFORE_SHARING, Packer
from specparity.bundles.snippet import SET_OUTSIDE, Examples
from specparity.known_bugs.listing import KnownBug, listed_bugs
from specparity.reporting.escaping import code_block, code_span, markdown_prose
from specparity.reporting.report import Finding, Result
from specparity.reporting.reproduction import Reproduction

# GitHub takes 65,536 characters. The bundle's other files have the whole of each.
_LONGEST_PART = 3000
_LOG_LINES = 30
_TEST_NAME_WORDS = 9
_TO_RUN_IT = "`specparity shrink` on this folder makes the case smaller, and runs its script."


@dataclass(frozen=True, kw_only=True)
class Issue:
    """Its title, summary and expectation are Markdown. The rest is shown as text."""

    manifest: Manifest
    project: Project
    title: str
    summary: str
    expectation: str
    examples: Examples
    known_bug: KnownBug | None
    details: Sequence[str | None] = ()
    observed: str = ""
    request: str = ""
    requests: int = 1
    engine_log: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    #: Whether repro.py does without specparity.
    decides: bool = True

    def files(self) -> dict[str, str]:
        if (example := self.examples.best) is None:
            return {"issue.md": self._markdown()}
        words = re.findall(r"[a-z0-9_]+", self.title.lower().replace("speculative decoding", "spec decode"))
        kept = [word for word in words if word not in ("a", "the", "on", "with", "and", "decoding")]
        name = "_".join(["test_regression", *kept[:_TEST_NAME_WORDS]])
        return {"issue.md": self._markdown(), REGRESSION_TEST: example.test(self.project, name)}

    def _markdown(self) -> str:
        manifest, example = self.manifest, self.examples.best
        environment = jinja2.Environment(
            undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
        )
        environment.filters |= {"code": code_span, "block": code_block, "clipped": _clipped}
        template = files("specparity.bundles").joinpath("issue.md.jinja").read_text(encoding="utf-8")
        outside = [name for name in manifest.setup.env if name.startswith(SET_OUTSIDE)]
        text = environment.from_string(template).render(
            vars(self),
            example=example,
            lack=self.examples.lack,
            alone="expected" in self.project.sections.values(),
            paragraphs=[*map(markdown_prose, filter(None, self.details)), *self._history()],
            needs=manifest.finding.needs,
            variables=outside + manifest.withheld_variables,
            notes=[n.replace("bundle", "attachment") for n in manifest.notes if n != READ_BEFORE_SHARING],
            facts={
                **self._environment(),
                **self.facts,
                "Found with": f"specparity {manifest.found_with.specparity}",
            },
            reminders=[
                self.project.reminder,
                manifest.holds_user_prompts and "This has your own prompts and their outputs. Read it first.",
                not (example and example.message) and not manifest.transcript and _TO_RUN_IT,
            ],
        )
        # Outside code blocks, an empty part leaves blank lines.
        return (
            re.sub(r"(?ms)(^(`{3,})\w+\n.*?^\2$)|\n{3,}", lambda found: found[1] or "\n\n", text).strip()
            + "\n"
        )

    def _environment(self) -> dict[str, str]:
        found_with = self.manifest.found_with
        return {
            f"{self.project.name} version": found_with.engine_version or "",
            "Commit": found_with.engine_commit or "",
            **{
                name.upper() if name == "cpu" else name.replace("_", " ").capitalize(): str(value or "")
                for name, value in (found_with.machine or {}).items()
            },
        }

    def _history(self) -> Iterator[str]:
        bug = next((bug for bug in listed_bugs() if self.known_bug and bug.id == self.known_bug.id), None)
        own = self.manifest.found_with.engine_version
        listed = [version for version in bug.versions if "*" not in version] if bug else []
        seen = ", ".join(
            map(code_span, dict.fromkeys(filter(None, [own and own.partition("+")[0], *listed])))
        )
        if bug and bug.passes_in:
            yield f"Seen in {seen}, and not in {', '.join(map(code_span, bug.passes_in))}."
        elif seen:
            yield f"Seen in {seen}. No version is known to be free of it."
        if bug:
            yield f"Workaround: {markdown_prose(bug.workaround)}"
        if bug and bug.link:
            yield f"Related: {bug.link}"


def project_of(manifest: Manifest) -> Project:
    setup = manifest.setup
    # A server that tells no plain version may be any engine's.
    is_unknown = setup.spec_url and not (manifest.found_with.engine_version or "")[:1].isdigit()
    project = None if is_unknown else find_backend(setup.backend).project
    return project or Project(name="Server" if is_unknown else setup.backend)


def make_issue(
    packer: Packer, finding: Finding, source: Reproduction, examples: Examples, log: str, *, decides: bool
) -> Issue:
    manifest, redactor = packer.manifest, packer.redactor
    project, found_with, setup = project_of(manifest), manifest.found_with, manifest.setup
    cases = {sent.case.id: sent.case for wave in packer.waves for sent in wave}
    case = finding.case and cases.get(redactor.paths(finding.case.id))
    result = next(iter(finding.results), None)
    title = headline(finding, project, manifest.spec, source.model)
    bug = finding.known_bug
    is_rebuilt = examples.best and examples.best.builds_model
    has_error = (
        examples.best and "Traceback" in (examples.best.message or "") and not examples.best.snippet.launches
    )
    lead = "Traced on the attached model. " if is_rebuilt else ""
    return Issue(
        manifest=manifest,
        project=project,
        title=title,
        summary=markdown_prose(bug.summary) if bug else f"{title}.",
        expectation=wording_of(finding).expected,
        examples=examples,
        known_bug=bug,
        details=[
            "" if is_rebuilt else _beyond_rounding(finding, result),
            finding.where and f"{lead}{redactor.prose(finding.where)}",
        ],
        observed=""
        if log
        else redactor.prose((result and _observed(result)) or "") or manifest.finding.message,
        request=_json(case.to_dict()) if case else "",
        requests=len(cases),
        engine_log="" if has_error else "\n".join(log.splitlines()[-_LOG_LINES:])[-_LONGEST_PART:],
        facts={
            "Model": "attached" if setup.model.startswith("./") else found_with.model or "",
            "Dtype and device": ", ".join(filter(None, (found_with.dtype, found_with.device))),
            **({} if examples.best else _settings(manifest)),
        },
        decides=decides,
    )


def _settings(manifest: Manifest) -> dict[str, str]:
    """What a snippet would have shown."""
    return {
        "Speculation": _json({name: value for name, value in asdict(manifest.spec).items() if value}),
        "Settings": _json({**manifest.setup.options, **manifest.found_with.settings}),
        "Server arguments": _json(manifest.setup.serve_arguments),
        "Variables": _json(manifest.setup.env),
    }


def _beyond_rounding(finding: Finding, result: Result | None) -> str:
    if not (finding.kind == "wrong_token" and result and result.regret and result.first_wrong is not None):
        return ""
    return (
        f"This is not rounding: without speculation, the logprob of output token {result.first_wrong} is "
        f"{result.regret:.3g} below that of the most likely token."
    )


def _observed(result: Result) -> str:
    """Both outputs, where they tell the difference."""
    sides = {"plain:      ": result.plain, "speculative:": result.speculative}
    if result.speculative.text is None or result.verdict in ("bad_response", "logprob_drift"):
        return ""
    return "\n".join(
        f"{name} {_clipped(f'{list(output.token_ids or ())} {output.text!r}', _LONGEST_PART // 2 - 50)}"
        for name, output in sides.items()
        if output.text is not None
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str) if value else ""


def _clipped(text: str, most: int = _LONGEST_PART) -> str:
    """Less a traceback's rows of carets. It is the end of one that matters."""
    text = re.sub(r"\n +[~^]+(?=\n)", "", text).rstrip()
    if len(text) <= most:
        return text
    head, tail = text[: most // 3], text[-2 * most // 3 :]
    if "\n" in head and "\n" in tail:
        return "\n".join([head.rpartition("\n")[0], "...", tail.partition("\n")[2]])
    return f"{head} ... {tail}"

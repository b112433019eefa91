"""A bundle's manifest.json."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from specparity.bundles.privacy import BundleRedactor
from specparity.reporting.report import Finding
from specparity.reporting.reproduction import Reproduction

SCHEMA = 1
MANIFEST = "manifest.json"
CASES = "cases.jsonl"


def make_manifest(
    finding: Finding, packed: Reproduction, notes: Sequence[str], redactor: BundleRedactor
) -> dict[str, Any]:
    sent = [item for wave in packed.waves for item in wave]
    held = {item.case.id for item in sent}
    failing = [redactor.paths(result.case.id) for result in finding.results if result.case]
    engine, options = packed.engine, packed.setup.options
    settings = redactor.paths(redactor.settings(engine.settings if engine else {}))
    return {
        "schema": SCHEMA,
        "finding": {
            "kind": finding.kind,
            "message": redactor.prose(finding.message),
            "symptoms": [symptom.value for symptom in finding.symptoms],
            "needs": [redactor.prose(need) for need in finding.needs],
            "cases": [case_id for case_id in failing if case_id in held],
        },
        "notes": list(notes),
        "holds_user_prompts": any(item.from_user for item in sent),
        "setup": {name: value for name, value in asdict(packed.setup).items() if name != "python"},
        "spec": asdict(packed.spec),
        "strict": packed.strict,
        "min_acceptance": acceptance_floor(finding),
        # A release without such an option has nothing to pin, or to turn off.
        "pinned": [name for name, value in options.items() if name in settings or value is False],
        "found_with": {
            "specparity": version("specparity"),
            "engine_version": packed.model.engine_version or None,
            "model": packed.model_name or None,
            "dtype": (engine and engine.dtype) or None,
            "device": (engine and engine.device) or None,
            "settings": settings,
            # A running server may be anywhere.
            "machine": None if packed.setup.spec_url else _machine(),
        },
        "prompt_ids": {
            item.case.id: item.request.prompt_ids
            for item in sent
            if item.request.prompt_ids and item.case.prompt_ids is None
        },
    }


def acceptance_floor(finding: Finding) -> float | None:
    found = re.search(r"below the floor of ([\d.]+)%", finding.message) if not finding.results else None
    return round(float(found[1]) / 100, 6) if found else None


def _machine() -> dict[str, Any]:
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return {
        "system": platform.platform(),
        "cpu": _model_name(Path("/proc/cpuinfo")) or platform.processor() or None,
        "cores": os.cpu_count(),
        "nvidia_gpus": [_model_name(card) for card in cards] or None,
    }


def _model_name(information: Path) -> str | None:
    text = information.read_text(errors="replace") if os.access(information, os.R_OK) else ""
    found = re.search(r"^(?:model name|Model)\s*:\s*(.+)", text, re.MULTILINE)
    return found[1] if found else None

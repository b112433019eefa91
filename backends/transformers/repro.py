"""The engine's part of a bundle's repro.py."""

from collections.abc import Sequence

from ..values import ModelInfo, Request, Setup, Spec


def reproducer(setup: Setup, model: ModelInfo, spec: Spec, waves: Sequence[Sequence[Request]]) -> str | None:
    return None

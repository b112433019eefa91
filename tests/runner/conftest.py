import pytest

from specparity.backends.registry import BUILT_IN


@pytest.fixture(autouse=True)
def _scripted(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "scripted", "support.scripted_engine:ScriptedBackend")
    monkeypatch.setitem(BUILT_IN, "crashing", "support.crashing_engine:CrashingBackend")

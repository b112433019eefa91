"""Real SGLang for the tests, which start it only where the network is loopback alone."""

import contextlib
import os

import psutil
import pytest

from specparity.backends.http.launching import LaunchedServer


def sglang_python():
    if "SPECPARITY_TEST_SGLANG" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_SGLANG, the python that `python dev.py sglang` prints")
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"}:
        pytest.fail("SGLang probes ports on every interface. Run pytest under scripts/loopback_only.sh.")
    return os.environ["SPECPARITY_TEST_SGLANG"]


@contextlib.contextmanager
def serving(model, *flags):
    """The URL of a server that is started as its users do it."""
    command = [sglang_python(), "-m", "sglang.launch_server", "--model-path", model, "--dtype", "float32"]
    command += ["--max-total-tokens", "8192", "--disable-overlap-schedule", *flags]
    server = LaunchedServer(command, os.environ, "UNUSED_KEY", None)
    try:
        assert server.comes_up(600), server.log()
        yield server.url
    finally:
        server._group.end()

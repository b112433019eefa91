"""The variables that SGLang needs here. Every start of the environment's python imports this."""

import os
import sys
from pathlib import Path

# SGLang imports every model that it has at each start, unless it is told not to.
_KEPT_MODELS = {"llama", "llama_eagle", "llama_eagle3", "qwen2", "qwen3"}
_MODELS = {path.stem for path in Path(__file__).with_name("sglang").glob("srt/models/*.py")}
_DEFAULTS = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_DISABLED_MODEL_ARCHS": ",".join(sorted(_MODELS - _KEPT_MODELS)),
    "TORCHDYNAMO_DISABLE": "1",
    "MAX_JOBS": "1",
    "DO_NOT_TRACK": "1",
    # Without these it opens a socket toward a public address, to learn its own.
    "SGLANG_HOST_IP": "127.0.0.1",
    "HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}

os.environ.update(_DEFAULTS | dict(os.environ))
# It compiles its n-gram drafter with the ninja of this environment.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.prefix, "bin")), *os.get_exec_path()])
# The install compiles nothing, since a start imports a small part of it. Only the first start should pay.
sys.dont_write_bytecode = False

"""Where the stand-in for TensorRT-LLM is, and a prompt on which it drafts."""

from pathlib import Path

STAND_IN = str(Path(__file__).with_name("trtllm_stand_in"))
RELEASES = ("1.0", "1.2", "dev")
REPEATS = "one two three four one two three four one two three four one two"

"""The parts of install_sglang_cpu.py. Those in added/ are copied into SGLang's environment."""

SGLANG_VERSION = "1.0.1"
# Raise this by hand when a change must reach existing environments: each is then built again.
RECIPE = 1

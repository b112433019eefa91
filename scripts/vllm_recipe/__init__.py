"""The parts of install_vllm_cpu.py. They need only the standard library."""

VLLM_VERSION = "0.32.0"
# Raise this by hand when a change must reach existing environments: each is then built again.
RECIPE = 1

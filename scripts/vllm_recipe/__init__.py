"""The parts of install_vllm_cpu.py. They need only the standard library."""

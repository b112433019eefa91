"""The parts of benchmarks/mutants.py. `host` and what it imports run under the engine's interpreter."""

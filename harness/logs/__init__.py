"""Acceptance figures from logs, metrics and benchmarks."""

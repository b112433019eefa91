"""A/B comparison of two speculative setups."""

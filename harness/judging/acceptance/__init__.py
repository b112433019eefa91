"""Acceptance rates, their intervals, and what they say."""

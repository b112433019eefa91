"""Faults that are planted from outside the decoding loop."""

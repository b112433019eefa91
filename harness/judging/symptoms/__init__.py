"""What a difference between two outputs looks like."""

from specparity.judging.symptoms.finding import find_symptoms

__all__ = ["find_symptoms"]

"""Accuracy and diversity figures, and intervals for their changes. NumPy is all they need."""

from ensdiv.metrics.diversity import ce_diversity, error_consistency, zero_one_diversity

__all__ = ["ce_diversity", "error_consistency", "zero_one_diversity"]

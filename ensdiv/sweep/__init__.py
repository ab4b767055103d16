"""Run every member, in every variant, over every condition, and store the records."""

from ensdiv.sweep.command import sweep

__all__ = ["sweep"]

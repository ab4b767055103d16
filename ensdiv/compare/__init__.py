"""Join runs, measure every variant against its reference, and write the verdict."""

from ensdiv.compare.command import compare
from ensdiv.compare.result import Comparison
from ensdiv.report.terminal import print_summary

__all__ = ["Comparison", "compare", "print_summary"]

"""Did accuracy and diversity survive? Pass, fail or inconclusive, and why."""

from ensdiv.verdict.checks import Check, Verdict
from ensdiv.verdict.judge import Case, Judgement, judge, overall
from ensdiv.verdict.limits import Limits

__all__ = ["Case", "Check", "Judgement", "Limits", "Verdict", "judge", "overall"]

"""Calibrate the members that lost again, and judge the result as a new variant."""

from ensdiv.repair.command import Repaired, repair

__all__ = ["Repaired", "repair"]

"""A repair, as the export and each run of it record it. The record is never taken back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ensdiv.options.recipe import Recipe

ENDING = "-repaired"


@dataclass(frozen=True)
class Repair:
    variant: str
    of: str
    """The variant that it was made from."""
    precisions: dict[str, str]
    graphs: dict[str, str]
    """With `precisions`, the SHA-256 of every member's graph in `variant`."""
    recipes: dict[str, Recipe | None]
    """How each member that changed was calibrated. None for one that went to FP16."""


def repaired_name(variant: str) -> str:
    return variant + ENDING


def merged(first: Sequence[Repair], then: Sequence[Repair]) -> tuple[Repair, ...]:
    """Both records as one. A repair that gave the same graphs again was no further try."""
    repairs = {(r.variant, *sorted(r.graphs.items())): r for r in (*first, *then)}
    return tuple(repairs.values())


def number_of(variant: str, graphs: Mapping[str, str], repairs: Sequence[Repair]) -> int:
    """Which repair gave some of a variant's members these graphs, from 1, or 0 if none did."""
    if all(repair.variant != variant for repair in repairs):
        return 0
    for number, repair in enumerate(repairs, 1):
        is_changed = any(member in graphs for member in repair.recipes)
        if is_changed and graphs.items() <= repair.graphs.items():
            return number
    return 0


def ancestors(variant: str, repairs: Sequence[Repair]) -> Iterator[Repair]:
    """The repair that made a variant, then the one that made what that was of, and so on."""
    latest = {repair.variant: repair for repair in repairs}
    while variant in latest:
        repair = latest.pop(variant)
        yield repair
        variant = repair.of

"""The candidate ensembles, the images that they are judged on, and their stored logits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Protocol

import numpy as np

from ensdiv.analysis.compatible import require_same_bytes
from ensdiv.analysis.join import Joined
from ensdiv.conditions import spell
from ensdiv.errors import UserError
from ensdiv.metrics.estimate import Interval
from ensdiv.records.combiner import PLAIN_MEAN, Combiner
from ensdiv.storage import digest

MOST_CANDIDATES = 10_000
LEAST_IMAGES = 10
"""The fewest images, or groups, on each side of the split."""


@dataclass(frozen=True)
class Part:
    """One member in one precision: what candidates are made of."""

    member: str
    precision: str
    variant: str
    """The variant whose records are used for it."""


@dataclass(frozen=True)
class Candidate:
    parts: tuple[Part, ...]
    """One part for each member, sorted by member."""
    combiner: Combiner = PLAIN_MEAN

    @property
    def members(self) -> list[str]:
        return [part.member for part in self.parts]


class Trial(Protocol):
    """How one candidate did on some images."""

    @property
    def merits(self) -> tuple[float, float, float]:
        """They grow with the mean and the worst accuracy, and fall with the joint error."""

    @property
    def by_condition(self) -> np.ndarray:
        """Numbers that grow with the accuracy in each condition."""

    @property
    def mean(self) -> Interval: ...

    @property
    def worst(self) -> Interval: ...

    @property
    def joint_error(self) -> Interval: ...

    @property
    def escalation(self) -> Interval | None: ...

    def gain_over(self, other: Any) -> Interval: ...


def clipped(rate: Interval) -> Interval:
    return rate.within(0.0, 1.0)


def candidates_of(parts: Sequence[Part], max_members: int) -> list[Candidate]:
    """Every subset of members, with a precision for each. Smaller ensembles come first."""
    members = sorted({part.member for part in parts})
    by_member = [[part for part in parts if part.member == member] for member in members]
    found = []
    for size in range(1, min(max_members, len(members)) + 1):
        for subset in combinations(by_member, size):
            for chosen in product(*subset):
                found.append(Candidate(chosen))
                if len(found) > MOST_CANDIDATES:
                    raise UserError(
                        f"Up to {max_members} of {len(members)} members in their precisions make "
                        f"over {MOST_CANDIDATES:,} candidates. Lower --max-members to {size - 1}."
                    )
    return found


def pareto_front(merits: np.ndarray) -> list[int]:
    """The rows of [candidate, merit] that no other matches in every merit and beats in one.

    They come in falling order of the first merit. Of equal rows, the first stands for all.
    """
    front: list[int] = []
    for row in np.lexsort(-merits.T[::-1]).tolist():  # Whatever beats a row sorts before it.
        if not (merits[front] >= merits[row]).all(1).any():
            front.append(row)
    return front


def split(joined: Joined, parts: Iterable[Part]) -> tuple[np.ndarray, np.ndarray]:
    """The fitting and the held-out images, bool[image] each, among those with all that is needed.

    Only a group's first id decides its side, so the split is the same in every condition and run.
    """
    usable = np.ones(len(joined.images), bool)
    for name in dict.fromkeys(part.variant for part in parts):
        variant = joined.variants[name]
        if absent := [c for c in joined.conditions if c not in variant.finished]:
            raise UserError(
                f"{name} has no results for {spell(absent)}. Finish the sweep, or choose by the "
                "other conditions with --conditions."
            )
        usable &= np.all([variant.finished[c] for c in joined.conditions], axis=0)
        if joined.task.scores.gives_logits:
            if not variant.kept.any():
                raise _lacks_logits(f"{name} kept no logits")
            usable &= variant.kept
    codes = joined.groups.codes.tolist()
    first = {code: id for id, code in sorted(zip(joined.images.ids, codes, strict=True))[::-1]}
    fits = np.array([int(digest(first[code]), 16) % 2 == 0 for code in codes])
    sides = usable & fits, usable & ~fits
    fitting, held_out = (len(set(joined.groups.codes[side])) for side in sides)
    if min(fitting, held_out) < LEAST_IMAGES:
        what = "images" if fitting + held_out == usable.sum() else "groups of images"
        kept = ", with --keep-logits 1000" if joined.task.scores.gives_logits else ""
        raise UserError(
            f"Only {fitting + held_out} {what} can be used in every condition and variant: "
            f"{fitting} to fit on and {held_out} to hold out, where each side needs "
            f"{LEAST_IMAGES}. Sweep more images{kept}."
        )
    if len(joined.runs) > 1:
        for condition in joined.conditions:
            records = {name: list(v.records(condition)) for name, v in joined.variants.items()}
            require_same_bytes(records, condition, joined.images)
    return sides


def read(joined: Joined, parts: Sequence[Part], condition: int, places: np.ndarray) -> np.ndarray:
    """float32[part, image, class], for ascending `places` among the joined images."""
    wanted, rows = np.isin(np.arange(len(joined.images)), places), {}
    for name in dict.fromkeys(part.variant for part in parts):
        variant, where = joined.variants[name], joined.conditions[condition]
        logits = variant.logits(where, wanted)
        if logits is None:
            raise _lacks_logits(f"Logits of {name} in {where} are missing")
        if not np.isfinite(logits).all():
            raise UserError(f"{name} has logits in {where} that are not finite. Sweep without it.")
        rows[name] = dict(zip(variant.roster.members, logits, strict=True))
    return np.stack([rows[part.variant][part.member] for part in parts])


def _lacks_logits(cause: str) -> UserError:
    return UserError(
        f"{cause}, and select needs them to try other ensembles. Repeat the sweep with "
        "--keep-logits 1000, or copy the run with its logits folder."
    )

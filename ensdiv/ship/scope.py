"""What a card's verdict covers. A later verdict on the same card has to cover all of that."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ensdiv.analysis.run_limits import RunLimits, stated
from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import first_few
from ensdiv.options.limits import Limits
from ensdiv.records import Run
from ensdiv.ship.evidence import Entry
from ensdiv.storage import digest


@dataclass(frozen=True)
class Scope:
    images: int
    images_sha256: str
    """Of their ids, labels, groups and slices, in any order."""
    slices: tuple[str, ...]
    """The columns."""
    conditions: dict[str, str | None]
    """For each, a hash of where its images came from, if the run has it."""
    limits: dict[str, Any]
    calibrated_on: tuple[str, ...] = ()
    """The run's notes on images that were calibration photos, which an import cannot see."""
    training: str | None = None
    """The name of the training set that the images were checked against."""

    @classmethod
    def of(cls, run: Run, verdict: Entry) -> "Scope":
        count, slices = len(run.images), tuple(run.images.slices)
        made = {str(condition): _origin(run, condition) for condition in run.info.conditions}
        conditions = {name: made.get(name) for name in verdict["conditions"]}
        images = _images(run, count, slices)
        training = run.info.training.name if run.info.training else None
        notes = run.info.calibrated_on
        return cls(count, images, slices, conditions, verdict["limits"], notes, training)

    def gaps(self, references: Sequence[Run], judged: Run, limits: Limits) -> Iterator[str]:
        """A sentence on each way in which a verdict on these runs would cover less."""
        runs = [*references, judged]
        # A run that has grown keeps its earlier images first.
        has_them = any(_images(run, self.images, self.slices) == self.images_sha256 for run in runs)
        if not has_them or len(judged.images) < self.images:
            yield (
                f"The card rests on {self.images:,} images, and the {len(judged.images):,} of "
                f"{judged.folder} do not include them all with the same labels, groups and slices."
            )
        is_checked = any(run.info.training for run in runs)
        if self.training and len(judged.images) > self.images and not is_checked:
            yield f"The added images were not looked for in the training set {self.training}."
        made = {str(c): _origin(run, c) for run in references for c in run.info.conditions}
        swept = made.keys() & set(map(str, judged.info.conditions))
        if absent := [name for name in self.conditions if name not in swept]:
            yield f"The card rests on {first_few(absent, 5)} too, which a run here lacks."
        others = [n for n, was in self.conditions.items() if was and made.get(n, was) != was]
        if others:
            yield f"The images of {first_few(others, 5)} were made otherwise than the card's."
        if wider := RunLimits(stated(Limits(**self.limits))).not_kept_by(limits):
            yield f"The runs hold wider limits than the card: {', '.join(wider)}."


def _images(run: Run, count: int, slices: Sequence[str]) -> str:
    images = run.images
    columns = [images.ids, images.labels.tolist(), images.groups or images.ids]
    columns += [images.slices.get(name, []) for name in slices]
    return digest(sorted(zip(*(column[:count] for column in columns), strict=False)))


def _origin(run: Run, condition: Condition) -> str:
    return digest(None if condition == CLEAN else asdict(run.info.made(condition)))

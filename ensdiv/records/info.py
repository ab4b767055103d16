"""`run.json`: what a run holds, and where it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ensdiv.conditions import Condition
from ensdiv.records.combiner import Combiner
from ensdiv.storage import FORMAT


def ensemble_name(members: Iterable[str]) -> str:
    return "+".join(sorted(members))


@dataclass(frozen=True)
class Member:
    family: str
    weights: str | None
    """SHA-256 of the FP32 weights, architecture and normalisation. Imported logits have none."""


@dataclass(frozen=True)
class Execution:
    """How one member ran in one variant."""

    precision: str
    backend: str
    device: str
    simulated: bool
    artefact: str
    """SHA-256 of the engine, graph or weights that ran."""
    version: str = ""
    """The back end's."""


@dataclass(frozen=True)
class Corruptions:
    """Where corrupted images came from. Runs pair only where these are equal."""

    origin: Literal["generated", "files", "imported"]
    seed: int | None = None
    generator: int | None = None


@dataclass(frozen=True)
class RunInfo:
    members: dict[str, Member]
    ensembles: tuple[tuple[str, ...], ...]
    variants: dict[str, dict[str, Execution]]
    """Variant, then member."""
    conditions: tuple[Condition, ...]
    corruptions: Corruptions
    preprocessing: str
    image_list: str
    """SHA-256 of the ids and labels in `images.parquet`."""
    shard_size: int
    keep_logits: int
    """How many images, from the first, have their full logits stored in each condition."""
    versions: dict[str, str]
    classes: int | None = None
    data: str | None = None
    """The folder of clean photos, on the machine that made the run."""
    imagenet_c: str | None = None
    notes: tuple[str, ...] = ()
    """What a reader of the results must be told, such as calibration photos among the images."""
    breaks: tuple[int, ...] = ()
    """Rows at which a shard starts, besides every `shard_size` rows after the last such start."""
    combiners: dict[str, Combiner] = field(default_factory=dict)
    """By ensemble. Any other ensemble is the plain mean."""
    model_labelled: bool = False
    """The labels are the FP32 members' own clean prediction, so top-1 is agreement with that."""
    skipped: tuple[str, ...] = ()
    """The ids of photos that were left out of every condition as unreadable."""
    export: str | None = None
    """The export folder, on the machine that made the run."""
    format: int = FORMAT

    @property
    def subjects(self) -> tuple[str, ...]:
        """Members, then ensembles: the order of the rows of `Scores`."""
        return (*self.members, *map(ensemble_name, self.ensembles))

    @property
    def groups(self) -> list[list[int]]:
        """Each ensemble as positions in `members`."""
        names = list(self.members)
        return [[names.index(name) for name in ensemble] for ensemble in self.ensembles]

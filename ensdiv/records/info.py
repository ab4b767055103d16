"""`run.json`: what a run holds, and where it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ensdiv.conditions import Condition, pixel_version
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.hardware import Hardware
from ensdiv.formats.manifest import CLASSIFICATION, TF32
from ensdiv.formats.repair import Repair
from ensdiv.records.combiner import PLAIN_MEAN, Combiner
from ensdiv.records.training import TrainingCheck
from ensdiv.storage import FORMAT

UNKNOWN = "unknown"
"""The preprocessing and the device of logits that another program wrote."""

IMPORTED = "imported"
"""Their back end."""

FP32 = "fp32"
"""The variant that every export has, and that the others are usually judged against."""

REFERENCES = (FP32, TF32)
"""What a sweep can take as its reference."""

CALIBRATED_ON = "also calibration photos, which flatters the quantized variants"
"""In a note that rules out their pass. Stored runs have these words, so they never change."""


def ensemble_name(members: Iterable[str]) -> str:
    return "+".join(sorted(members))


def keeps_size(task: str) -> bool:
    """Whether corrupted files have a photo's size, as labels in pixels need, or the frame's."""
    return task != CLASSIFICATION


@dataclass(frozen=True)
class Member:
    family: str
    weights: str | None
    """SHA-256 of the FP32 weights, architecture and normalisation. Imported logits have none."""
    card: Card | None = field(default=None, compare=False)
    """None for imported logits, and for an export of the first release."""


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
    graph: str = ""
    """SHA-256 of the exported graph, which is the same on every device."""
    made_by: tuple[str, ...] = ()
    """SHA-256 of each file of the shipment that ran. An import has the user's word for it."""


@dataclass(frozen=True)
class Corruptions:
    """Where corrupted images came from. Runs pair only where `of` gives the same."""

    origin: Literal["generated", "files", "imported"]
    seed: int | None = None
    generator: int | None = None

    def of(self, conditions: Iterable[Condition]) -> "Corruptions":
        """As far as these conditions go, which a later generator may have left as they were."""
        return replace(self, generator=self.generator and pixel_version(conditions, self.generator))


@dataclass(frozen=True)
class OwnCorruption:
    """Where the images of one of the user's own came from. Runs pair only where it is equal."""

    origin: Literal["generated", "files", "imported"]
    seed: int | None = None
    source: str | None = None
    """SHA-256 of the function that generated them: see `OwnFunction.source`."""


@dataclass(frozen=True)
class Stopping:
    """How a sweep went that was to stop once its verdict was decided."""

    looks: tuple[int, ...]
    """Every number of images at which a condition could have stopped."""
    stops: dict[str, int] | None = None
    """Where each condition did. None until the sweep has ended."""


@dataclass(frozen=True)
class Audited:
    """True FP32 on the first images of each condition, in a run whose reference is TF32."""

    images: int
    executions: dict[str, Execution]
    """By member."""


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
    options: dict[str, Any] = field(default_factory=dict)
    """Further keys of a study file that would repeat this run, such as `calib` and `crop_pct`."""
    limits: dict[str, Any] = field(default_factory=dict)
    """The study's `Limits`, in a run that is older than `limits.json`."""
    stopping: Stopping | None = None
    format: int = FORMAT
    hardware: Hardware | None = field(default=None, compare=False)
    """The latest sweep's GPU, where recorded. What can change a logit is in `Execution.device`."""
    task: str = CLASSIFICATION
    frame: Frame = field(default=IMAGENET, compare=False)
    """What `preprocessing` spells out."""
    own_corruptions: dict[str, OwnCorruption] = field(default_factory=dict)
    """By name. `corruptions` is about ImageNet-C's alone."""
    plain_reference: bool = False
    """The `combiners` skip `REFERENCES`, so that they are judged against the plain mean."""
    missed_slices: tuple[str, ...] = ()
    """The data's slices that have no image in this run, such as `weather=snow`."""
    cpu_model: str | None = field(default=None, compare=False)
    """The latest sweep's, if the members ran on a CPU."""
    audited: Audited | None = None
    stratified: bool = False
    """A `limit` took each class in proportion. Earlier releases took as many of each."""
    repairs: tuple[Repair, ...] = ()
    """Every repair that was tried on this run or its export, in order."""
    training: TrainingCheck | None = None
    of_shipment: bool = False
    """It answers for one shipped subject, and for no other that its reference has."""

    @property
    def calibrated_on(self) -> tuple[str, ...]:
        """Its notes on test images that were calibration photos."""
        return tuple(note for note in self.notes if CALIBRATED_ON in note)

    @property
    def reference(self) -> str:
        return TF32 if self.audited else FP32

    def combiners_of(self, variant: str) -> dict[str, Combiner]:
        return {} if self.plain_reference and variant in REFERENCES else self.combiners

    def made(self, condition: Condition) -> Corruptions | OwnCorruption:
        """Where a corrupted condition's images came from."""
        return (
            self.own(condition.corruption) if condition.is_own else self.corruptions.of([condition])
        )

    def own(self, name: str) -> OwnCorruption:
        return self.own_corruptions.get(name, OwnCorruption("imported"))

    @property
    def subjects(self) -> tuple[str, ...]:
        """Members, then ensembles: the order of the rows of `Scores`."""
        return (*self.members, *map(ensemble_name, self.ensembles))

    @property
    def groups(self) -> list[list[int]]:
        """Each ensemble as positions in `members`."""
        names = list(self.members)
        return [[names.index(name) for name in ensemble] for ensemble in self.ensembles]

    @property
    def group_combiners(self) -> list[Combiner]:
        """That of each of `groups`."""
        return [self.combiners.get(ensemble_name(e), PLAIN_MEAN) for e in self.ensembles]

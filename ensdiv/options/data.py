"""Which images a sweep covers, and how they are read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ensdiv.errors import UserError
from ensdiv.options.analysis import SampleOptions
from ensdiv.options.corruptions import OwnCorruptionOptions
from ensdiv.options.declare import FilePath, Options, option, text_or_tuple, within
from ensdiv.options.frame import FitOptions, Size, parse_size

_data = partial(option, panel="Data")


def _headings(value: str | Iterable[str], flag: str) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    headings = [heading.strip() for text in texts for heading in text.split(",")]
    if not all(headings):
        raise UserError(f"{flag} has an empty name. Give the headings of the label file's columns.")
    return tuple(dict.fromkeys(headings))


def _entries(value: str | int | Iterable[str | int], flag: str) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str | int) else value
    return tuple(entry.strip() for text in texts for entry in str(text).split(","))


def _box_headings(value: str | Iterable[str], flag: str) -> tuple[str, ...]:
    headings = _headings(value, flag)
    if len(headings) != 4:
        raise UserError(f"{flag} needs the headings of four columns, as in x1,y1,x2,y2.")
    return headings


@dataclass(frozen=True, kw_only=True)
class BoxOptions(Options):
    box: tuple[str, ...] | str | None = _data(
        None,
        "The label file's columns of a crop, in pixels, as in x1,y1,x2,y2.",
        _box_headings,
        metavar="COLUMNS",
    )


@dataclass(frozen=True, kw_only=True)
class DepthOptions(Options):
    bit_depth: int | None = _data(
        None, "The camera's bits in a 16-bit PNG or TIFF, such as 12.", within(8, 16), shown="16"
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    needs_photos: ClassVar[bool] = False
    """Whether a label without a photo is an error even with `partial_labels`."""

    labels: FilePath = _data(
        None,
        "A label file, a run, masks, or boxes as COCO, YOLO, KITTI, BDD100K or VOC has them.",
        shown="the class folders",
        metavar="PATH",
    )
    partial_labels: bool = _data(
        False, "Leave out photos without a label, and labels without a photo."
    )
    class_map: FilePath = _data(
        None, "A text file of the head's classes, one a line, as in timm, or of the masks' colours."
    )
    ignore: tuple[str, ...] | str | int | None = _data(
        None,
        "The masks' values or classes that are not judged, as in 0,255, or none.",
        _entries,
        shown="255",
        metavar="LIST",
    )
    group: str | None = _data(
        None,
        "The column that says which images belong together, such as a track or a drive.",
        metavar="COLUMN",
    )
    group_pattern: str | None = _data(
        None, r"The same from each file's name, as in '(track\d+)_'.", metavar="REGEX"
    )
    slices: tuple[str, ...] | str | None = _data(
        None,
        "A column, such as weather, each of whose values is judged by itself. Repeat for more.",
        _headings,
        flag="--slice",
        repeated=True,
        metavar="COLUMN",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "" in (self.group, self.group_pattern):
            raise UserError("--group or --group-pattern is empty. Give a column or a pattern.")
        if self.group and self.group_pattern:
            raise UserError("--group and --group-pattern both give the groups. Give one of them.")


@dataclass(frozen=True, kw_only=True)
class DataOptions(
    SampleOptions, LabelOptions, FitOptions, BoxOptions, DepthOptions, OwnCorruptionOptions
):
    imagenet_c: FilePath = _data(
        None,
        "ImageNet-C or your own, as folders or tars.",
        shown="generate the corruptions",
        metavar="PATH",
    )
    conditions: tuple[str, ...] | str | None = _data(
        None, "Such as clean,fog,contrast:4.", text_or_tuple, shown="all", metavar="LIST"
    )
    limit: int | None = _data(None, "Images a condition: a seeded sample that stands for all.")
    seed: int = _data(0, "Decides the sample and the generated corruptions.", within(0, 2**32 - 1))
    exclude: FilePath = _data(None, "A JSON list of photos' ids to leave out, with their groups.")
    skip_calibration: bool = _data(False, "Leave out the calibration photos, with their groups.")
    train: FilePath = _data(
        None,
        "The training set's folder or list. No test image, near-copy or group may be in it.",
        shown="none",
        metavar="PATH",
    )
    train_labels: FilePath = _data(
        None, "Labels that pick the photos in --train, and give their groups.", metavar="PATH"
    )
    skip_training: bool = _data(False, "Leave out what --train holds too, with its groups.")
    unlabelled: bool = _data(False, "Let the FP32 members' clean prediction stand in for labels.")
    skip_unreadable: bool = _data(
        False, "Leave damaged photos out of every condition, and list them."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train_labels and not self.train:
            raise UserError("--train-labels is about the training photos. Give those as --train.")


@dataclass(frozen=True, kw_only=True)
class CorruptOptions(FitOptions, DepthOptions, OwnCorruptionOptions):
    seed: int = option(0, "Selects the random draws.")
    keep_size: bool = option(False, "Corrupt each photo at its own size, fitted to no frame.")
    input_size: Size | int | str | None = option(
        None,
        "The frame, as in 96 or 128x256.",
        parse_size,
        shown="224",
        panel="Frame",
        metavar="SIZE",
    )
    device: str = option("cpu", "cpu, cuda or cuda:N.")

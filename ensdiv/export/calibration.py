"""The photos, corruptions and plans that an export calibrates with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import torch

from ensdiv.conditions import (
    CLEAN,
    Condition,
    at_each_severity,
    own_names_in,
    parse_conditions,
    pixel_version,
)
from ensdiv.console import say
from ensdiv.corruptions.generate import MIN_SIDE
from ensdiv.corruptions.own import OwnFunction, ready_functions
from ensdiv.data.columns import Columns
from ensdiv.data.decode import AS_STORED, Decoding
from ensdiv.data.label_file import read_label_file
from ensdiv.data.photos import Photo, find_photos, sample
from ensdiv.data.survey import survey
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.plan import Plan
from ensdiv.graph.probe import COUNT, synthetic_images
from ensdiv.options.corruptions import Given
from ensdiv.options.export import ExportOptions
from ensdiv.options.recipe import Recipe
from ensdiv.quantize.views import SEED, Views
from ensdiv.storage import digest, file_digest, read_json

MAX_PHOTOS = 1024


@dataclass(frozen=True)
class Calibration:
    photos: Sequence[Photo]
    sizes: dict[str, int]
    """Each photo's size in bytes, by its SHA-256."""
    recipe: Recipe
    plans: Sequence[Plan]
    """The user's own plans, which replace calibration for the weights that they fit."""
    device: str
    functions: Mapping[str, OwnFunction]
    """The user's own corruptions that the recipe searches on."""
    decoding: Decoding = AS_STORED
    frame: Frame = IMAGENET

    def conditions(self, recipe: Recipe) -> tuple[Condition, ...]:
        return parse_conditions(recipe.conditions, at_each_severity(self.functions))

    def views(self, conditions: Sequence[Condition], card: Card | None = None) -> Views:
        pad = card.bars(self.frame) if card else None
        return Views(
            self.photos, conditions, self.device, self.frame, self.functions, self.decoding, pad
        )

    def clean(self, card: Card) -> Iterator[torch.Tensor]:
        """Every photo, or made-up images if there are none."""
        return self._batches([CLEAN], len(self.photos), card, "Looking for overflow")

    def corrupted(self, card: Card) -> Iterator[torch.Tensor]:
        """The same images, shared out among the search conditions."""
        conditions = self._corruptions
        size = max(ceil(len(self.photos) / max(len(conditions), 1)), COUNT)
        return self._batches(conditions, size, card, "Looking for overflow under corruption")

    def _batches(
        self, conditions: Sequence[Condition], size: int, card: Card, doing: str
    ) -> Iterator[torch.Tensor]:
        views = self.views(conditions, card)
        if self.photos:
            return views.shown(size, doing)
        images = synthetic_images(size=self.frame.size)
        return (views.corrupted(images, c, list(range(COUNT))) for c in conditions)

    @property
    def _corruptions(self) -> list[Condition]:
        """The search conditions that a sweep can make in this frame."""
        fits = min(self.frame.size) >= MIN_SIDE
        return [c for c in self.conditions(self.recipe) if c != CLEAN and (fits or c.is_own)]

    @property
    def ranges_digest(self) -> str:
        """A hash of the images that `clean` and `corrupted` yield."""
        conditions = self._corruptions
        own = [self.functions[c.corruption].source for c in conditions if c.is_own]
        return digest(self.digest, list(map(str, conditions)), pixel_version(conditions), own)

    def in_frame(self, frame: Frame) -> "Calibration":
        """Set the frame, once the members have decided it, and try the user's functions on it."""
        given = {name: function.given for name, function in self.functions.items()}
        functions = ready_functions(given, self.conditions(self.recipe), SEED, frame.shape, 1)
        return replace(self, frame=frame, functions=functions)

    @property
    def digest(self) -> str:
        # ImageNet's fit adds nothing, so that graphs from before the choice existed stay current.
        fit = [str(self.frame)] if self.photos and not self.frame.is_imagenets else []
        return digest(
            list(self.sizes), [photo.id for photo in self.photos], *self.decoding.terms, *fit
        )

    @property
    def seen(self) -> dict[str, int]:
        """`sizes`, with the photos that the user's plans were made from."""
        return self.sizes | {sha: size for plan in self.plans for sha, size in plan.photos.items()}


def gather(options: ExportOptions, recipe: Recipe, plans: Iterable[str | Path]) -> Calibration:
    folder, functions = options.calib, _functions(recipe, options.corruptions or {})
    photos = sample(_photos(options))
    if len(photos) > MAX_PHOTOS:
        say(f"Calibrating on a seeded {MAX_PHOTOS:,} of the {len(photos):,} photos in {folder}.")
        photos = photos[:MAX_PHOTOS]
    sizes = {file_digest(photo.path): photo.path.stat().st_size for photo in photos}
    device = _device()
    seen = survey(photos, options.bit_depth, every_header=True)
    for note in seen.notes:
        say(f"Warning: in {folder}, {note}")
    given = [read_json(Path(plan), Plan) for plan in plans]
    return Calibration(photos, sizes, recipe, given, device, functions, seen.decoding)


def _photos(options: ExportOptions) -> list[Photo]:
    folder, labels, box = options.calib, options.calib_labels, tuple(options.box or ())
    if not folder:
        if labels:
            raise UserError("--calib-labels chooses among the photos in --calib. Give that too.")
        return []
    if not labels:
        if box:
            say(
                f"Warning: the photos in {folder} are used whole. --calib-labels gives their boxes."
            )
        return find_photos(folder)
    wanted = Columns(box=box, partial=True)
    file = read_label_file(Path(labels), find_photos(folder), wanted, labelled=False)
    photos = file.photos
    for note in file.notes:
        say(f"Warning: {note}")
    say(f"{labels} gives {len(photos):,} {'crops' if box else 'photos'} to calibrate on.")
    return [replace(photo, group=None) for photo in photos]  # A sample should span many photos.


def _functions(recipe: Recipe, given: Mapping[str, Given]) -> dict[str, OwnFunction]:
    if absent := [name for name in own_names_in(recipe.conditions) if name not in given]:
        raise UserError(
            f"The search condition {absent[0]} is not one of ImageNet-C's, and has no function to "
            f"corrupt the calibration photos with. Give --corruption {absent[0]}=MODULE:FUNCTION, "
            "or leave it out and put such frames among the --calib photos."
        )
    searched = parse_conditions(recipe.conditions, at_each_severity(given))
    functions = ready_functions(given, searched, SEED, None, threads=1)
    if unused := [name for name in given if name not in functions]:
        say(f"Not calibrated on, being outside --search-conditions: {', '.join(unused)}.")
    return functions


def _device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if gpu := cuda.find_gpu():
        raise UserError(
            f"This PyTorch cannot use the {gpu}. Install its build for the CUDA that `nvidia-smi` "
            "names. To calibrate on the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )
    return "cpu"

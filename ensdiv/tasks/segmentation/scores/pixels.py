"""Resize, combine, take the argmax and count, on the device that has the logits. See pixels.cu."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

import numpy as np

from ensdiv.data.fitting import placements
from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.grid import Grid
from ensdiv.native import cpu
from ensdiv.native.program import Buffer, Program
from ensdiv.options.frame import Size
from ensdiv.records import RunInfo
from ensdiv.records.masks import IGNORED, WHOLE, Counts, Masks
from ensdiv.tasks.segmentation.labels.regions import Runs

MIXES, MOST_MEMBERS = 7, 8
_HEADER, _INTERIOR = 7, 3
"""The integers of a target before its runs, and those of a tally before its classes."""

FILLS = (0.0, 0.0, 1.0, 1.0)
"""A photo's top, left, height and width, as shares of a frame that it fills."""

_AXIS = np.dtype("i4, i4, f4, f4")
_MEMBER = np.dtype([("axes", _AXIS, 2), ("row", "i4"), ("map", "i4"), ("shares", "f4", MIXES)])

Shares = tuple[float, ...]
Ensemble = tuple[Sequence[int], Shares]
"""Its members' places, and their shares of the mean."""


def weighings(count: int) -> list[Shares]:
    """The other weights that a sweep counts for an ensemble. Each favours one of its members."""
    favours = {2: (2, 4, 8), 3: (2, 5)}.get(count, (3,) if count < MIXES else ())
    return [
        tuple((weight if i == favoured else 1) / (weight + count - 1) for i in range(count))
        for favoured in range(count)
        for weight in favours
    ]


def grids_of(cards: Iterable[Card | None]) -> list[Grid]:
    return [card.grid for card in cards if card and card.grid]


def ensembles_in(info: RunInfo) -> list[Ensemble]:
    each = zip(info.groups, info.group_combiners, info.ensembles, strict=True)
    return [(group, combiner.shares_of(names)) for group, combiner, names in each]


def header(size: Size, runs: int = 0, place: Sequence[float] = FILLS) -> np.ndarray:
    """A target's first integers."""
    return np.concatenate([np.array([*size, runs], "i4"), np.array(place, "f4").view("i4")])


class Classifier:
    """A program from a target and each member's logits to each member's map of classes."""

    def __init__(self, grids: Sequence[Grid], largest: Size, runs: int = 0) -> None:
        self.classes, self._largest = grids[0].classes, largest
        logits = [_buffer(1, grid.width, "f4") for grid in grids]
        self.target = _buffer(1, _HEADER + (2 * runs + 1 if runs else 0))
        self.program = Program(self.target, *logits)
        rows = np.cumsum([0, *(grid.down.size for grid in grids)]).tolist()
        self._members = np.zeros(len(grids), _MEMBER)
        self._members["axes"] = [[astuple(grid.down), astuple(grid.across)] for grid in grids]
        self._members["row"], self._members["map"] = rows[:-1], range(len(grids))
        # The spare columns keep rows of a power of two from sharing the sets of a CPU's cache.
        self._wide = _buffer(rows[-1] * self.classes, largest[1] + 16, "f4")
        self.maps = _buffer(len(grids), largest[0] * largest[1], "u1")
        launch = self.program.launch
        for i, grid in enumerate(grids):
            rest = self.target, self._members[i : i + 1].copy(), self.classes
            launch("widen_logits", self._wide, logits[i], *rest, grid=(grid.down.size, largest[1]))
            launch("classify_pixels", self.maps, self._wide, *rest, grid=largest)

    def mix(self, mixed: Buffer, group: Sequence[int], shares: Sequence[Shares]) -> np.ndarray:
        """Fill a map of `mixed` for each of the `shares`. Returns the table of these members."""
        if len(group) > MOST_MEMBERS:
            raise UserError(f"An ensemble of segmenters has at most {MOST_MEMBERS} members.")
        members = self._members[list(group)]
        members["shares"][:, : len(shares)] = np.transpose(shares)
        given = self.maps, self._wide, self.target, members, len(group), self.classes
        self.program.launch("mix_members", mixed, *given, grid=self._largest)
        return members


class Counter:
    """Scores members and their ensembles on any of these masks. Without a frame, photos fill it."""

    def __init__(
        self,
        grids: Sequence[Grid],
        ensembles: Sequence[Ensemble],
        masks: Masks,
        frame: Frame | None,
    ) -> None:
        self._masks, self._frame, self._members = masks, frame, len(grids)
        self._weighings = [len(weighings(len(group))) for group, _ in ensembles]
        self._regions = regions = max(len(own) // 2 for own in masks.regions)
        runs, (height, width) = int(masks.runs.max()), masks.sizes.max(0).tolist()
        maps = Classifier(grids, (height, width), runs)
        self.program, classes, target = maps.program, maps.classes, maps.target
        launch, kept = self.program.launch, _INTERIOR + 2 * classes + regions
        result = _buffer(len(grids) + MIXES * len(ensembles), kept + regions)
        tallies = _buffer(max(len(grids), MIXES), kept + regions * classes)

        def count(own: Buffer, rows: int, first: int, members: np.ndarray | None = None) -> None:
            launch("clear_tallies", tallies)
            launch("count_pixels", tallies, own, target, regions, classes, grid=(rows, runs))
            if members is not None:
                given = maps.maps, target, members, len(members)
                launch("count_joint_errors", tallies, *given, grid=(1, runs))
            places = first, regions, classes
            launch("summarise_tallies", result, tallies, *places, grid=(rows, kept + regions))

        count(maps.maps, len(grids), 0)
        mixed = _buffer(MIXES, height * width, "u1")
        for i, (group, own) in enumerate(ensembles):
            shares = [own, *weighings(len(group))]
            count(mixed, MIXES, len(grids) + MIXES * i, maps.mix(mixed, group, shares))

    def fill(self, image: int, target: np.ndarray) -> None:
        mask, place = self._masks.mask(image), np.array(FILLS)
        if self._frame:
            placed = placements(self._masks.sizes[[image]], self._frame)
            place = (np.concatenate(placed) / self._frame.size).reshape(-1)
        if self._frame and self._frame.is_own:
            _refuse_judged_pixels_outside(mask, place)
        runs = Runs.of(mask)
        target[:_HEADER] = header((mask.shape[0], mask.shape[1]), len(runs), place.tolist())
        target[_HEADER:][: len(runs.packed)] = runs.packed

    def table(self, results: np.ndarray, images: slice) -> np.ndarray:
        """`Counts` as [subject, column, image], from the program's results on these images."""
        members, masks, height = self._members, self._masks[images], self.program.result.height
        firsts = [*range(members), *range(members, height, MIXES)]
        others = [0] * members + self._weighings
        table = np.full((len(firsts), len(fields(Counts)), len(results)), None, object)
        for image, rows in enumerate(results.reshape(len(results), height, -1)):
            areas, ends = masks.regions[image][1::2], [_INTERIOR, _INTERIOR + 2 * len(masks.names)]
            interior, by_class, by_region = (part.copy() for part in np.split(rows, ends, 1))
            for subject, (row, count) in enumerate(zip(firsts, others, strict=True)):
                right, predicted = np.split(by_class[row], 2)
                found, taken_for = by_region[row].reshape(2, self._regions)[:, : len(areas)]
                shares = (found.astype("i8") * WHOLE // areas).astype("u1")
                weighed = by_class[row + 1 : row + 1 + count].reshape(-1)
                cells = right, predicted, shares, taken_for.astype("u1"), interior[row], weighed
                if predicted.sum() == masks.areas[image].sum():  # Every pixel has a class.
                    table[subject, :, image] = np.fromiter(cells, object)
        return table

    def on_host(self, outputs: Sequence[np.ndarray], images: slice = slice(None)) -> np.ndarray:
        """`table`, from each member's float32[image, logits]."""
        targets = np.zeros((len(outputs[0]), self.program.given.size), "i4")
        for row, image in zip(targets, range(len(self._masks))[images], strict=True):
            self.fill(image, row)
        return self.table(cpu.run(self.program, [targets, *outputs]), images)


def one_frame(grids: Sequence[Grid], shares: Shares, size: Size) -> tuple[Program, np.ndarray]:
    """A program and its target, from the members' logits to the class of each pixel of a frame."""
    maps = Classifier(grids, size)
    if len(grids) > 1:
        maps.mix(_buffer(1, size[0] * size[1], "u1"), range(len(grids)), [shares])
    return maps.program, header(size)[None]


def _refuse_judged_pixels_outside(mask: np.ndarray, place: np.ndarray) -> None:
    """No member has an answer for what a fit cut off. A pixel lies where its centre does."""
    rows, columns = (
        abs(start + extent * (np.arange(side) + 0.5) / side - 0.5) > 0.5
        for side, start, extent in zip(mask.shape, place[:2], place[2:], strict=True)
    )
    if (mask[rows] != IGNORED).any() or (mask[:, columns] != IGNORED).any():
        raise UserError(
            f"Your fit cuts off {rows.sum():,} rows and {columns.sum():,} columns of a photo of "
            f"{mask.shape[0]}x{mask.shape[1]}, and its mask has classes there, for which no member "
            f"has an answer. Set those pixels of the masks to {IGNORED}, so that they are not "
            "judged."
        )


def _buffer(rows: int, columns: int, dtype: str = "i4") -> Buffer:
    return Buffer(rows, columns, 1, np.dtype(dtype))

"""Check that a joined graph or its engine reproduces each member and combines them correctly."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np

from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, Manifest
from ensdiv.graph.probe import distance, probe_file, read_probe, rounding_limit
from ensdiv.records.shipment import FIRST_LOGITS, Stage
from ensdiv.storage import NPZ_ERRORS, atomic

Tensors = Mapping[str, np.ndarray]
Call = Callable[[Tensors], Tensors]
"""A graph's outputs from its inputs, by name and on the host."""


class Checking(Protocol):
    """What these checks need of a task's `Ship`."""

    def of_member(self, stage: Stage, outputs: Tensors, row: int) -> np.ndarray: ...

    def of_rows(self, stage: Stage, row: int, rows: np.ndarray) -> np.ndarray: ...

    def miscombined(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]: ...


@dataclass(frozen=True)
class Probes:
    """Each member's probe, stacked in the order of a stage's rows. See `Checking.of_rows`."""

    images: np.ndarray
    logits: np.ndarray
    reference: np.ndarray

    @classmethod
    def of(cls, folder: Path, manifest: Manifest, stage: Stage, task: Checking) -> "Probes":
        models = zip(stage.members, stage.precisions, strict=True)
        probes = [read_probe(folder / manifest.graph(*model).file) for model in models]
        return cls.stacked(probes, stage, task)

    @classmethod
    def stacked(
        cls, probes: Iterable[tuple[np.ndarray, ...]], stage: Stage, task: Checking
    ) -> "Probes":
        """From each member's images, and its own graph's and its FP32 graph's outputs on them."""
        reduced = [
            (images, *(task.of_rows(stage, row, rows) for rows in outputs))
            for row, (images, *outputs) in enumerate(probes)
        ]
        return cls(*map(np.stack, zip(*reduced, strict=True)))

    @classmethod
    def beside(cls, graph: Path) -> "Probes":
        try:
            with np.load(probe_file(graph)) as saved:
                return cls(saved["images"], saved["logits"], saved["reference"])
        except NPZ_ERRORS as cause:
            raise UserError(
                f"{probe_file(graph)} is missing or damaged. Copy the whole folder again."
            ) from cause

    def save_beside(self, graph: Path) -> None:
        with atomic(probe_file(graph)) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **vars(self))


def check_joined(
    call: Call,
    stage: Stage,
    probes: Probes,
    batches: Iterable[int],
    what: str,
    task: Checking,
) -> float:
    """Return the largest distance from a member's own outputs. Errors call the graph `what`."""
    worst, count = 0.0, probes.images.shape[1]
    for batch in batches:
        for (row, (member, precision)), start in product(
            stage.computed.items(), range(0, count, batch)
        ):
            chosen = (start + np.arange(batch)) % count
            inputs = {INPUT: probes.images[row, chosen]}
            if stage.given is not None:
                inputs[FIRST_LOGITS] = probes.logits[stage.given, chosen, None]
            outputs, expected, reference = call(inputs), probes.logits[row], probes.reference[row]
            error = distance(task.of_member(stage, outputs, row), expected[chosen], reference)
            limit = rounding_limit(precision, expected, reference)
            if error > limit:
                raise UserError(
                    f"{what} does not reproduce {member} in {precision} at batch {batch}: its "
                    f"distance is {error:.2g}, and the limit {limit:.2g}. Try another release of "
                    "the runtime, or a wider precision."
                )
            if wrong := next(task.miscombined(stage, inputs, outputs), None):
                raise UserError(
                    f"{what} gives a `{wrong}` that does not follow from its members' outputs, at "
                    f"batch {batch}. Try another release of the runtime."
                )
            worst = max(worst, error)
    return worst

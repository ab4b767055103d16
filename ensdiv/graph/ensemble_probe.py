"""Check that a joined graph or its engine reproduces each member and combines them correctly."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, Manifest
from ensdiv.graph.probe import distance, probe_file, read_probe, rounding_limit
from ensdiv.records.shipment import FIRST_LOGITS, LOGITS, Stage
from ensdiv.storage import NPZ_ERRORS, atomic

Tensors = Mapping[str, np.ndarray]
Call = Callable[[Tensors], Tensors]
"""A graph's outputs from its inputs, by name and on the host."""

Miscombined = Callable[[Stage, Tensors, Tensors], Iterator[str]]
"""From its inputs and outputs, the names of the outputs that are wrong."""


@dataclass(frozen=True)
class Probes:
    """Each member's probe, stacked in the order of a stage's rows."""

    images: np.ndarray
    logits: np.ndarray
    reference: np.ndarray

    @classmethod
    def of(cls, folder: Path, manifest: Manifest, stage: Stage) -> "Probes":
        models = zip(stage.members, stage.precisions, strict=True)
        probes = [read_probe(folder / manifest.graph(*model).file) for model in models]
        return cls(*map(np.stack, zip(*probes, strict=True)))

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
    miscombined: Miscombined,
) -> float:
    """Return the largest distance from a member's own logits. Errors call the graph `what`."""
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
            error = distance(outputs[LOGITS][:, row], expected[chosen], reference)
            limit = rounding_limit(precision, expected, reference)
            if error > limit:
                raise UserError(
                    f"{what} does not reproduce {member} in {precision} at batch {batch}: its "
                    f"distance is {error:.2g}, and the limit {limit:.2g}. Try another release of "
                    "the runtime, or a wider precision."
                )
            if wrong := next(miscombined(stage, inputs, outputs), None):
                raise UserError(
                    f"{what} gives a `{wrong}` that does not follow from its members' logits, at "
                    f"batch {batch}. Try another release of the runtime."
                )
            worst = max(worst, error)
    return worst

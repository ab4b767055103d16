"""Run the shipped graphs on a run's images, and compare their answers with its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ensdiv.analysis.run_frames import NotAtHand, RunFrames
from ensdiv.conditions import Condition, spell
from ensdiv.errors import UserError
from ensdiv.graph.ensemble_probe import Call, Tensors
from ensdiv.options.ship import ShipOptions
from ensdiv.records import Records, Run
from ensdiv.records.shipment import Stage
from ensdiv.runners.joined import inputs_after
from ensdiv.ship.request import Request
from ensdiv.tasks import task_of

BATCH = 8


Graphs = Sequence[tuple[Stage, Call]]
"""One, or a cascade's two in the order in which they run."""


@dataclass(frozen=True)
class Replay:
    images: int = 0
    """How many images were run, counting each once in each condition."""
    conditions: tuple[str, ...] = ()
    equal: int = 0
    """Those whose answer is the recorded one. Each of the others was a tie within rounding."""
    widest_tie: float = 0.0
    """Among the others, the largest lead over the recorded answer."""
    left_out: tuple[str, ...] = ()
    """What could not be checked, and why."""


def replay(request: Request, run: Run, graphs: Graphs, options: ShipOptions) -> Replay:
    """Raises if an answer differs from the recorded one by more than rounding explains."""
    if not options.check_images:
        return Replay(left_out=("It was not run on the run's images, as --check-images is 0.",))
    try:
        frames = RunFrames(run, options.data, options.imagenet_c, request.corruptions, request.fit)
    except NotAtHand as cause:
        return Replay(left_out=(f"It was not run on the run's images, as {cause}.",))
    each = -(-options.check_images // len(run.info.conditions))
    leads: dict[Condition, np.ndarray] = {}
    left_out: dict[str, list[Condition]] = {}
    for condition in run.info.conditions:
        try:
            records = request.records_in(run).records(request.variant, condition)
            if records is None:
                raise NotAtHand("the run has no records of it")
            found = _leads(request, run, graphs, frames, condition, records, each)
            leads[condition] = np.concatenate(list(found))
        except NotAtHand as cause:
            left_out.setdefault(str(cause), []).append(condition)
    every = np.concatenate([np.empty(0), *leads.values()])
    return Replay(
        images=len(every),
        conditions=tuple(map(str, leads)),
        equal=int(np.isnan(every).sum()),
        widest_tie=float(np.nanmax(every, initial=0)),
        left_out=tuple(f"It was not run on {spell(c)}, as {why}." for why, c in left_out.items()),
    )


def _leads(
    request: Request,
    run: Run,
    graphs: Graphs,
    frames: RunFrames,
    condition: Condition,
    records: Records,
    count: int,
) -> Iterator[np.ndarray]:
    """For each image, how far its answer leads the recorded one, or NaN if they are the same."""
    ship, stages = task_of(run.info).ship, [stage for stage, _ in graphs]
    subjects = request.records_in(run).info_of(request.variant).subjects
    own = [subjects.index(subject) for subject in (*request.members, request.subject)]
    rounding = ship.rounding(stages[-1], run, condition, records)
    count, kind = min(count, len(records.image)), type(records.scores)
    for start in range(0, count, BATCH):
        part = slice(start, min(start + BATCH, count))
        rows = records.image[part]
        pixels, targets = (
            frames.of(condition, rows, records.checksum[part]),
            run.images.targets[rows],
        )
        outputs = _outputs(graphs, ship.fed(stages[0], pixels, targets))
        scores = kind(*(column[own, part] for column in vars(records.scores).values()))
        same, lead, allowed = ship.answers(stages, outputs, scores, targets, rounding)
        for i in np.flatnonzero(~same & ~(lead <= allowed)):
            raise UserError(
                f"Nothing was shipped, as the graph does not give what {run.folder} recorded. On "
                f"{run.images.ids[rows[i]]} in {condition} its {ship.answer} is off "
                f"by {lead[i]:.2g} in {ship.scale}, where rounding explains "
                f"{allowed[i]:.2g}. Repeat the sweep in a new folder. To ship without this check, "
                "which the card will say, pass --check-images 0 and --force."
            )
        yield np.where(same, np.nan, lead)


def _outputs(graphs: Graphs, frames: np.ndarray) -> list[Tensors]:
    """A cascade's second graph runs on every frame here, so that it is checked on all."""
    outputs: list[Tensors] = []
    for stage, call in graphs:
        inputs = inputs_after(frames, outputs)
        outputs.append(call(inputs))
        if wrong := next(task_of(stage).ship.miscombined(stage, inputs, outputs[-1]), None):
            raise UserError(
                f"Nothing was shipped, as the graph gives a `{wrong}` that does not follow from "
                "its members' outputs. Try another release of onnxruntime."
            )
    return outputs

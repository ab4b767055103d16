"""Run the shipped graphs on a run's images, and hold their answers against its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ensdiv.conditions import Condition, spell
from ensdiv.errors import UserError
from ensdiv.formats.manifest import INPUT, is_quantized
from ensdiv.graph.ensemble_probe import FLOAT_ROUNDING, Call, Tensors, miscombined
from ensdiv.options.ship import ShipOptions
from ensdiv.records import Records, Run
from ensdiv.records.info import FP32
from ensdiv.records.shipment import FIRST_LOGITS, LOGITS, PROBABILITIES, SURE, Stage
from ensdiv.ship.frames import NotAtHand, RunFrames
from ensdiv.ship.request import Order

BATCH = 8

TIE = 1e-3
"""Two probabilities that are this close may change places in FP32."""

HALF_TIE = 0.05
"""The same where another back end rounded a member to FP16."""

Graphs = Sequence[tuple[Stage, Call]]
"""One, or a cascade's two in the order in which they run."""


@dataclass(frozen=True)
class Replay:
    images: int = 0
    """Counted once in each condition."""
    conditions: tuple[str, ...] = ()
    equal: int = 0
    """Those whose top class is the recorded one. Each of the others was a tie within rounding."""
    widest_tie: float = 0.0
    """Among the others, the largest lead in probability over the recorded class."""
    left_out: tuple[str, ...] = ()
    """What could not be checked, and why."""


def replay(order: Order, run: Run, graphs: Graphs, options: ShipOptions) -> Replay:
    """Raises if an answer differs from the recorded one by more than rounding explains."""
    if not options.check_images:
        return Replay(left_out=("It was not run on the run's images, as --check-images is 0.",))
    try:
        frames = RunFrames(run, options)
    except NotAtHand as cause:
        return Replay(left_out=(f"It was not run on the run's images, as {cause}.",))
    each = -(-options.check_images // len(run.info.conditions))
    leads: dict[Condition, np.ndarray] = {}
    left_out: dict[str, list[Condition]] = {}
    for condition in run.info.conditions:
        try:
            if (records := order.records_in(run).records(order.variant, condition)) is None:
                raise NotAtHand("the run has no records of it")
            found = _leads(order, run, graphs, frames, condition, records, each)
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
    order: Order,
    run: Run,
    graphs: Graphs,
    frames: RunFrames,
    condition: Condition,
    records: Records,
    count: int,
) -> Iterator[np.ndarray]:
    """For each image, how far its answer leads the recorded one, or NaN if they are the same."""
    subjects, scores = order.records_in(run).info_of(order.variant).subjects, records.scores
    own, members = subjects.index(order.subject), list(map(subjects.index, order.members))
    rounding, count = _rounding(order, run, condition, records), min(count, len(records.image))
    for start in range(0, count, BATCH):
        part = slice(start, min(start + BATCH, count))
        rows, recorded = records.image[part], scores.top[own, part]
        outputs = _outputs(graphs, frames.of(condition, rows, records.checksum[part]))
        # Where the members give what they gave in the sweep, only the combiner may round.
        p_top = softmax(outputs[-1][LOGITS].astype(np.float64), axis=2).max(2).T
        as_swept = (np.abs(p_top - scores.p_top[members, part]) <= FLOAT_ROUNDING).all(0)
        allowed = np.where(as_swept, TIE, rounding)

        ways = [output[PROBABILITIES] for output in outputs]
        leads = [p.max(1) - p[np.arange(len(rows)), recorded] for p in ways]
        top, lead = ways[0].argmax(1), leads[0]
        if (threshold := graphs[0][0].threshold) is not None:
            sure = outputs[0][SURE]
            top = np.where(sure, top, ways[1].argmax(1))
            taken, other = np.where(sure, leads, leads[::-1])
            # At its threshold, a cascade may rightly have gone the other way.
            lead = np.minimum(taken, np.maximum(other, np.abs(ways[0].max(1) - threshold)))
        for i in np.flatnonzero((top != recorded) & ~(lead <= allowed)):
            raise UserError(
                f"Nothing was shipped, as the graph does not give what {run.folder} recorded. On "
                f"{run.images.ids[rows[i]]} in {condition} it answers {top[i]} and not "
                f"{recorded[i]}, by {lead[i]:.2g} in probability, where rounding explains "
                f"{allowed[i]:.2g}. Repeat the sweep in a new folder. To ship without this check, "
                "which the card will say, pass --check-images 0 and --force."
            )
        yield np.where(top == recorded, np.nan, lead)


def _outputs(graphs: Graphs, frames: np.ndarray) -> list[Tensors]:
    """A cascade's second graph runs on every frame here, so that it is checked on all."""
    outputs: list[Tensors] = []
    for stage, call in graphs:
        inputs = {INPUT: frames} | ({FIRST_LOGITS: outputs[0][LOGITS]} if outputs else {})
        outputs.append(call(inputs))
        if wrong := next(miscombined(stage, inputs, outputs[-1]), None):
            raise UserError(
                f"Nothing was shipped, as the graph gives a `{wrong}` that does not follow from "
                "its members' logits. Try another release of onnxruntime."
            )
    return outputs


def _rounding(order: Order, run: Run, condition: Condition, records: Records) -> float:
    """How large a lead another back end's rounding can overturn."""
    precisions = {precision for _, precision in order.models}
    if precisions == {FP32}:
        return TIE
    quantized = any(map(is_quantized, precisions))
    reference = run.records(run.info.reference, condition) if quantized else None
    if reference is None:
        return HALF_TIE
    # One flipped rounding flips others, until two right runs differ as much as each does from
    # FP32. A lead is the difference of two probabilities, so it moves twice as far as one.
    _, ours, theirs = np.intersect1d(records.image, reference.image, return_indices=True)
    rows = [run.info.subjects.index(member) for member in order.members]
    p, fp32 = np.exp(records.scores.log_p[rows][:, ours]), np.exp(reference.scores.log_p[rows])
    return HALF_TIE + 2 * float(np.abs(p - fp32[:, theirs]).mean(0).max(initial=0))

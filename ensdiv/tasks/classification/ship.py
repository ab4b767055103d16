"""What a shipped ensemble of classifiers gives, and how that is checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from ensdiv.conditions import Condition
from ensdiv.formats.manifest import is_quantized
from ensdiv.graph.ensemble_probe import Tensors
from ensdiv.records import Records, Run, RunInfo, Scores
from ensdiv.records.combiner import mean_softmax
from ensdiv.records.info import FP32
from ensdiv.records.scores import score_table
from ensdiv.records.shipment import (
    AGREE,
    CLASSES,
    FIRST_LOGITS,
    LOGITS,
    PROBABILITIES,
    SURE,
    Stage,
    Tensor,
)
from ensdiv.tasks import parts

if TYPE_CHECKING:  # A board builds a shipment without ONNX.
    import onnx_ir as ir

    from ensdiv.graph.nodes import Nodes

FLOAT_ROUNDING = 1e-4
"""The most that a probability in FP32 may be off."""

TIE = 1e-3
"""Two probabilities that are this close may change places in FP32."""

HALF_TIE = 0.05
"""The same where another back end rounded a member to FP16."""

FIGURES = {
    "top1": "Top-1",
    "disagreement": "Members disagree",
    "same_wrong": "All agree and are wrong",
}


class Ship(parts.Ship):
    figures, answer, scale = FIGURES, "top class", "probability"

    def outputs(self, stage: Stage) -> dict[str, Tensor]:
        """One member has no `agree`, as a flag that is always true would pass for a safeguard."""
        count = len(stage.members)
        tensors = {
            PROBABILITIES: Tensor("float32", (stage.classes,)),
            CLASSES: Tensor("int32", (count,)),
        }
        if count > 1:
            tensors[AGREE] = Tensor("bool", ())
        if stage.threshold is not None:
            tensors[SURE] = Tensor("bool", ())
        return tensors | {LOGITS: Tensor("float32", (count, stage.classes))}

    def combine(self, nodes: Nodes, rows: Sequence[ir.Value], stage: Stage) -> None:
        """It stacks the logits first, so that TensorRT needs few kernels."""
        softened = stacked = nodes.stacked(rows)
        if set(stage.temperatures) != {1}:
            softened = nodes("Div", stacked, np.array(stage.temperatures)[:, None])
        shares = nodes("Mul", nodes("Softmax", softened, axis=2), np.array(stage.weights)[:, None])
        probabilities = nodes.add(PROBABILITIES, "ReduceSum", shares, [1], keepdims=0)

        top = nodes.cast(nodes("ArgMax", stacked, axis=2, keepdims=0), "i4")
        nodes.add(CLASSES, "Identity", top)
        if AGREE in nodes.outputs:
            ends = (nodes.reduced(op, top, 1) for op in ("ReduceMin", "ReduceMax"))
            nodes.add(AGREE, "Equal", *ends)
        if stage.threshold is not None:
            confidence = nodes.reduced("ReduceMax", probabilities, 1)
            nodes.add(SURE, "GreaterOrEqual", confidence, float(stage.threshold))

    def miscombined(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        """The outputs that are not what NumPy makes of the graph's own logits, in float64."""
        logits, classes = outputs[LOGITS].astype(np.float64), outputs[CLASSES]
        if stage.given is not None and (logits[:, stage.given] != inputs[FIRST_LOGITS][:, 0]).any():
            yield LOGITS
        p = mean_softmax(logits, stage.temperatures, stage.weights)
        if not (np.abs(outputs[PROBABILITIES] - p) <= FLOAT_ROUNDING).all():
            yield PROBABILITIES
        named = classes[..., None] == np.arange(stage.classes)
        if (
            not (named & (logits == logits.max(2, keepdims=True))).any(2).all()
        ):  # Any of a tie will do.
            yield CLASSES
        if AGREE in outputs and (outputs[AGREE] != (classes == classes[:, :1]).all(1)).any():
            yield AGREE
        if stage.threshold is not None:
            lead = p.max(1) - stage.threshold
            if ((outputs[SURE] != (lead >= 0)) & (np.abs(lead) > FLOAT_ROUNDING)).any():
                yield SURE

    def rounding(self, stage: Stage, run: Run, condition: Condition, records: Records) -> float:
        if set(stage.precisions) == {FP32}:
            return TIE
        quantized = any(map(is_quantized, stage.precisions))
        reference = run.records(run.info.reference, condition) if quantized else None
        if reference is None:
            return HALF_TIE
        # One flipped rounding flips others, until two right runs differ as much as each does from
        # FP32. A lead is the difference of two probabilities, so it moves twice as far as one.
        _, ours, theirs = np.intersect1d(records.image, reference.image, return_indices=True)
        rows = [run.info.subjects.index(member) for member in stage.members]
        p, fp32 = np.exp(records.scores.log_p[rows][:, ours]), np.exp(reference.scores.log_p[rows])
        return HALF_TIE + 2 * float(np.abs(p - fp32[:, theirs]).mean(0).max(initial=0))

    def answers(
        self,
        stages: Sequence[Stage],
        outputs: Sequence[Tensors],
        scores: Scores,
        targets: np.ndarray,
        rounding: float,
    ) -> parts.Answers:
        # Where the members give what they gave in the sweep, only the combiner may round.
        p_top = softmax(outputs[-1][LOGITS].astype(np.float64), axis=2).max(2).T
        as_swept = (np.abs(p_top - scores.p_top[:-1]) <= FLOAT_ROUNDING).all(0)

        recorded, ways = scores.top[-1], [output[PROBABILITIES] for output in outputs]
        leads = [p.max(1) - p[np.arange(len(recorded)), recorded] for p in ways]
        top, lead, threshold = ways[0].argmax(1), leads[0], stages[0].threshold
        if threshold is not None:
            sure = outputs[0][SURE]
            top = np.where(sure, top, ways[1].argmax(1))
            taken, other = np.where(sure, leads, leads[::-1])
            # At its threshold, a cascade may rightly have gone the other way.
            lead = np.minimum(taken, np.maximum(other, np.abs(ways[0].max(1) - threshold)))
        return parts.Answers(top == recorded, lead, np.where(as_swept, TIE, rounding))

    def unscored_faults(self, stage: Stage, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
        wrong = self.miscombined(stage, inputs, outputs)
        return (name for name in wrong if name not in (PROBABILITIES, SURE))

    def score(
        self, stages: Sequence[Stage], outputs: Sequence[Tensors], info: RunInfo, targets: Any
    ) -> np.ndarray:
        p = outputs[-1][PROBABILITIES]
        if stages[0].threshold is not None:
            p = np.where(outputs[0][SURE][:, None], outputs[0][PROBABILITIES], p)
        answer = np.log(np.maximum(p, np.finfo("f4").smallest_subnormal))
        members = outputs[-1][LOGITS].swapaxes(0, 1) if info.ensembles else ()
        return score_table([*members, answer], targets, ())

    def chance(self, classes: int) -> float:
        return 1 / classes

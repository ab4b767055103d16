"""What a shipped graph should give, from plain ONNX Runtime sessions and SciPy."""

import numpy as np
import onnxruntime as ort
from scipy.special import softmax

from ensdiv.records import Combiner

ODD = "c_<i>[x]"
MIX = {"a": "int8", "b": "fp32", ODD: "int8"}
WEIGHTED = Combiner({"a": 3.0, ODD: 0.4}, {"b": 4.0})
CASCADE = Combiner({ODD: 2.0}, {"b": 2.0}, first=ODD, threshold=0.55)
COMBINERS = {f"a+b+{ODD}": WEIGHTED, f"b+{ODD}": CASCADE}
WIDE = {
    **dict.fromkeys(("clean_loss_percent", "mean_drop_points", "worst_drop_points"), 90),
    **{"joint_error_points": 90, "guard_points": 90, "kappa_shift": 1, "diversity_percent": 1000},
}
"""Limits that 45 photos can be shown to keep."""


def frames(count=40):
    cells = np.random.default_rng(7).integers(60, 200, (count, 2, 2, 3), np.uint8)
    return cells.repeat(112, 1).repeat(112, 2)


def outputs_of(path, **inputs):
    """Node by node, so that both sides of a comparison round alike."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def mean_of(logits, combiner):
    """`logits` is by member."""
    weights = [combiner.weights.get(member, 1) for member in logits]
    each = [softmax(x.astype("f8") / combiner.temperatures.get(m, 1), 1) for m, x in logits.items()]
    return np.average(each, axis=0, weights=weights)

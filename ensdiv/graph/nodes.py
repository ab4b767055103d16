"""Append the nodes that a joined graph has before and after its members."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from ensdiv.graph.half import constant
from ensdiv.records.shipment import LOGITS, Tensor

BATCH = "batch"


def declared(name: str, tensor: Tensor) -> ir.Value:
    return ir.val(name, ir.DataType.from_numpy(np.dtype(tensor.dtype)), [BATCH, *tensor.shape])


class Nodes:
    """An input that is a number, a list or an array becomes a constant, in float32 or int64."""

    def __init__(self, graph: ir.Graph, outputs: Mapping[str, Tensor]) -> None:
        self._graph, self._numbers = graph, count()
        self.outputs = {name: declared(name, tensor) for name, tensor in outputs.items()}
        self.kept: dict[str, ir.Value] = {}
        """What a task found before the members, and needs again after them."""

    def __call__(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """The new node's output, or a list of them."""
        results = [ir.val(self._name(op)) for _ in range(outputs)]
        self._append(op, inputs, results, attributes)
        return results if outputs > 1 else results[0]

    def add(self, name: str, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """The node that gives the graph's output `name`."""
        self._append(op, inputs, [self.outputs[name]], attributes)
        return self.outputs[name]

    def cast(self, value: ir.Value, dtype: str) -> ir.Value:
        return self("Cast", value, to=int(ir.DataType.from_numpy(np.dtype(dtype))))

    def reduced(self, op: str, value: ir.Value, axis: int, keepdims: int = 0) -> ir.Value:
        if op == "ReduceSum" or self._graph.opset_imports[""] >= 18:
            return self(op, value, [axis], keepdims=keepdims)
        return self(op, value, axes=[axis], keepdims=keepdims)

    def stacked(self, rows: Sequence[ir.Value], name: str = LOGITS) -> ir.Value:
        """The output `name`, as [batch, member, ...]."""
        return self.add(name, "Concat", *(self("Unsqueeze", row, [1]) for row in rows), axis=1)

    def _append(
        self, op: str, inputs: Sequence[Any], results: list[ir.Value], attributes: dict[str, Any]
    ) -> None:
        values = list(map(self._value, inputs))
        self._graph.append(ir.node(op, values, attributes, outputs=results, name=self._name(op)))

    def _value(self, given: Any) -> ir.Value | None:
        if given is None or isinstance(given, ir.Value):
            return given
        array = np.asarray(given)
        array = array.astype("f4") if array.dtype.kind == "f" else array
        return constant(self._graph, self._name("constant"), array)

    def _name(self, kind: str) -> str:
        return f"combiner/{kind}_{next(self._numbers)}"

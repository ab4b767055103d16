"""Run an ONNX graph in PyTorch.

That lets calibration watch any tensor and its gradient as images stream by, and lets any GPU
simulate a quantized graph, with no second description of where the rounding happens.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from ensdiv.graph.operators import FIRST_HOST_INPUT, OPERATORS, SUPERSEDED, Unsupported
from ensdiv.graph.operators.arithmetic import torch_type

Tap = Callable[[torch.Tensor], object]

Edits = Mapping[str, Mapping[int, Callable[[torch.Tensor], torch.Tensor]]]
"""What replaces an input of a node, by the name of the node's output and the input's position."""


@dataclass(frozen=True)
class _Step:
    op: str
    function: Callable[..., Any]
    attributes: dict[str, Any]
    inputs: list[str | None]
    outputs: list[str | None]
    """None for one that nothing reads, such as the mask of a Dropout."""


class Interpreter:
    """A graph as a function from its one input to its outputs, in the graph's own types."""

    def __init__(self, model: ir.Model, device: str = "cpu") -> None:
        graph = model.graph
        self.device = torch.device(device)
        self._input, self._outputs = str(graph.inputs[0].name), [str(v.name) for v in graph.outputs]
        self._constants = {n: _tensor(v.const_value) for n, v in graph.initializers.items()}
        self._uploaded: dict[tuple[str, int], torch.Tensor] = {}
        self._steps: list[_Step] = []
        for step in (_step(node, model.opset_imports[""]) for node in graph):
            if all(name is None or name in self._constants for name in step.inputs):
                inputs = [name and self._constants[name] for name in step.inputs]
                self._constants |= _execute(step, inputs)
            else:
                self._steps.append(step)
        self._last_use = {name: step for step in self._steps for name in step.inputs}
        needed = {*self._last_use, *self._outputs}
        self._constants = {n: c for n, c in self._constants.items() if n in needed}

    def __call__(self, images: torch.Tensor, taps: Mapping[str, Tap] | None = None) -> torch.Tensor:
        """The first output. `taps` are called with the tensors of those names, as they are made."""
        return self.outputs(images, taps)[0]

    def outputs(
        self,
        images: torch.Tensor,
        taps: Mapping[str, Tap] | None = None,
        edits: Edits | None = None,
    ) -> list[torch.Tensor]:
        values = {**self._constants, self._input: images.to(self.device)}
        for step in self._steps:
            inputs: list[Any] = [name and values[name] for name in step.inputs]
            if self.device.type != "cpu":
                self._upload(step, inputs, len(images))
            for index, edit in (edits or {}).get(str(step.outputs[0]), {}).items():
                inputs[index] = edit(inputs[index])
            for name, tensor in _execute(step, inputs).items():
                values[name] = tensor
                if taps and name in taps:
                    taps[name](tensor)
            for done in step.inputs:
                if done and self._last_use[done] is step and done not in self._outputs:
                    values.pop(done, None)
        return [values[name] for name in self._outputs]

    def _upload(self, step: _Step, inputs: list[Any], batch: int) -> None:
        """Copy to the device, once, the weights and shapes that this step mixes with its data."""
        data = [
            (i, t) for i, t in enumerate(inputs[: FIRST_HOST_INPUT.get(step.op)]) if t is not None
        ]
        if all(tensor.is_cpu for _, tensor in data):
            return
        for index, tensor in data:
            if tensor.is_cpu:
                name = str(step.inputs[index])
                key = name, 0 if name in self._constants else batch
                if key not in self._uploaded:
                    self._uploaded[key] = tensor.to(self.device)
                inputs[index] = self._uploaded[key]


def _execute(step: _Step, inputs: list[Any]) -> dict[str, torch.Tensor]:
    split = FIRST_HOST_INPUT.get(step.op, len(inputs))
    plain = [None if tensor is None else tensor.tolist() for tensor in inputs[split:]]
    try:
        result = step.function(*inputs[:split], *plain, **step.attributes)
    except (TypeError, NotImplementedError) as error:  # an attribute, an input or a type
        raise Unsupported(f"the {step.op} that makes {step.outputs[0]} ({error})") from error
    results = result if isinstance(result, tuple) else (result,)
    if extra := next(filter(None, step.outputs[len(results) :]), None):
        raise Unsupported(f"a {step.op} for its further output, {extra},")
    return {name: tensor for name, tensor in zip(step.outputs, results, strict=False) if name}


def _step(node: ir.Node, opset: int) -> _Step:
    op = node.op_type
    if op not in OPERATORS or node.domain:
        raise Unsupported(f"the {op} node {node.name}")
    changed_in, earlier = SUPERSEDED.get(op, (0, OPERATORS[op]))
    attributes = {
        name: _tensor(attribute.value)
        if attribute.type == ir.AttributeType.TENSOR
        else attribute.value
        for name, attribute in node.attributes.items()
    }
    if op == "Split":  # Before opset 18, only the node's outputs say how many parts there are.
        attributes["num_outputs"] = len(node.outputs)
    inputs = [None if value is None else value.name for value in node.inputs]
    first, *others = node.outputs
    outputs = [first.name, *(v.name if v.uses() or v.is_graph_output() else None for v in others)]
    return _Step(op, earlier if opset < changed_in else OPERATORS[op], attributes, inputs, outputs)


def _tensor(tensor: Any) -> torch.Tensor:
    dtype = torch_type(tensor.dtype)
    if tensor.size == 0:
        return torch.empty(tensor.shape.numpy(), dtype=dtype)
    return torch.frombuffer(bytearray(tensor.tobytes()), dtype=dtype).view(tensor.shape.numpy())

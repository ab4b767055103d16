"""Run an ONNX graph in PyTorch.

That lets calibration watch any tensor and its gradient as images stream by, and lets any GPU
simulate a quantized graph, with no second description of where the rounding happens.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from ensdiv.graph.operators import FIRST_HOST_INPUT, OPERATORS, Unsupported

Tap = Callable[[torch.Tensor], object]


@dataclass(frozen=True)
class _Step:
    op: str
    attributes: dict[str, Any]
    inputs: list[str | None]
    outputs: list[str]


class Interpreter:
    """A graph as a function from its one input to its one output, in the graph's own types."""

    def __init__(self, model: ir.Model, device: str = "cpu") -> None:
        graph = model.graph
        self.device = torch.device(device)
        self._input, self._output = str(graph.inputs[0].name), str(graph.outputs[0].name)
        self._constants = {n: _tensor(v.const_value) for n, v in graph.initializers.items()}
        self._uploaded: dict[tuple[str, int], torch.Tensor] = {}
        self._steps: list[_Step] = []
        for step in map(_step, graph):
            if all(name is None or name in self._constants for name in step.inputs):
                inputs = [name and self._constants[name] for name in step.inputs]
                self._constants |= _execute(step, inputs)
            else:
                self._steps.append(step)
        self._last_use = {name: step for step in self._steps for name in step.inputs}
        self._constants = {n: c for n, c in self._constants.items() if n in self._last_use}

    def __call__(self, images: torch.Tensor, taps: Mapping[str, Tap] | None = None) -> torch.Tensor:
        """`taps` are called with the tensors of those names, as they are made."""
        values = {**self._constants, self._input: images.to(self.device)}
        for step in self._steps:
            inputs = [name and values[name] for name in step.inputs]
            if self.device.type != "cpu":
                self._upload(step, inputs, len(images))
            for name, tensor in _execute(step, inputs).items():
                values[name] = tensor
                if taps and name in taps:
                    taps[name](tensor)
            for done in step.inputs:
                if done and self._last_use[done] is step and done != self._output:
                    values.pop(done, None)
        return values[self._output]

    def _upload(self, step: _Step, inputs: list[Any], batch: int) -> None:
        """Weights and shapes live on the host. Copy those that meet the images' data, once."""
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
        result = OPERATORS[step.op](*inputs[:split], *plain, **step.attributes)
    except TypeError as error:  # an attribute or an input that its function does not take
        raise Unsupported(f"the {step.op} that makes {step.outputs[0]} ({error})") from error
    return dict(zip(step.outputs, result if isinstance(result, tuple) else [result], strict=False))


def _step(node: ir.Node) -> _Step:
    if node.op_type not in OPERATORS or node.domain:
        raise Unsupported(f"the {node.op_type} node {node.name}")
    attributes = {
        name: _tensor(attribute.value)
        if attribute.type == ir.AttributeType.TENSOR
        else attribute.value
        for name, attribute in node.attributes.items()
    }
    inputs = [None if value is None else value.name for value in node.inputs]
    return _Step(node.op_type, attributes, inputs, [str(value.name) for value in node.outputs])


def _tensor(tensor: Any) -> torch.Tensor:
    dtype = to_torch_dtype(tensor.dtype)
    if tensor.size == 0:
        return torch.empty(tensor.shape.numpy(), dtype=dtype)
    return torch.frombuffer(bytearray(tensor.tobytes()), dtype=dtype).view(tensor.shape.numpy())

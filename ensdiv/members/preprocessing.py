"""From the shared uint8 frame to what a user's ONNX model takes, in PyTorch and as nodes."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch

from ensdiv.formats.card import Channels
from ensdiv.formats.frame import shrinks
from ensdiv.graph.half import FP32, constant, operation
from ensdiv.members.channels import LUMA
from ensdiv.members.shrinking import SHRINKING, Shrink, taps
from ensdiv.options.frame import Size


@dataclass(frozen=True)
class Preprocessing:
    size: Size | None
    """None takes the frame's."""
    channels: Channels
    channels_first: bool
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    """With `mean`, None for a model that takes uint8."""
    resampling: str

    def __call__(self, images: torch.Tensor) -> np.ndarray:
        """Preprocess in PyTorch, as `add_to` does in the graph."""
        x, before = images, (images.shape[1], images.shape[2])
        size = self.size or before
        if self.channels == "grey":
            x = ((x * torch.tensor(LUMA)).sum(3, keepdim=True) + 0.5).floor()
        elif self.channels == "BGR":
            x = x.flip(3)
        if shrinks(before, size):
            x = Shrink(before, size, self.resampling)(x.float())
        if self.mean:
            x = (x / 255 - torch.tensor(self.mean)) / torch.tensor(self.std)
        x = x.permute(0, 3, 1, 2)
        if x.shape[2:] != size:
            x = torch.nn.functional.interpolate(x.float(), size, mode="bilinear")
        return (x if self.channels_first else x.permute(0, 2, 3, 1)).contiguous().numpy()

    def add_to(self, graph: ir.Graph, x: ir.Value, floats: bool, before: Size) -> ir.Value:
        size = self.size or before
        enlarged = size != before and not shrinks(before, size)

        def then(
            op: str, *constants: np.ndarray, prefix: str = "prepare_", **attributes: object
        ) -> None:
            nonlocal x
            name = f"{prefix}{op}_{len(graph)}"
            inputs = [constant(graph, f"{name}_{i}", c) for i, c in enumerate(constants)]
            graph.append(operation(op, [x, *inputs], ir.val(name), **attributes))
            x = graph[-1].outputs[0]

        def sum_over(axis: int, prefix: str = "prepare_", **attributes: object) -> None:
            if graph.opset_imports[""] < 13:
                then("ReduceSum", prefix=prefix, axes=[axis], **attributes)
            else:
                then("ReduceSum", np.array([axis]), prefix=prefix, **attributes)

        if floats:
            then("Cast", to=int(FP32))
        if self.channels == "grey":
            then("Mul", np.array(LUMA, "f4"))
            sum_over(3)
            then("Add", np.array(0.5, "f4"))
            then("Floor")
        elif self.channels == "BGR":
            then("Gather", np.array([2, 1, 0]), axis=3)
        if shrinks(before, size):
            for axis in (1, 2):
                places, weights = taps(axis, before, size, self.resampling)
                then("Gather", places, prefix=SHRINKING, axis=axis)
                then("Mul", weights, prefix=SHRINKING)
                sum_over(axis + 1, SHRINKING, keepdims=0)
            then("Clip", np.array(0, "f4"), np.array(255, "f4"), prefix=SHRINKING)
        each_channel: tuple[int, ...] = (-1,)
        if self.channels_first or enlarged:  # First, as a CPU is slow on rows of three values.
            then("Transpose", perm=[0, 3, 1, 2])
            each_channel = (-1, 1, 1)
        if self.mean:
            then("Sub", 255 * np.array(self.mean, "f4").reshape(each_channel))
            then("Div", 255 * np.array(self.std, "f4").reshape(each_channel))
        if enlarged:
            sizes = self._sizes(graph, x)
            graph.append(ir.node("Resize", [x, None, None, sizes], {"mode": "linear"}))
            x = graph[-1].outputs[0]
            if not self.channels_first:
                then("Transpose", perm=[0, 2, 3, 1])
        return x

    def _sizes(self, graph: ir.Graph, x: ir.Value) -> ir.Value:
        """The `sizes` input of a Resize: [batch, 3, height, width]."""
        shape = ir.node("Shape", [x])
        keep = ir.node(
            "Mul", [shape.outputs[0], constant(graph, "prepare_keep", np.array([1, 1, 0, 0]))]
        )
        sides = constant(graph, "prepare_sides", np.array([0, 0, *(self.size or ())]))
        graph.extend([shape, keep, ir.node("Add", [keep.outputs[0], sides])])
        return graph[-1].outputs[0]

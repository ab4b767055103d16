"""Collect activation statistics as images stream by, in constant memory.

An error e in a tensor moves the softmax by a KL of about (g . e)^2 / 2, where g is the tensor's
gradient along a random direction with the softmax's own covariance. So one backward pass estimates
the errors of all tensors at once, and needs no labels.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import onnx_ir as ir
import onnxruntime as ort
import torch
from torch import Tensor

from ensdiv.graph.interpreter import Interpreter, Tap
from ensdiv.graph.operators import Unsupported
from ensdiv.quantize.distance import Distance, directions, kl

BINS, BINS_PER_OCTAVE, LOWEST_OCTAVE = 256, 8, -15


def largest_values(model: ir.Model, batches: Iterable[Tensor], device: str) -> dict[str, float]:
    """The largest finite magnitude in each floating-point tensor that the graph computes."""
    largest: dict[str, Tensor] = {}

    def note(name: str, x: Tensor) -> None:
        if x.numel():
            peak = torch.maximum(x.amax(), -x.amin().nan_to_num(neginf=0.0))  # -inf is a mask
            largest[name] = torch.maximum(largest.get(name, peak), peak)

    values = (v for node in model.graph for v in node.outputs if v.dtype == ir.DataType.FLOAT)
    taps = {str(value.name): partial(note, str(value.name)) for value in values}
    run = _tapped(model, taps, device)
    with torch.no_grad():
        for images in batches:
            run(images)
    return {name: float(peak) for name, peak in largest.items()}


def _tapped(model: ir.Model, taps: Mapping[str, Tap], device: str) -> Callable[[Tensor], object]:
    """A function that runs the graph and calls the taps.

    It uses PyTorch if it can, since ONNX Runtime holds all of an image's tensors at once.
    """
    with suppress(Unsupported):
        frame: list = list(model.graph.inputs[0].shape or ())[1:]
        run = Interpreter(model, device)
        run(torch.zeros(1, *frame, dtype=torch.uint8))
        return partial(run, taps=taps)
    copy = model.clone()
    values = ir.convenience.create_value_mapping(copy.graph)
    copy.graph.outputs[:] = [values[name] for name in taps]
    serialized = ir.to_proto(copy).SerializeToString()
    session = ort.InferenceSession(serialized, providers=["CPUExecutionProvider"])

    def one_at_a_time(images: Tensor) -> None:
        for image in images.numpy(force=True):
            tensors = session.run(None, {copy.graph.inputs[0].name: image[None]})
            for tap, tensor in zip(taps.values(), tensors, strict=True):
                tap(torch.from_numpy(tensor))

    return one_at_a_time


def outputs_of(model: ir.Model, batches: Iterable[Tensor], device: str) -> Iterator[list[Tensor]]:
    """For each batch, every output of the graph."""
    run, names = Interpreter(model, device), [str(value.name) for value in model.graph.outputs]
    for images in batches:
        seen: dict[str, Tensor] = {}
        with torch.no_grad():
            run(images, {name: partial(seen.__setitem__, name) for name in names})
        yield [seen[name] for name in names]


def with_gradients(
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[Tensor],
    device: str,
    distance: Distance = kl,
) -> Iterator[tuple[dict[str, Tensor], dict[str, Tensor]]]:
    """For each batch, the named tensors and their gradients g."""
    run, ends = Interpreter(model, device), [str(value.name) for value in model.graph.outputs]
    random = torch.Generator().manual_seed(0)
    seen: dict[str, Tensor] = {}

    def note(name: str, x: Tensor) -> None:
        seen[name] = x if x.requires_grad else x.requires_grad_()

    for images in batches:
        with torch.enable_grad():
            run(images, {name: partial(note, name) for name in (*names, *ends)})
        outputs, tensors = [seen[name] for name in ends], [seen[name] for name in names]
        gradients = torch.autograd.grad(outputs, tensors, directions(distance, outputs, random))
        yield {n: seen[n].detach() for n in names}, dict(zip(names, gradients, strict=True))
        seen.clear()
        del outputs, tensors


class ChannelStatistics:
    """One tensor's statistics by channel, enough to estimate any smoothing or clipping error."""

    def __init__(self, channels: int, device: str) -> None:
        self.histogram = torch.zeros(channels, BINS, device=device)
        """The sum of g^2 over the elements whose magnitude falls in each bin."""
        self.largest = torch.zeros(channels, device=device)
        self.depth = torch.zeros(channels, device=device)
        """The largest magnitude below 0."""
        self._moments = torch.zeros(2, channels, dtype=torch.float64, device=device)
        self._count = 0

    def add(self, x: Tensor, gradient: Tensor, axis: int) -> None:
        x, gradient = by_channel(x, axis), by_channel(gradient, axis)
        magnitude = x.abs()
        self.largest = torch.maximum(self.largest, magnitude.amax(0))
        self.depth = torch.maximum(self.depth, -x.amin(0))
        self._moments += torch.stack([x.sum(0), x.square().sum(0)])
        self._count += len(x)
        # A float's exponent and first three mantissa bits are its bin on a logarithmic scale.
        bins = (magnitude.view(torch.int32) >> 20).sub_(BINS_PER_OCTAVE * (127 + LOWEST_OCTAVE))
        self.histogram.T.scatter_add_(0, bins.clamp_(0, BINS - 1).long(), gradient.square())

    @property
    def mean(self) -> Tensor:
        return (self._moments[0] / self._count).float()

    @property
    def variance(self) -> Tensor:
        mean, square = self._moments / self._count
        return (square - mean**2).clamp(min=0).float()


def bin_centres(device: torch.device) -> Tensor:
    octave, eighth = torch.arange(BINS) // BINS_PER_OCTAVE, torch.arange(BINS) % BINS_PER_OCTAVE
    return (2.0 ** (octave + LOWEST_OCTAVE) * (1 + (eighth + 0.5) / BINS_PER_OCTAVE)).to(device)


def by_channel(x: Tensor, axis: int) -> Tensor:
    """Reshape to [element, channel]."""
    return x.movedim(axis, -1).reshape(-1, x.shape[axis])

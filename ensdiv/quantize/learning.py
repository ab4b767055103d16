"""Distil FP32 into a plan's INT8 graph: learn its scales and its biases."""

from collections.abc import Callable
from math import ceil, cos, pi, prod
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from ensdiv.console import say, tracked
from ensdiv.formats.plan import Plan
from ensdiv.graph.interpreter import Interpreter
from ensdiv.options.frame import Size
from ensdiv.options.recipe import Recipe
from ensdiv.quantize.distance import Distance
from ensdiv.quantize.sites import Layer, quantizable
from ensdiv.quantize.student import Student
from ensdiv.quantize.views import BATCH, Views

SCALE_RATE, BIAS_RATE, WARM_UP = 0.02, 1e-4, 10

SCALE_DECAY = 0.02
"""It holds a scale with little to gain, which so keeps its room for photos that were not seen."""

STEPS_A_PHOTO = 6

CPU_MACS, FEWEST_STEPS = 1e12, 60
"""A CPU learns from as many images as have these MACs in all, in no fewer than these steps."""

CROP = 128
"""The side of the crops that a graph learns from, if it takes images of any size."""

TYPICAL = 0.005
"""An image's loss is sqrt(distance + TYPICAL), so that no single image steers a step."""


def learned(
    model: ir.Model,
    plan: Plan,
    views: Views,
    recipe: Recipe,
    macs: int,
    distance: Distance,
    again: bool = False,
) -> Plan:
    """The plan after some steps of Adam on the `distance` from FP32. It needs no labels.

    A plan that learns `again` has its scales already, and takes half of the steps.
    """
    size = _crop_size(model, quantizable(model.graph)[0], views)
    steps = recipe.steps or _steps(views, macs * prod(size) / prod(views.frame.size))
    steps = ceil(steps / 2) if again else steps
    focus = recipe.focused(views.conditions)
    sample = torch.cat([*views.crops(2, size)])
    student = Student(model, plan, sample)
    groups: list[dict[str, Any]] = [
        {"params": [*student.scales.values()], "lr": SCALE_RATE, "weight_decay": SCALE_DECAY},
        {"params": [*student.biases.values()], "lr": BIAS_RATE},
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _cosine(steps))
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for images in tracked(views.crops(steps, size, focus), steps, "Learning", "steps"):
        reference = student.teacher.outputs(images)
        with torch.enable_grad():
            loss = (distance(reference, student.outputs(images)) + TYPICAL).sqrt().mean()
        optimizer.zero_grad()
        loss.backward()
        if not _is_finite(parameters):
            optimizer.zero_grad()
        optimizer.step()
        schedule.step()
    return student.plan()


def _steps(views: Views, macs: float) -> int:
    """As many as the photos can fill, and on a CPU as the `macs` of one crop allow."""
    wanted = STEPS_A_PHOTO * len(views.photos)
    affordable = max(round(CPU_MACS / macs / views.frame.at_most(BATCH)), FEWEST_STEPS)
    if views.device != "cpu" or wanted <= affordable:
        return wanted
    say(
        f"    This model is large for a CPU, so it learns for {affordable:,} steps, where a GPU "
        f"would take {wanted:,}. --learning-steps sets their number."
    )
    return affordable


def _crop_size(model: ir.Model, first: Layer, views: Views) -> Size:
    """A crop, if the graph then does less work and gives outputs of the same shape."""
    run, frame = Interpreter(model, views.device), views.frame.size
    crop = min(frame[0], CROP), min(frame[1], CROP)

    def shapes(size: Size) -> list[torch.Size]:
        seen: list[Tensor] = []
        images = torch.zeros(1, *size, 3, dtype=torch.uint8)
        outputs = run.outputs(images, {str(first.output.name): seen.append})
        return [tensor.shape for tensor in (*seen, *outputs)]

    whole = shapes(frame)
    try:
        part = shapes(crop)
    except (RuntimeError, IndexError):  # as where a ViT adds its positions
        return frame
    return crop if part[0] != whole[0] and part[1:] == whole[1:] else frame


def _cosine(steps: int) -> Callable[[int], float]:
    return lambda step: min(1, (step + 1) / WARM_UP) * (1 + cos(pi * step / steps)) / 2


def _is_finite(parameters: list[Tensor]) -> bool:
    """One image that overflows, in a detector's exp for one, must not spoil all that is learned."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return bool(torch.nn.utils.get_total_norm(gradients).isfinite())

"""Make a plan: scales for every layer, and the least time in FP16 that keeps the KL in budget."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import prod
from statistics import fmean

import onnx_ir as ir

from ensdiv.console import say, tracked
from ensdiv.errors import UserError
from ensdiv.formats.plan import LayerPlan, Plan
from ensdiv.graph.half import widen
from ensdiv.graph.layers import attribute
from ensdiv.options.recipe import Recipe
from ensdiv.quantize.budget import Choice, Left, cheapest_to_leave
from ensdiv.quantize.distance import Distance, kl
from ensdiv.quantize.observe import outputs_of
from ensdiv.quantize.rewrite import quantized
from ensdiv.quantize.rounding import LARGEST
from ensdiv.quantize.scales import choose_scales
from ensdiv.quantize.sensitivity import sensitivities
from ensdiv.quantize.sites import Layer, quantizable, skip_input
from ensdiv.quantize.views import Views

TRIED_ON, RANKED_ON, MEASURED_ON = 3, 8, 16
"""Photos in each condition, to try single layers, to rank them, and to measure a whole plan."""

SMALL_MODEL = 1e9
"""In MACs. A smaller model is cheap to run, so it sees twice the images and each layer is tried."""

MACS_IN_A_BYTE = 100
"""About how many INT8 MACs an Orin or an H100 does in the time that it moves one byte."""


def plain_plan(
    model: ir.Model, blank: Plan, largest: dict[str, float], macs: dict[str, int]
) -> Plan:
    """Ordinary min-max: every layer quantized, to the largest value on the clean photos."""
    steps = {name: max(peak, 1e-5) / LARGEST[blank.precision] for name, peak in largest.items()}
    return _with_steps(quantizable(model.graph, blank.precision), blank, steps, macs)


def robust_plan(
    model: ir.Model,
    blank: Plan,
    views: Views,
    recipe: Recipe,
    macs: dict[str, int],
    distance: Distance = kl,
) -> Plan:
    """Calibrate on clean and corrupted photos, and leave the most sensitive layers in FP16.

    The recipe's budgets, and the plan's `kl` and sensitivities, are in units of `distance`.
    """
    layers, unit = quantizable(model.graph, blank.precision), "KL" if distance is kl else "distance"
    is_small = sum(macs.values()) < SMALL_MODEL
    effort = 2 if is_small else 1
    batches = views.shown(views.enough_for_each_photo * effort, "Observing")
    scales = choose_scales(model, blank.precision, batches, views.device, distance)
    plan = replace(blank, smoothing=scales.smoothing, input_means=scales.input_means)
    plan = _with_steps(layers, replace(plan, balanced=plan.precision == "int8"), scales.steps, macs)
    batches = views.shown(RANKED_ON * effort, "Ranking the layers")
    costs = sensitivities(model, plan, batches, views.device, distance)
    if is_small:
        alone = _each_alone(layers, plan, _KlMeter(model, views, TRIED_ON, distance))
        costs |= {name: max(costs[name], measured) for name, measured in alone}
    entries = {name: replace(e, sensitivity=costs[name]) for name, e in plan.layers.items()}
    plan, gains = replace(plan, layers=entries), _gains(layers, macs)

    # Layers that read one tensor go together.
    together: dict[object, list[str]] = {name: [name] for name in costs if name not in entries}
    for layer in layers:
        together.setdefault(layer.input, []).append(layer.name)
    choices = [
        Choice(
            tuple(names), sum(costs[n] for n in names) / recipe.max_kl, sum(gains[n] for n in names)
        )
        for names in together.values()
    ]
    kl_of, trials = _KlMeter(model, views, MEASURED_ON * effort, distance), dict[Left, Plan]()

    def spent(left: Left) -> float:
        trial = _leave_in_fp16(layers, plan, left)
        trials[left] = trial = replace(trial, kl=kl_of(trial))
        mean, worst = fmean(trial.kl.values()), max(trial.kl, key=trial.kl.__getitem__)
        share = sum(e.mac_share or 0 for e in trial.layers.values() if e.precision != "fp16")
        spent = max(mean / recipe.max_kl, trial.kl[worst] / recipe.max_worst_kl)
        say(
            f"    With {share:.0%} of the MACs in {plan.precision}, the outputs differ from fp32's "
            f"by a {unit} of {mean:.2g}, and {trial.kl[worst]:.2g} at worst ({worst}). That is "
            f"{'within' if spent <= 1 else 'over'} the budget."
        )
        return spent

    left = cheapest_to_leave(choices, spent)
    if left is None:
        raise UserError(
            f"No layer can be {plan.precision} within a {unit} of {recipe.max_kl} on average and "
            f"{recipe.max_worst_kl} at worst. Raise --max-kl and --max-worst-kl, or use fp16."
        )
    return trials[left]


def _with_steps(
    layers: list[Layer], plan: Plan, steps: dict[str, float], macs: dict[str, int]
) -> Plan:
    entries = {}
    for layer in layers:
        skip = skip_input(layer)
        entries[layer.name] = LayerPlan(
            plan.precision,
            scale=steps[str(layer.input.name)],
            skip_scale=steps[str(skip.name)] if skip is not None else None,
            mac_share=macs[layer.name] / sum(macs.values()),
        )
    return _leave_in_fp16(layers, replace(plan, layers=entries), ())


def _leave_in_fp16(layers: list[Layer], plan: Plan, names: Collection[str]) -> Plan:
    """Set the named layers to FP16.

    A residual stays quantized only if its readers are, or its writer where it has no readers.
    """
    entries = {}
    for layer in layers:
        entry, skip = plan.layers[layer.name], skip_input(layer)
        readers = [other for other in layers if other.input is skip]
        tied = readers or [other for other in layers if other.output is skip]
        if not tied or layer.skip_name in names or any(other.name in names for other in tied):
            entry = replace(entry, skip_scale=None)
        entries[layer.name] = replace(entry, precision="fp16") if layer.name in names else entry
    return replace(plan, layers=entries)


def _each_alone(layers: list[Layer], plan: Plan, kl_of: "_KlMeter") -> Iterator[tuple[str, float]]:
    """Measure each layer's KL. Gradients miss some errors, as when rounding wakes a dead ReLU."""

    def kl_with(names: Collection[str]) -> float:
        entries = {name: replace(plan.layers[name], skip_scale=None) for name in names}
        return fmean(kl_of(replace(plan, layers=entries)).values())

    of_fp16 = kl_with(())
    for layer in tracked(layers, len(layers), "Trying each layer", "layers"):
        yield layer.name, kl_with([layer.name]) - of_fp16


def _gains(layers: list[Layer], macs: dict[str, int]) -> dict[str, float]:
    """The time that quantizing each layer and each residual saves, counted in INT8 MACs.

    In FP16 a layer's input is one byte more to write and to read. Its output is two more, and as
    much again to bring back to INT8. So a depthwise layer, with few MACs, is worth quantizing.
    """
    gains = {}
    for layer in layers:
        positions = macs[layer.name] / prod(layer.shape)
        inputs = positions * layer.inputs * prod(attribute(layer.node, "strides", ()))
        outputs = positions * layer.shape[layer.output_axis]
        gains[layer.name] = macs[layer.name] + MACS_IN_A_BYTE * (2 * inputs + 4 * outputs)
        gains[layer.skip_name] = MACS_IN_A_BYTE * 4 * outputs
    return gains


class _KlMeter:
    """The distance of a plan's outputs from FP32's, end to end, in each condition."""

    def __init__(self, model: ir.Model, views: Views, size: int, distance: Distance) -> None:
        self._model, self._device, self._distance = model, views.device, distance
        sample = views.sample(size, start=len(views.photos) // 2)
        self._conditions, self._batches = zip(*sample, strict=True)
        self._reference = list(outputs_of(model, self._batches, self._device))

    def __call__(self, plan: Plan) -> dict[str, float]:
        model = quantized(self._model, plan)
        widen(model)
        found: dict[str, list[float]] = defaultdict(list)
        batches = tracked(self._batches, len(self._batches), "Trying a plan", "batches")
        outputs = outputs_of(model, batches, self._device)
        for condition, p, q in zip(self._conditions, self._reference, outputs, strict=True):
            found[str(condition)] += self._distance(p, q).tolist()
        return {condition: fmean(values) for condition, values in found.items()}

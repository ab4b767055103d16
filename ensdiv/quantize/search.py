"""Make a plan: scales for every layer, and the least time in FP16 that keeps the KL in budget."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod, sqrt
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
from ensdiv.quantize.learning import learned
from ensdiv.quantize.observe import outputs_of
from ensdiv.quantize.rewrite import quantized
from ensdiv.quantize.rounding import LARGEST
from ensdiv.quantize.scales import Scales, choose_scales
from ensdiv.quantize.sensitivity import sensitivities
from ensdiv.quantize.sites import Layer, quantizable, side_input, with_side_scale
from ensdiv.quantize.views import Views
from ensdiv.quantize.weights import with_learned_rounding

TRIED_ON, RANKED_ON, MEASURED_ON = 1, 8, 16
"""Photos in each condition, to try single layers, to rank them, and to measure a whole plan."""

ENOUGH_PHOTOS, MOST_HELD_BACK = 32, 160
"""With enough photos, a quarter of them are held back, and the rest are learned from."""

LEEWAY = 4.0
"""How many times over the budget a plan may be when it starts to learn."""

NEGLIGIBLE = 0.5
"""The share of the budget under which a plan with every layer in INT8 need not learn."""

SMALL_MODEL = 1e9
"""In MACs. A smaller model is cheap to run, so it sees twice the images and each layer is tried."""

MACS_IN_A_BYTE = 100
"""About how many INT8 MACs an Orin or an H100 does in the time that it moves one byte."""


def plain_plan(
    model: ir.Model, blank: Plan, largest: dict[str, float], macs: dict[str, int]
) -> Plan:
    """Ordinary min-max: every layer quantized, to the largest value on the clean photos."""
    steps = {name: max(peak, 1e-5) / LARGEST[blank.precision] for name, peak in largest.items()}
    return _with_scales(quantizable(model.graph, blank.precision), blank, Scales(steps), macs)


def robust_plan(
    model: ir.Model,
    blank: Plan,
    views: Views,
    recipe: Recipe,
    macs: dict[str, int],
    distance: Distance = kl,
) -> Plan:
    """Calibrate, learn, and leave in FP16 the layers that are still over the budget.

    The recipe's budgets, and the plan's `kl` and sensitivities, are in units of `distance`.
    """
    has_enough = len(views.photos) >= ENOUGH_PHOTOS or bool(recipe.steps)
    held_back = min(len(views.photos) // 4, MOST_HELD_BACK) if has_enough else 0
    seen, unseen = views.split(held_back)
    if held_back:
        say(f"    {held_back:,} of the photos are held back, and the budget is kept on those.")
    else:
        say(
            "    The budget is kept on the calibration photos themselves, and may not hold on "
            f"others. From {ENOUGH_PHOTOS} photos on, some are held back and INT8 is learned."
        )
    is_small = sum(macs.values()) < SMALL_MODEL
    effort = 2 if is_small else 1
    plan = _calibrated(model, replace(blank, held_back=held_back), seen, macs, effort, distance)
    rank = partial(_costs, model, views=seen, is_small=is_small, distance=distance)
    costs = rank(plan)
    entries = {name: replace(e, sensitivity=costs[name]) for name, e in plan.layers.items()}
    plan = replace(plan, layers=entries)
    meter = _KlMeter(model, unseen if held_back else views, MEASURED_ON * effort, distance)
    search = _Search(quantizable(model.graph, plan.precision), costs, macs, recipe, meter)
    if not has_enough or recipe.steps == 0 or plan.precision != "int8":
        return search.within(plan)

    start = search.within(plan, LEEWAY)
    if search.spent(start) < NEGLIGIBLE and _share(start) == _share(plan) and not recipe.steps:
        say("    That leaves little to learn.")
        return start
    batches = seen.shown(RANKED_ON * effort, "Learning the weights' rounding")
    rounded = with_learned_rounding(model, start, batches, views.device)
    teach = partial(
        learned, model, views=seen, recipe=recipe, macs=sum(macs.values()), distance=distance
    )
    return _learned_within_budget(search, start, rounded, teach, rank)


def _learned_within_budget(
    search: "_Search",
    start: Plan,
    rounded: Plan,
    teach: Callable[..., Plan],
    rank: Callable[[Plan], dict[str, float]],
) -> Plan:
    """Learn, and return to FP16 what is still over the budget.

    Learned biases make up for the rounding of all layers, and do harm once one has left. So layers
    leave a plan that has only the learned scales, and the biases are then learned anew.
    """
    taught = search.measured(teach(rounded))
    if search.spent(taught) >= search.spent(start):
        say("    The learned scales and biases gained nothing, so they are undone.")
        return search.within(min(start, search.measured(rounded), key=search.spent))
    if search.spent(taught) <= 1:
        return taught
    unbiased = search.measured(replace(taught, learned=rounded.learned))
    search = replace(search, costs=rank(unbiased))
    # The layers that leave are those where the biases gain most, so less is expected of them.
    gain = sqrt(max(search.spent(unbiased) / search.spent(taught), 1))
    fewer = search.within(unbiased, leeway=gain)
    if search.spent(fewer) > 1:
        taught = search.measured(teach(fewer, again=True))
        if search.spent(taught) <= 1:
            return taught
    return search.within(fewer)


def _calibrated(
    model: ir.Model,
    blank: Plan,
    views: Views,
    macs: dict[str, int],
    effort: int,
    distance: Distance,
) -> Plan:
    """A plan that quantizes all it can."""
    batches = views.shown(views.enough_for_each_photo * effort, "Observing")
    refine = bool(blank.held_back)
    scales = choose_scales(model, blank.precision, batches, views.device, distance, refine)
    plan = replace(blank, smoothing=scales.smoothing, input_means=scales.input_means)
    layers = quantizable(model.graph, blank.precision)
    return _with_scales(layers, replace(plan, balanced=plan.precision == "int8"), scales, macs)


def _costs(
    model: ir.Model, plan: Plan, views: Views, is_small: bool, distance: Distance
) -> dict[str, float]:
    """The predicted cost of each layer and each side input."""
    batches = views.shown(RANKED_ON * (2 if is_small else 1), "Ranking the layers")
    costs = sensitivities(model, plan, batches, views.device, distance)
    if is_small:
        layers = quantizable(model.graph, plan.precision)
        alone = _each_alone(layers, plan, _KlMeter(model, views, TRIED_ON, distance))
        costs |= {name: max(costs[name], measured) for name, measured in alone}
    return costs


@dataclass
class _Search:
    """Tries plans on the whole graph, each only once."""

    layers: list[Layer]
    costs: dict[str, float]
    macs: dict[str, int]
    recipe: Recipe
    meter: "_KlMeter"
    tried: list[Plan] = field(default_factory=list)

    def within(self, plan: Plan, leeway: float = 1.0) -> Plan:
        """The plan with the fewest further layers in FP16 that keeps `leeway` times the budget."""

        def trial(left: Left) -> Plan:
            return self.measured(_leave_in_fp16(self.layers, plan, left))

        choices, recipe = self._choices(plan), self.recipe
        # A plan that has been measured tells how far off the predictions are.
        error = self.spent(plan) / max(sum(c.risk for c in choices), 1e-12) if plan.kl else 1.0
        choices = [replace(choice, risk=choice.risk * error / leeway) for choice in choices]
        left = cheapest_to_leave(choices, lambda left: self.spent(trial(left)) / leeway)
        if left is None:
            raise UserError(
                f"No layer can be {plan.precision} within a {self.meter.unit} of {recipe.max_kl} "
                f"on average and {recipe.max_worst_kl} at worst. Raise --max-kl and "
                "--max-worst-kl, or use fp16."
            )
        return trial(left)

    def measured(self, plan: Plan) -> Plan:
        for earlier in self.tried:
            if (earlier.layers, earlier.learned) == (plan.layers, plan.learned):
                return earlier
        plan = replace(plan, kl=self.meter(plan))
        self.tried.append(plan)
        worst = max(plan.kl, key=plan.kl.__getitem__)
        say(
            f"    With {_share(plan):.0%} of the MACs in {plan.precision}"
            f"{_what_is_learned(plan)}, the outputs differ from fp32's by a "
            f"{self.meter.unit} of {fmean(plan.kl.values()):.2g}, and {plan.kl[worst]:.2g} at "
            f"worst ({worst}). That is {'within' if self.spent(plan) <= 1 else 'over'} the budget."
        )
        return plan

    def spent(self, plan: Plan) -> float:
        """The share of the budget that a measured plan takes."""
        focus = (plan.kl[str(c)] for c in self.recipe.focused(self.meter.conditions))
        usual = max([fmean(plan.kl.values()), *focus])
        return max(usual / self.recipe.max_kl, max(plan.kl.values()) / self.recipe.max_worst_kl)

    def _choices(self, plan: Plan) -> list[Choice]:
        """What the plan quantizes. Layers that read one tensor go together."""
        entries = {la: plan.layers[la.name] for la in self.layers}
        chosen = [layer for layer, entry in entries.items() if entry.precision != "fp16"]
        together: dict[object, list[str]] = {
            layer: [layer.side_name] for layer in chosen if entries[layer].side_scale
        }
        for layer in chosen:
            together.setdefault(layer.input, []).append(layer.name)
        gains = _gains(self.layers, self.macs)
        return [
            Choice(
                tuple(names),
                sum(self.costs[name] for name in names) / self.recipe.max_kl,
                sum(gains[name] for name in names),
            )
            for names in together.values()
        ]


def _what_is_learned(plan: Plan) -> str:
    if any(entry.bias for entry in plan.learned.values()):
        return " and after learning"
    return " and without the learned biases" if plan.learned else ""


def _share(plan: Plan) -> float:
    return sum(entry.mac_share or 0 for entry in plan.layers.values() if entry.precision != "fp16")


def _with_scales(layers: list[Layer], plan: Plan, scales: Scales, macs: dict[str, int]) -> Plan:
    entries = {}
    for layer in layers:
        name, side = str(layer.input.name), side_input(layer)
        share = macs[layer.name] / sum(macs.values())
        entry = LayerPlan(plan.precision, scales.steps[name], mac_share=share)
        entry = replace(entry, offset=scales.offsets.get(name, 0))
        if side is not None:
            entry = with_side_scale(entry, layer, scales.steps[str(side.name)])
            entry = replace(entry, skip_offset=scales.offsets.get(str(side.name), 0))
        entries[layer.name] = entry
    return _leave_in_fp16(layers, replace(plan, layers=entries), ())


def _leave_in_fp16(layers: list[Layer], plan: Plan, names: Collection[str]) -> Plan:
    """Set the named layers to FP16.

    A side input stays quantized only if its readers are, or its writer where it has no readers.
    """
    entries = {}
    for layer in layers:
        entry, side = plan.layers[layer.name], side_input(layer)
        readers = [other for other in layers if other.input is side]
        tied = readers or [other for other in layers if other.output is side]
        if not tied or layer.side_name in names or any(other.name in names for other in tied):
            entry = with_side_scale(entry, layer, None)
        entries[layer.name] = replace(entry, precision="fp16") if layer.name in names else entry
    return replace(plan, layers=entries)


def _each_alone(layers: list[Layer], plan: Plan, kl_of: "_KlMeter") -> Iterator[tuple[str, float]]:
    """Measure each layer's KL. Gradients miss some errors, as when rounding wakes a dead ReLU."""

    def kl_with(chosen: Collection[Layer]) -> float:
        entries = {la.name: with_side_scale(plan.layers[la.name], la, None) for la in chosen}
        return fmean(kl_of(replace(plan, layers=entries)).values())

    of_fp16 = kl_with(())
    for layer in tracked(layers, len(layers), "Trying each layer", "layers"):
        yield layer.name, kl_with([layer]) - of_fp16


def _gains(layers: list[Layer], macs: dict[str, int]) -> dict[str, float]:
    """The time that quantizing each layer and each side input saves, counted in INT8 MACs.

    In FP16 a layer's input is one byte more to write and to read. Its output is two more, and as
    much again to bring back to INT8. So a depthwise layer, with few MACs, is worth quantizing.
    """
    gains = {}
    for layer in layers:
        positions = macs[layer.name] / prod(layer.shape)
        inputs = positions * layer.inputs * prod(attribute(layer.node, "strides", ()))
        outputs = positions * layer.outputs
        gains[layer.name] = macs[layer.name] + MACS_IN_A_BYTE * (2 * inputs + 4 * outputs)
        gains[layer.side_name] = MACS_IN_A_BYTE * 4 * outputs
    return gains


class _KlMeter:
    """The distance of a plan's outputs from FP32's, end to end, in each condition."""

    def __init__(self, model: ir.Model, views: Views, size: int, distance: Distance) -> None:
        self._model, self._device, self._distance = model, views.device, distance
        self.conditions, self.unit = views.conditions, "KL" if distance is kl else "distance"
        sample = views.sample(size, start=len(views.photos) // 2)
        self._labels, self._batches = zip(*sample, strict=True)
        self._reference = list(outputs_of(model, self._batches, self._device))

    def __call__(self, plan: Plan) -> dict[str, float]:
        model = quantized(self._model, plan)
        widen(model)
        found: dict[str, list[float]] = defaultdict(list)
        batches = tracked(self._batches, len(self._batches), "Trying a plan", "batches")
        outputs = outputs_of(model, batches, self._device)
        for condition, p, q in zip(self._labels, self._reference, outputs, strict=True):
            found[str(condition)] += self._distance(p, q).tolist()
        return {condition: fmean(values) for condition, values in found.items()}

"""Export one member. Each step is done once, and only if some graph needs it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ensdiv.conditions import pixel_version
from ensdiv.console import say
from ensdiv.data.decode import read_photo
from ensdiv.device.torch_flags import exact_fp32
from ensdiv.errors import UserError
from ensdiv.export.calibration import Calibration
from ensdiv.export.check import check, halved
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import (
    Exported,
    Graph,
    Source,
    artefact_digest,
    is_quantized,
    number_format,
)
from ensdiv.formats.plan import Plan
from ensdiv.graph import files, layers, lint, probe
from ensdiv.graph.folding import fold_weights
from ensdiv.graph.half import FP16, FP16_MAX, to_half
from ensdiv.graph.macs import count_macs
from ensdiv.graph.operators import Unsupported
from ensdiv.graph.simplify import cast_first, drop_restriding
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.members.trace import trace
from ensdiv.options.recipe import Recipe
from ensdiv.quantize.observe import largest_values
from ensdiv.quantize.rewrite import quantized
from ensdiv.quantize.search import plain_plan, robust_plan
from ensdiv.quantize.sites import quantizable, why_few
from ensdiv.storage import digest, read_json, write_json
from ensdiv.tasks import task_for
from ensdiv.tasks.parts import Member

EXPORTER = 1
"""Raise it when the same inputs should give another graph, so that old graphs are redone."""

REVISION = 1
"""Raise this instead when old graphs are still right. They are kept, and their runs with them."""

LOW_SHARE = 0.7
"""Of the MACs. Below it, a quantized graph comes with a warning."""

FP16_HEADROOM = 2.0
"""A margin on the largest value seen, since other images can reach further."""


@dataclass
class MemberExport:
    source: Source
    weights: str
    card: Card
    folder: Path
    calibration: Calibration
    before: Exported | None
    """What the folder already holds for the same weights."""
    own: OwnOnnx | None
    """The user's quantized graph."""
    scales: str = "fp16"

    @property
    def frame(self) -> Frame:
        return self.calibration.frame

    def describe(self) -> Exported:
        """The member, with the graphs that it had before."""
        family = self.source.family or layers.family(self._model.graph)
        graphs = self.before.graphs if self.before else {}
        return Exported(self.source, family, self.weights, graphs, self.card)

    def graph(self, precision: str) -> Graph | None:
        """Write and check a graph, or return None if the one in the folder is up to date."""
        if self.own and precision == self.own.precision:
            return self._adopt(self.own)
        plan = self._plan(precision) if is_quantized(precision) else None
        made_from = self._made_from(precision, plan)
        if precision != "fp32":
            clean_only, made_from = made_from, digest(made_from, self.calibration.ranges_digest)
            # Earlier releases looked at clean images only. Such a graph stays if that was enough.
            kept = self.before.graphs.get(precision) if self.before else None
            if (
                kept
                and self._is_current(precision, clean_only)
                and {*self._too_large} <= {*kept.too_large}
            ):
                return None
        if self._is_current(precision, made_from):
            return None
        model, too_large = self._model, () if precision == "fp32" else self._too_large
        if plan:
            too_large = tuple(dict.fromkeys(plan.too_large + too_large))
            model = quantized(model, replace(plan, too_large=too_large), self.scales)
            if plan.precision not in layers.mac_shares(model.graph, self._macs):
                raise UserError(f"The plan leaves no layer of {self.source.member} in {precision}.")
        elif precision == "fp16":
            model = model.clone()
            to_half(model, too_large)
        graph = replace(self._save(model, precision, made_from, self._macs), too_large=too_large)
        if plan:
            _warn_of_low_share(graph, plan.precision, why_few(self._model.graph, plan, self._macs))
        return graph

    def _adopt(self, own: OwnOnnx) -> Graph | None:
        if self.scales == "fp32" and own.has_fp16_scales:
            say("  Warning: --scales leaves your graph's FP16 scales as they are.")
        parts = EXPORTER, self.weights, own.digest()
        made_from = digest(*parts, self.calibration.ranges_digest)
        # Revision 0 had no FP16, so it took nothing from the photos.
        if any(self._is_current(own.precision, m) for m in (made_from, digest(*parts))):
            return None
        model = own.graph(self.frame)
        macs, too_large, why_not = count_macs(model), tuple[str, ...](), None
        has_fp16 = any(value.dtype == FP16 for node in model.graph for value in node.outputs)
        if not has_fp16:  # Where it has, its author chose every type.
            try:
                card, calibration = self.card, self.calibration
                batches = chain(calibration.clean(card), calibration.corrupted(card))
                near_overflow = _near_overflow(self._peaks(model, batches))
                probed = self._probe, self._expected, card.unordered
                if half := halved(model, own.precision, near_overflow, *probed):
                    model, too_large = half, near_overflow
                else:
                    why_not = "FP16 changes its logits by more than rounding"
            except Unsupported as error:
                why_not = f"ensdiv cannot run {error.what} to check FP16"
        graph = self._save(model, own.precision, made_from, macs)
        _warn_of_low_share(graph, own.precision, "Its other layers have no Q/DQ in your file.")
        problem = (
            f"the layers that are not quantized stay FP32, as {why_not}, so its latency may be "
            "above what you ship. Give a graph that has them in FP16."
        )
        problems = (*graph.problems, problem) if why_not else graph.problems
        return replace(graph, too_large=too_large, problems=problems)

    def _save(self, model: ir.Model, precision: str, made_from: str, macs: dict[str, int]) -> Graph:
        path = self._path(precision)
        files.save(model, path)
        shares, problems = layers.mac_shares(model.graph, macs), lint.problems(model.graph)
        if precision != "fp32":  # The others are made from that one.
            files.drop_weights(model)
        error = check(path, precision, self._probe, self._expected, self.card.unordered)
        sha256 = str(artefact_digest(path))
        return Graph(
            path.name, sha256, made_from, error, shares, macs, tuple(problems), revision=REVISION
        )

    def _made_from(self, precision: str, plan: Plan | None = None) -> str:
        photos = self.calibration.digest if precision == "fp16" else None
        # The default adds nothing, so that graphs from before the choice existed stay current.
        scales = [self.scales] if plan and self.scales != "fp16" else []
        decisions = plan.decisions() if plan else None
        return digest(EXPORTER, self.weights, precision, photos, decisions, *scales)

    def _is_current(self, precision: str, made_from: str) -> bool:
        graph, path = self.before and self.before.graphs.get(precision), self._path(precision)
        if not graph or graph.made_from != made_from or not probe.probe_file(path).exists():
            return False
        if graph.sha256 != artefact_digest(path):
            return False
        if graph.revision or not (self.source.is_onnx or self.own):
            return True
        # Revision 0 could rearrange a user's pixels before their Cast. No engine builds from that.
        readers = ir.load(path).graph.inputs[0].consumers()
        return all(node.op_type in ("Cast", "Shape") for node in readers)

    def _path(self, precision: str) -> Path:
        return self.folder / f"{file_stem(self.source.member)}.{precision}.onnx"

    def _plan(self, precision: str) -> Plan:
        """The user's plan, else the saved one with any edits, else a new one."""
        calibration, path = self.calibration, self._path(precision).with_suffix(".plan.json")
        given = [
            p for p in calibration.plans if (p.weights, p.precision) == (self.weights, precision)
        ]
        asked = self.source.recipe or calibration.recipe.name
        name = "plain" if precision.endswith("-plain") else asked
        recipe = Recipe("plain") if name == "plain" else replace(calibration.recipe, name=name)
        conditions = calibration.conditions(recipe)
        own = [calibration.functions[c.corruption].source for c in conditions if c.is_own]
        inputs = EXPORTER, pixel_version(conditions), self.weights, calibration.digest
        made_from = digest(*inputs, asdict(recipe), *own)
        unlearned = digest(*inputs, recipe.before_learning(), *own)
        saved = read_json(path, Plan) if path.exists() else None
        if saved and not given and saved.made_from in (made_from, unlearned):
            if saved.made_from == unlearned and name == "robust":
                say(
                    f"  {path.name} is kept from an earlier ensdiv, which learned nothing and "
                    "searched fewer conditions. To calibrate anew, delete it and repeat the export."
                )
            return saved
        plan = given[0] if given else self._calibrate(number_format(precision), recipe, made_from)
        if plan.preprocessing != str(self.frame):
            say(
                f"  Warning: the --plan was calibrated with {plan.preprocessing}, and this export "
                f"has {self.frame}."
            )
        if saved and saved != plan:
            _set_aside(path)
        write_json(path, plan)
        return plan

    def _calibrate(self, precision: Any, recipe: Recipe, made_from: str) -> Plan:
        photos, device = self.calibration.photos, self.calibration.device
        where = "CPU" if device == "cpu" else "GPU"
        sizes = self.calibration.sizes
        blank = Plan(self.weights, precision, made_from, {}, {}, self._too_large, photos=sizes)
        blank = replace(blank, preprocessing=str(self.frame))
        if not quantizable(self._model.graph, precision):
            raise UserError(
                f"{self.source.member} has no layer that gains from {precision}. "
                f"{why_few(self._model.graph, blank, self._macs)} Use fp16."
            )
        say(f"  {precision}: {recipe.name} recipe, {len(photos):,} photos, on the {where}")
        if recipe.name == "plain":
            return plain_plan(self._model, blank, self._largest, self._macs)
        views = self.calibration.views(self.calibration.conditions(recipe), self.card)
        distance = task_for(self.source).members.distance(self.card)
        with exact_fp32():
            return robust_plan(self._model, blank, views, recipe, self._macs, distance)

    @cached_property
    def _model(self) -> ir.Model:
        if self._is_current("fp32", self._made_from("fp32")):
            model = ir.load(self._path("fp32"))  # perhaps of an earlier revision
        else:
            member, name, frame = self._load(), self.source.member, self.frame
            self._expected = self._run(member)
            if isinstance(member, OwnOnnx):
                model = member.graph(frame)
            else:
                assert isinstance(member, torch.nn.Module)
                model = trace(member, name, frame)
        cast_first(model)
        drop_restriding(model)
        fold_weights(model)
        return model

    @cached_property
    def _macs(self) -> dict[str, int]:
        return count_macs(self._model)

    @cached_property
    def _probe(self) -> np.ndarray:
        first, decoding = self.calibration.photos[: probe.COUNT], self.calibration.decoding
        photos = [read_photo(photo.file, self.frame, decoding) for photo in first]
        distinct = {photo.tobytes(): photo for photo in photos}.values()
        return np.stack([*distinct, *probe.synthetic_images(size=self.frame.size)][: probe.COUNT])

    @cached_property
    def _expected(self) -> np.ndarray:
        return self._run(self._load())

    def _load(self) -> Member:
        member = task_for(self.source).members.load(self.source)
        member.fit_to(self.frame)
        return member

    def _run(self, member: Callable[[torch.Tensor], torch.Tensor]) -> np.ndarray:
        with exact_fp32():
            logits = member(torch.from_numpy(self._probe)).numpy()
        if not np.isfinite(logits).all() or not np.ptp(logits, axis=0).any():
            raise UserError(
                f"{self.source.member} gives logits that are not finite, or the same for every "
                "image. Check that its weights are trained ones."
            )
        return logits

    @cached_property
    def _largest(self) -> dict[str, float]:
        """The largest magnitude of each tensor, on clean images."""
        return self._peaks(self._model, self.calibration.clean(self.card))

    def _peaks(self, model: ir.Model, batches: Iterable[torch.Tensor]) -> dict[str, float]:
        with exact_fp32():
            return largest_values(model, batches, self.calibration.device)

    @cached_property
    def _too_large(self) -> tuple[str, ...]:
        corrupted = self._peaks(self._model, self.calibration.corrupted(self.card))
        return _near_overflow({n: max(x, corrupted.get(n, 0)) for n, x in self._largest.items()})


def _warn_of_low_share(graph: Graph, precision: str, reason: str) -> None:
    share = graph.mac_shares.get(precision, 0)
    if share < LOW_SHARE:
        say(
            f"  Warning: only {share:.0%} of the MACs of {graph.file} are {precision}, so it may "
            f"be little faster than fp16. {reason}"
        )


def _near_overflow(largest: dict[str, float]) -> tuple[str, ...]:
    names = tuple(name for name, peak in largest.items() if peak * FP16_HEADROOM > FP16_MAX)
    if names:
        more = ", ..." if len(names) > 3 else ""
        say(
            f"  {len(names)} tensors would overflow FP16, or come within a factor of 2, "
            f"so their operations stay FP32: {', '.join(names[:3])}{more}"
        )
    return names


def _set_aside(plan: Path) -> None:
    """Rename a plan to an unused name. It may hold the user's edits, so it is never deleted."""
    names = (plan.with_suffix(f".old{n if n > 1 else ''}.json") for n in count(1))
    kept = plan.replace(next(name for name in names if not name.exists()))
    say(f"  The plan that was there is kept as {kept.name}. --plan applies it again.")


def file_stem(member: str) -> str:
    return re.sub(r"[^\w.-]+", "--", member)

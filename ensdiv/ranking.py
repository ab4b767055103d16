"""Rank the layers of a member that lost, on images that it lost. PyTorch loads only for that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.losses import Loss
from ensdiv.analysis.run_frames import NotAtHand, RunFrames
from ensdiv.analysis.variant import StoredVariant
from ensdiv.conditions import Condition
from ensdiv.console import say
from ensdiv.data.fitting import extents, paint_bars
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Graph, Manifest, verified
from ensdiv.options.corruptions import Given
from ensdiv.records.harm import Harm, LayerHarm
from ensdiv.records.info import FP32
from ensdiv.records.portable import with_paths_at_hand
from ensdiv.tasks import task_of

MOST_LAYERS, LEAST_SHARE = 5, 0.02

FEWEST_IMAGES, MOST_IMAGES, MACS_ON_A_CPU = 2, 4, 1.6e10
"""Between those, as many images as have this many MACs."""


@dataclass(frozen=True)
class Ranker:
    """What `compare` takes as `rank_layers`."""

    corruptions: Mapping[str, Given] | None = None
    fit: Given | None = None
    """Both are the user's own. Code that only a run names is never imported."""

    def __call__(self, comparison: Comparison, loss: Loss) -> Harm:
        try:
            return self._ranked(comparison, loss)
        # The verdict stands without it. PyTorch raises RuntimeError, as when memory runs out.
        except (NotAtHand, UserError, OSError, ImportError, RuntimeError) as error:
            return Harm(loss.variant, loss.member, why_not=str(error).rstrip("."))

    def _ranked(self, comparison: Comparison, loss: Loss) -> Harm:
        source = source_at_hand(comparison, loss.variant)
        if not (find_spec("torch") and find_spec("onnx_ir")):
            raise NotAtHand("that takes PyTorch and ONNX, which are not installed")
        folder, manifest, graph = _graph_of(source, loss.member)
        card, macs = manifest.members[loss.member].card, sum(graph.macs.values())
        if card is None:
            raise NotAtHand("an earlier ensdiv exported it")
        count = int(np.clip(MACS_ON_A_CPU // macs, FEWEST_IMAGES, MOST_IMAGES))
        condition, rows, frames = self._frames(comparison, loss, count)
        truth, pad = source.run.images.truth, card.bars(source.run.info.frame)
        if truth and pad is not None:
            paint_bars(frames, extents(truth.sizes[rows], source.run.info.frame), pad)
        say(f"Ranking the layers of {graph.file}, on {len(rows)} images in {condition}.")

        import onnx_ir as ir
        import torch

        from ensdiv.device.torch_flags import exact_fp32
        from ensdiv.quantize.harm import GatedGraph

        exact = manifest.graph(loss.member, FP32)
        model, reference = (ir.load(verified(folder, g)) for g in (graph, exact))
        batches = torch.from_numpy(frames).split(manifest.frame.at_most(2))
        distance = task_of(manifest).members.distance(card)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with exact_fp32():
            gated = GatedGraph(model, reference, batches, distance, device)
            if not 0 < gated.distance < np.inf:
                raise NotAtHand(f"its distance from {FP32} on those images is {gated.distance:g}")
            shares = gated.shares()
            worst = sorted(shares, key=shares.__getitem__, reverse=True)[:MOST_LAYERS]
            names = [name for name in worst if shares[name] >= LEAST_SHARE]
            if not names:
                raise NotAtHand(f"none does {LEAST_SHARE:.0%} of the harm by its rounding")
            left = gated.distance_without(names) / gated.distance
        layers = tuple(LayerHarm(n, shares[n], graph.macs.get(n, 0) / macs) for n in names)
        return Harm(loss.variant, loss.member, str(condition), len(rows), layers, left)

    def _frames(
        self, comparison: Comparison, loss: Loss, count: int
    ) -> tuple[Condition, np.ndarray, np.ndarray]:
        """The worst condition whose frames are at hand, rows of the run, and those frames."""
        source, reasons = source_at_hand(comparison, loss.variant), []
        frames = RunFrames(source.run, corruptions=self.corruptions, fit=self.fit)
        for condition in loss.conditions:
            records = source.run.records(source.stored_as, condition)
            if records is None:
                reasons.append(f"another run than {source.run.folder} has {condition}")
                continue
            damage = (
                d.by_condition[condition]
                for d in comparison.damage
                if d.case.variant == loss.variant and loss.member in d.case.members
            )
            lost = [mistake.image for found in damage for mistake in found.mistakes]
            is_lost = np.isin(source.places[records.image], lost)
            chosen = np.argsort(~is_lost, kind="stable")[:count]
            rows = records.image[chosen]
            try:
                return condition, rows, frames.of(condition, rows, records.checksum[chosen])
            except NotAtHand as reason:
                reasons.append(f"the images in {condition} are not at hand, as {reason}")
        raise NotAtHand(reasons[0])


def source_at_hand(comparison: Comparison, variant: str) -> StoredVariant:
    """The variant in its run, whose export and photos are looked for in the other runs too."""
    source = comparison.joined.variants[variant].sources[0]
    info = with_paths_at_hand(source.run.info, [run.info for run in comparison.joined.runs])
    return replace(source, run=replace(source.run, info=info))


def _graph_of(source: StoredVariant, member: str) -> tuple[Path, Manifest, Graph]:
    """The export, and the graph in it that was swept."""
    folder, swept = Path(source.run.info.export or ""), source.executions[member].graph
    if source.run.info.export and (folder / "manifest.json").is_file():
        manifest = Manifest.open(folder)
        graphs = manifest.members[member].graphs if member in manifest.members else {}
        for graph in graphs.values():
            if graph.sha256 == swept:
                return folder, manifest, graph
    raise NotAtHand("the export with the graph that was swept is not at hand")

"""The loop's stages for a shipment, which has many outputs and is scored batch by batch."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.data.feed import Shard
from ensdiv.errors import UserError
from ensdiv.graph.ensemble_probe import Tensors
from ensdiv.runners import ModelId
from ensdiv.runners.joined import Chain, inputs_after
from ensdiv.sweep.clock import Clock
from ensdiv.sweep.setup import Sweep
from ensdiv.sweep.shipped import ShippedSetup
from ensdiv.sweep.stages import CpuStages, GpuStages, Result, Stages
from ensdiv.sweep.work import Reading, Step


@dataclass
class _Shipped(Stages):
    """The whole shipment runs as its first member. A thread scores a batch while the next runs."""

    setup: ShippedSetup
    chain: Chain

    def __post_init__(self) -> None:
        super().__post_init__()  # Without runners, it makes no room for members' outputs.
        self._members = self.sweep.models(self.sweep.run.info.variants)
        self.runners, self.widths = {self._members[0]: self._run}, {self._members[0][0]: 0}
        self._ship, self._thread = self.sweep.task.ship, ThreadPoolExecutor(1, "score")
        if self._ship.bars is not None:
            self._pads = dict.fromkeys(self._pads, self._ship.bars)

    def begin(self, shard: Shard[Reading], step: Step) -> None:
        super().begin(shard, step)
        self._read_out, self._tables = [], list[Future[np.ndarray]]()
        self._kept: list[Tensors] = []

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _output(self, logits: Mapping[ModelId, Any], model: ModelId, rows: slice) -> slice:
        return rows

    def _run(self, frames: Any, rows: slice) -> None:
        outputs = self.chain(frames)
        if rows.start < self.sweep.run.kept(self._step.shard):
            self._kept.append(outputs[-1])
        if self._tables:  # So the outputs of only two batches are in memory.
            self._tables[-1].result()
        images = slice(self._span.start + rows.start, self._span.start + rows.stop)
        self._tables.append(self._thread.submit(self._score, outputs, images, self._step))

    def _score(self, outputs: Sequence[Tensors], images: slice, step: Step) -> np.ndarray:
        run, stages = self.sweep.run, self.setup.stages
        for row, (file, stage) in enumerate(self.setup.shipment.stages.items()):
            own = outputs[row]
            faults = [
                f"a `{name}` that is not finite" for name in own if not np.isfinite(own[name]).all()
            ] or [
                f"a `{name}` that does not follow from its members' outputs"
                for name in self._ship.unscored_faults(
                    stage, inputs_after(None, outputs[:row]), own
                )
            ]
            if faults:
                raise UserError(
                    f"With {self.setup.backend}, {file} gives {faults[0]}. That is in "
                    f"{step.condition}, in the batch that starts with "
                    f"{run.images.ids[images.start]}. Do not deploy it: try a wider precision, or "
                    "another release of the runtime."
                )
        return self._ship.score(stages, outputs, run.info, run.images.targets[images])

    def _result(self, logits: Mapping[ModelId, np.ndarray]) -> Result:
        table = np.concatenate([part.result() for part in self._tables], axis=2)
        stage, kept = self.setup.stages[-1], self.sweep.run.kept(self._step.shard)
        logits = {
            model: np.concatenate([self._ship.of_member(stage, o, row) for o in self._kept])[:kept]
            for row, model in enumerate(self._members if kept else ())
        }
        return replace(super()._result(logits), tables=dict.fromkeys(self._step.variants, table))


class _OnCpu(_Shipped, CpuStages):
    pass


class _OnGpu(_Shipped, GpuStages):
    pass


def shipped_stages(
    sweep: Sweep, setup: ShippedSetup, chain: Chain, clock: Clock, generated: Collection[Condition]
) -> Stages:
    kind = _OnGpu if setup.backend.gpu else _OnCpu
    return kind(sweep, {}, {}, setup.batch, clock, generated, False, setup, chain)

"""A toy third task: a member reads a photo's brightness as one number, from 0 to 255."""

import sys
import zlib
from dataclasses import dataclass

import numpy as np

from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.photos import find_data
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.estimate import Estimate
from ensdiv.metrics.metric import POSITIVE, SHARE, Metric, by_name
from ensdiv.metrics.rule import Rule
from ensdiv.records.shipment import LOGITS, Tensor
from ensdiv.tasks import Task, parts


class Meter(OwnOnnx):
    def _take_the_head(self):
        self.classes = self.width = self._free_the_batch().shape[1]
        self.class_names = None


class Members(parts.Members):
    def load_graph(self, path, source):
        return Meter(path, source)

    def distance(self, card):
        return lambda reference, outputs: ((reference[0] - outputs[0]) / 255).square().sum(1)


class Labels(parts.Labels):
    def read(self, data, export, options):
        """A photo's folder is named for its brightness."""
        photos = find_data(data).photos
        return LabelledPhotos(photos, {photo.id: int(photo.class_name) for photo in photos})


@dataclass(frozen=True)
class Readings:
    value: np.ndarray

    @classmethod
    def from_table(cls, table):
        return cls(table[:, 0])

    @classmethod
    def from_columns(cls, table, subjects):
        return cls(table["value"].to_numpy().reshape(subjects, -1))

    def columns(self):
        return {"value": self.value.reshape(-1)}

    def broken(self):
        return ~np.isfinite(self.value)


class Scores(parts.Scores):
    def score(self, info, outputs, targets):
        members = np.stack(outputs)[..., 0]
        return np.stack([*members, *(members[list(g)].mean(0) for g in info.groups)])[:, None]

    def hashes(self, scores):
        return (zlib.crc32(row.tobytes()) for row in scores.value)


class Metrics(parts.Metrics):
    table = by_name(
        Metric("close", "the share of close readings", "share", SHARE, "higher"),
        Metric("levels_off", "the misreading", "number", POSITIVE, "lower"),
    )
    accuracy = hit_rate = "close"
    foreign_limits = ("flip_percent", "recall_points")

    def answers(self, roster, scores, images, among, threshold):
        return np.abs(scores.value - images.labels[among])

    def measure(self, roster, answers, clean, judged_only):
        rows = zip(roster.subjects, self.hits(answers), answers, strict=True)
        columns = ((s, zip(self.table, own, strict=True)) for s, *own in rows)
        return {(s, name): Estimate.mean(values) for s, own in columns for name, values in own}

    def hits(self, answers):
        return answers < 10

    def rules(self, limits, conditions, is_ensemble):
        yield from super().rules(limits, conditions, is_ensemble)
        yield Rule.of(self.table["levels_off"], MEAN_ALL, 5)


class Report(parts.Report):
    introduction = "An <dfn>ensemble</dfn> averages the readings of several light meters"
    legend = "A reading is close if it is within 10 levels."
    heat_map = ("close",)

    def __init__(self):
        self.levels = {"levels off": (MEAN_ALL, "levels_off", ".2f")}
        self.changes = {"close pt": (MEAN_ALL, "close", False)}
        self.quantities = {"close": parts.Quantity("Close, %", "close, pt", 100, 1, 6)}


class Ship(parts.Ship):
    figures, answer, scale = {"close": "Close"}, "reading", "levels"

    def outputs(self, stage):
        return {"mean": Tensor("float32", (1,)), LOGITS: Tensor("float32", (len(stage.members), 1))}

    def combine(self, nodes, rows, stage):
        nodes.add("mean", "Identity", nodes.reduced("ReduceMean", nodes.stacked(rows), 1))

    def miscombined(self, stage, inputs, outputs):
        if not np.allclose(outputs["mean"], outputs[LOGITS].mean(1)):
            yield "mean"

    def answers(self, stages, outputs, scores, targets, rounding):
        given, recorded = outputs[0]["mean"][:, 0], scores.value[-1]
        return parts.Answers(given == recorded, abs(given - recorded), np.full(len(given), 0.5))


class LightMeters(Task):
    def _part(self, name):
        return sys.modules[self.package]  # One file holds them all.


TASK = LightMeters("metering", __name__, "meter", lambda source: "meter" in source.member)

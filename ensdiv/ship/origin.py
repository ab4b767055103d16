"""What a shipment keeps of its export and its run, so that it can be swept without them."""

from dataclasses import fields, replace
from typing import Any

from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Exported, Manifest, Source
from ensdiv.options.data import DataOptions
from ensdiv.options.declare import FilePath, flag_of
from ensdiv.options.frame import FitOptions
from ensdiv.records import Run
from ensdiv.records.combiner import checked
from ensdiv.records.info import FP32
from ensdiv.records.shipment import Origin
from ensdiv.ship.request import Request


def origin_of(request: Request, run: Run | None, frame: Frame) -> Origin:
    """`run` is the one that judged it, and `frame` has the fit that was judged."""
    manifest = request.manifest
    export = Manifest(
        members={name: _member(manifest, name, precision) for name, precision in request.models},
        variants={request.variant: dict(request.models)},
        classes=manifest.classes,
        versions=manifest.versions,
        class_names=manifest.class_names,
        calibration=manifest.calibration,
        patterns=manifest.patterns,
        task=manifest.task,
        frame=frame,
        repairs=run.info.repairs if run else manifest.repairs,
    )
    if not run:
        own = {request.subject: request.combiner} if request.members[1:] else {}
        return Origin(export, checked(own, [request.members], manifest.task))
    combiners = {name: how for name, how in run.info.combiners.items() if name == request.subject}
    return Origin(export, combiners, run.info.plain_reference, *_options(run), run.info.training)


def _member(manifest: Manifest, name: str, precision: str) -> Exported:
    graphs = {p: replace(manifest.graph(name, p), macs={}, engine=None) for p in (FP32, precision)}
    return replace(manifest.members[name], source=Source(name), graphs=graphs)


def _options(run: Run) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The run's data options, and the flags of those that name files or code."""
    info, values, flags = run.info, {}, []
    swept = info.options | {
        "imagenet_c": info.imagenet_c,
        "conditions": list(map(str, info.conditions)),
        "corruptions": [n for n, own in info.own_corruptions.items() if own.origin == "generated"],
    }
    elsewhere = {"train", "train_labels", *(entry.name for entry in fields(FitOptions))}
    for entry in fields(DataOptions):
        value = swept.get(entry.name)
        if entry.name in elsewhere or value in (None, [], entry.default):
            continue
        if entry.type == FilePath or entry.name == "corruptions":
            flags.append(flag_of(entry))
        else:
            values[entry.name] = value
    return values, tuple(flags)

"""The commands that make and time an export: `export`, `build` and `bench`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensdiv.cli.flags import Ensembles, Export, Given, Study, assignments, ensembles_from, flags
from ensdiv.cli.members import by_member, colours, named, number
from ensdiv.console import console
from ensdiv.errors import UserError
from ensdiv.options.export import BuildOptions, ExportOptions
from ensdiv.options.frame import OwnFitOptions
from ensdiv.options.recipe import Recipe
from ensdiv.options.sweep import CombiningOptions
from ensdiv.options.timing import Settings

_members = partial(Option, rich_help_panel="Members")
_detectors = partial(Option, rich_help_panel="Detectors and segmenters")
_quantization = partial(Option, rich_help_panel="Quantization")


@flags(given=ExportOptions, recipe=Recipe)
def export(
    members: Annotated[
        list[str],
        Argument(help="timm names, NAME=CHECKPOINT, hub repositories, folders or ONNX files."),
    ],
    out: Annotated[Path, Option(help="The folder to write.", metavar="DIR")],
    called: Annotated[
        list[str] | None,
        _members("--name", help="One for each member, in order, or FILE=NAME.", metavar="NAMES"),
    ] = None,
    input_size: Annotated[
        list[str] | None,
        _members(
            help="[MEMBER=]96, or 128x256 with the height first.",
            show_default="its own",
            metavar="SIZE",
        ),
    ] = None,
    num_classes: Annotated[
        int | None,
        _members(help="Refuse a head of another size.", show_default="from the head", metavar="N"),
    ] = None,
    weights: Annotated[
        list[str] | None,
        _members(
            help="[MEMBER=]ema, plain or a key, where a checkpoint holds several.", metavar="KEY"
        ),
    ] = None,
    output: Annotated[
        list[str] | None,
        _members(
            help="[MEMBER=]the tensor of an ONNX file to judge, or a detector's as a,b.",
            metavar="NAME",
        ),
    ] = None,
    mean: Annotated[
        list[str] | None,
        _members(
            help="[MEMBER=]0.5,0.5,0.5: what your file takes, in its order of channels.",
            metavar="R,G,B",
        ),
    ] = None,
    std: Annotated[
        list[str] | None, _members(help="The same for the standard deviation.", metavar="R,G,B")
    ] = None,
    bgr: Annotated[bool, _members("--bgr", help="Your files take blue first, as OpenCV.")] = False,
    family: Annotated[
        list[str] | None,
        _members(
            help="MEMBER=FAMILY. Repeat for more.", show_default="from the graph", metavar="NAME"
        ),
    ] = None,
    detector: Annotated[
        list[str] | None,
        _detectors(
            help="[MEMBER=]yolox, yolov5, yolov8, yolo26, detr, rtdetr or MODULE:FUNCTION.",
            metavar="FORM",
        ),
    ] = None,
    segmenter: Annotated[
        bool, _detectors("--segmenter", help="The ONNX files give logits for each pixel.")
    ] = False,
    class_names: Annotated[
        list[str] | None,
        _detectors(help="[MEMBER=]FILE of its classes in order, one a line.", metavar="FILE"),
    ] = None,
    pad: Annotated[
        list[str] | None,
        _detectors(help="[MEMBER=]the bars' grey level.", show_default="114", metavar="LEVEL"),
    ] = None,
    nms_iou: Annotated[
        list[str] | None,
        _detectors(
            help="[MEMBER=]the overlap that suppresses a box.",
            show_default="the form's",
            metavar="IOU",
        ),
    ] = None,
    mix: Annotated[
        list[str] | None,
        Option(
            help="A variant with one precision a member, in their order: NAME=int8,fp16.",
            metavar="MIX",
        ),
    ] = None,
    plan: Annotated[
        list[Path] | None,
        _quantization(help="Apply this plan, and do not calibrate.", metavar="FILE"),
    ] = None,
    quantized: Annotated[
        list[str] | None,
        _quantization(help="MEMBER=FILE: your own Q/DQ graph of that member.", metavar="FILE"),
    ] = None,
    *,
    given: Given,
    recipe: Given,
) -> None:
    """Write checked ONNX graphs in each precision, and engines where TensorRT can run."""
    from ensdiv.export.sources import recognised
    from ensdiv.formats.manifest import Source

    sources = named([Source.parse(text) for text in members], called)
    names = [source.member for source in sources]
    each = partial(by_member, members=names)
    families = each(family, "--family", "mine=CNN")
    graphs = each(quantized, "--quantized", "mine=mine-int8.onnx")
    sizes = each(input_size, "--input-size", "mine=96", unnamed=names)
    checkpoints = [source.member for source in sources if source.checkpoint]
    taken = each(weights, "--weights", "mine=ema", unnamed=checkpoints or names)
    files = [source.member for source in sources if source.is_onnx]
    outputs = each(output, "--output", "mine=logits", unnamed=files or names)
    own = [s.member for s in sources if s.checkpoint or s.is_onnx or s.member in graphs] or names
    stated = {s.member: s.detector for s in map(recognised, sources) if s.detector}
    unstated = [member for member in own if member not in stated]
    forms = each(detector, "--detector", "mine=yolox", unnamed=unstated or own)
    classes = each(class_names, "--class-names", "mine=classes.txt", unnamed=own)
    pads = each(pad, "--pad", "mine=0", unnamed=own)
    overlaps = each(nms_iou, "--nms-iou", "mine=0.6", unnamed=own)
    # A known form implies its preprocessing, so a bare value is for the other members.
    own = [member for member in own if ":" in (stated | forms).get(member, ":")] or own
    means = each(mean, "--mean", "mine=0.5,0.5,0.5", unnamed=own)
    stds = each(std, "--std", "mine=0.5,0.5,0.5", unnamed=own)
    sources = [
        replace(
            source,
            num_classes=num_classes,
            family=families.get(member),
            quantized=graphs.get(member),
            mean=colours(means.get(member), "--mean"),
            std=colours(stds.get(member), "--std"),
            input_size=sizes.get(member),
            bgr=bgr and member in own,
            weights=taken.get(member),
            options={"output": outputs[member]} if member in outputs else {},
            detector=forms.get(member),
            segmenter=segmenter,
            class_names=classes.get(member),
            pad=number(pads.get(member), "--pad", int),
            nms_iou=number(overlaps.get(member), "--nms-iou", float),
        )
        for member, source in zip(names, sources, strict=True)
    ]
    mixes = {
        name: text.split(",") for name, text in assignments(mix, "--mix", "a=int8,fp16").items()
    }
    if any(len(precisions) != len(names) for precisions in mixes.values()):
        raise UserError(f"A --mix needs {len(names)} precisions: for {', '.join(names)}.")
    mixed = {name: dict(zip(names, mix, strict=True)) for name, mix in mixes.items()}
    how = Recipe(**recipe)

    from ensdiv.export import export

    export(sources, out, recipe=how, plans=plan or (), mixes=mixed, **given)


@flags(given=BuildOptions)
def build(
    folder: Annotated[Path, Argument(help="A folder that export or ship wrote.")], *, given: Given
) -> None:
    """Compile TensorRT engines for this machine's GPU, and check them."""
    from ensdiv.build import build, build_shipment
    from ensdiv.records.shipment import FILE

    (build_shipment if (folder / FILE).is_file() else build)(folder, **given)


@flags(settings=Settings, given=CombiningOptions, own=OwnFitOptions)
def bench(
    folder: Export,
    data: Annotated[
        Path | None,
        Option(help="Photos to time on.", show_default="four from the export", metavar="DIR"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The JSON file.", show_default="FOLDER/bench.json", metavar="FILE")
    ] = None,
    ensemble: Ensembles = None,
    study: Study = None,
    *,
    settings: Given,
    given: Given,
    own: Given,
) -> None:
    """Measure latency, throughput, memory and power, for each member and ensemble."""
    from ensdiv.bench import bench, print_timings

    given = ensembles_from(ensemble, study) | given | own | {"settings": Settings(**settings)}
    print_timings(bench(folder, data, out, **given), console)

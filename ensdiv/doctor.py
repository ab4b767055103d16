"""What is usable here, of the installation or of the data, and the fix for what is not."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ensdiv.conditions import Condition, spell
from ensdiv.console import quiet
from ensdiv.corruptions.own import ready_functions
from ensdiv.corruptions.severities import program_for
from ensdiv.data.damaged import LISTED, faults
from ensdiv.data.decode import Decoding
from ensdiv.data.imagenet_c import choose_conditions, origin_of
from ensdiv.data.independence import UNSTATED, is_settled
from ensdiv.data.photos import Photo, calibration_overlap, find_data, images_of, stratified_sample
from ensdiv.data.ready_frame import ready_frame
from ensdiv.data.survey import survey
from ensdiv.data.training import check_training
from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, Frame
from ensdiv.formats.hardware import with_power_mode
from ensdiv.formats.manifest import Manifest, versions
from ensdiv.native import cpu as on_cpu
from ensdiv.native import gpu as on_gpu
from ensdiv.options.data import DataOptions
from ensdiv.options.declare import with_options
from ensdiv.records.info import keeps_size
from ensdiv.runners import choose_backend, tensorrt
from ensdiv.runners.backend import BACKENDS, why_unusable
from ensdiv.sweep import sweep
from ensdiv.sweep.inputs import describe_slices
from ensdiv.tasks import task_of

TRIED = 64
"""How many photos the FP32 members are run on."""

_PACKAGES = {
    "torch": "export and the torch back end",
    "timm": "export",
    "onnx": "export",
    "onnxscript": "export",
    "onnxruntime": "export",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    usable: bool
    detail: str
    """What was found, or the cause and its fix."""
    warning: bool = False


def doctor() -> list[Finding]:
    installed = versions()
    findings = [Finding("ensdiv", True, f"{installed['ensdiv']}, on Python {installed['python']}")]
    findings += [_package(name, use) for name, use in _PACKAGES.items()]
    if not all(finding.usable or not find_spec(finding.subject) for finding in findings):
        return findings  # The checks below would only trip over the same broken import.
    if "onnxruntime" in installed and "onnxruntime-gpu" in installed:
        fix = "They overwrite each other's files. Uninstall both, and install one."
        findings.append(Finding("onnxruntime and onnxruntime-gpu", False, fix))

    try:
        gpu = cuda.find_gpu()
    except UserError as error:
        return [*findings, Finding("GPU", False, str(error))]  # It would stop each check below.
    if gpu:
        findings += [Finding("GPU", True, with_power_mode(str(gpu), gpu.hardware)), _kernels()]
    else:
        findings.append(Finding("GPU", False, f"{cuda.why_no_gpu()}. Commands use the CPU."))
    if gpu and gpu.doubt:
        findings.append(Finding("GPU", True, gpu.doubt, warning=True))
    try:
        compiler = tensorrt.version(tensorrt.library())
        findings.append(
            Finding("build", True, compiler + ("" if gpu else ", which can only compile"))
        )
    except UserError as error:
        findings.append(Finding("build", False, str(error)))
    for name in BACKENDS:
        problem = why_unusable(name, gpu)
        findings.append(
            Finding(f"--backend {name}", not problem, problem or f"on the {gpu or 'CPU'}")
        )
    try:
        findings.append(Finding("--backend auto", True, str(choose_backend())))
    except UserError:
        findings.append(Finding("--backend auto", False, "Make one of the back ends usable."))

    photos = bool(find_spec("foolbox") and find_spec("skimage"))
    fix = "Run: pip install foolbox scikit-image"
    return [*findings, Finding("demo", photos, "its photos are installed" if photos else fix)]


@with_options
def examine(
    data: str | Path, export: str | Path | None = None, *, options: DataOptions
) -> Iterator[Finding]:
    """Check the data as a sweep with these options would read it, and decode every image."""
    imagenet_c, skip_unreadable = options.imagenet_c, options.skip_unreadable
    manifest = Manifest.open(Path(export)) if export else None
    truth = None
    try:
        found = task_of(manifest).labels.read(data, manifest, options)
    except UserError as error:
        photos, labelled = find_data(data).photos, False  # Their files can still be checked.
        yield Finding("labels", False, str(error))
    else:
        photos, labelled, truth = found.photos, not found.model_labelled, found.truth
        detail = task_of(manifest).labels.describe(found, manifest)
        if found.model_labelled:
            detail = "model-labelled, so results are agreement with FP32 and not accuracy"
        yield Finding("labels", True, detail)
        if not (manifest or options.unlabelled):
            fix = "Give the export folder too, to check them against the members' classes."
            yield Finding("labels", True, fix, warning=True)
        yield from (Finding("labels", True, note, warning=True) for note in found.notes)
    photos = stratified_sample(photos, options.seed, options.limit)
    in_pixels = keeps_size(task_of(manifest).name)
    try:
        frame = ready_frame(manifest.frame if manifest else IMAGENET, options, in_pixels, photos)
    except UserError as error:
        yield Finding("your own", False, str(error))
        return
    files = len({(photo.location, photo.row) for photo in photos})
    crops = f" crops of {files:,} photos" if photos[0].box else ""
    yield Finding("photos", True, f"{len(photos):,}{crops}, with {frame}")
    if slices := describe_slices(photos):
        yield Finding("slices", True, slices)
    if photos[0].group is not None:
        sizes = Counter(photo.group for photo in photos).values()
        yield Finding("groups", True, f"{len(sizes):,}, of {min(sizes):,} to {max(sizes):,} images")
    images = replace(images_of(photos, defaultdict(int)), truth=truth)
    if not (options.independent or is_settled(images)):
        yield Finding("groups", True, UNSTATED, warning=True)
    try:
        seen = survey(photos, options.bit_depth, every_header=True)
    except UserError as error:
        yield Finding("photos", False, str(error))
        return
    yield from (Finding("photos", True, note, warning=True) for note in seen.notes)
    try:
        chosen, folders = choose_conditions(imagenet_c, options.conditions, options.corruptions)
        if held := sum(not condition.is_own for condition in folders):
            made = " from `ensdiv corrupt`" if origin_of(folders).generator else ""
            yield Finding("ImageNet-C", True, f"{held} of the 95 conditions{made}")
        yield from _own_conditions(chosen, frame, options)
        roots, cropped = [*folders.values()], not in_pixels
        damaged = yield from _decoding(
            photos, roots, frame, skip_unreadable, seen.decoding, cropped
        )
    except UserError as error:
        yield Finding("ImageNet-C" if imagenet_c else "images", False, str(error))
        return
    whole = [photo for photo in photos if photo.id not in damaged]
    calibration = manifest.calibration if manifest and not options.skip_calibration else {}
    if overlap := calibration_overlap(whole, calibration):
        detail = f"{len(overlap):,}, such as {overlap[0]}, were calibration photos, so no pass."
        yield Finding("photos", True, detail, warning=True)
    if options.train:
        yield _training(whole, options, manifest)
    if export and manifest and manifest.members and labelled and (skip_unreadable or not damaged):
        yield _label_order(export, data, min(len(whole), TRIED), options)


def _training(photos: list[Photo], options: DataOptions, manifest: Manifest | None) -> Finding:
    try:
        check = check_training(photos, options, task_of(manifest).labels.read)
    except UserError as error:
        return Finding("training", False, str(error))
    assert check is not None
    blocks = bool(check.leaks) and not options.skip_training
    return Finding("training", True, check.finding([photo.id for photo in photos]), warning=blocks)


def _own_conditions(
    chosen: tuple[Condition, ...], frame: Frame, options: DataOptions
) -> Iterator[Finding]:
    for name in dict.fromkeys(condition.corruption for condition in chosen if condition.is_own):
        own = [condition for condition in chosen if condition.corruption == name]
        try:
            made = ready_functions(options.corruptions, own, options.seed, frame.shape, cores())
        except UserError as error:
            yield Finding("your own", False, str(error))
        else:
            how = "whose function runs, and repeats its pixels" if made else "from files"
            yield Finding("your own", True, f"{spell(own)}, {how}")


def _label_order(
    export: str | Path, data: str | Path, images: int, options: DataOptions
) -> Finding:
    """Check the labels' order against the members' outputs, by sweeping a few photos."""
    few = options.part(DataOptions) | {"imagenet_c": None, "conditions": "clean", "limit": images}
    few |= {
        "group": None,
        "group_pattern": None,
    }  # One whole drive would take long, and say little.
    with TemporaryDirectory() as out, quiet():
        run = sweep(export, data, out, variants="fp32", **few)
        doubt = task_of(run.info).scores.doubt(run, "fp32", run.info.conditions)
    fine = f"{images} photos give no sign that a member is guessing"
    return Finding("accuracy", not doubt, doubt or fine)


def _decoding(
    photos: list[Photo],
    folders: list[Path],
    frame: Frame,
    skip: bool,
    decoding: Decoding,
    cropped: bool,
) -> Generator[Finding, None, set[str]]:
    """Decode every image, and return the ids of those that are unreadable in any condition."""
    damaged: set[str] = set()
    for count, (photo, fault) in enumerate(faults(photos, folders, frame, decoding, cropped)):
        damaged.add(photo.id)
        if count < LISTED:
            yield Finding("images", skip, str(fault), warning=skip)
    if damaged:
        fix = "They will be left out." if skip else "Replace them, or give --skip-unreadable."
        detail = f"{len(damaged):,} of the {len(photos):,} photos are unreadable somewhere. {fix}"
        yield Finding("images", skip and len(damaged) < len(photos), detail, warning=skip)
    else:
        yield Finding("images", True, f"all {len(photos) * (1 + len(folders)):,} decode")
    return damaged


def _kernels() -> Finding:
    """Compile with NVRTC, launch one kernel, and expect the CPU's pixels."""
    program = program_for("brightness", 3, 32, 32, jpeg=False)
    image = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    work = program, image, np.zeros(1, np.int64), 0
    try:
        same = np.array_equal(on_gpu.run(*work, 0), on_cpu.run(*work, 1))
    except UserError as error:
        return Finding("kernels", False, str(error))
    except RuntimeError as error:
        fix = "Install the NVRTC of the CUDA that the driver runs, which `nvidia-smi` names."
        return Finding("kernels", False, f"{error}. {fix}")
    if not same:
        detail = "The GPU gave other pixels than the CPU. Do not sweep on it, and report this."
        return Finding("kernels", False, detail)
    return Finding("kernels", True, "NVRTC compiles them, and one gave the CPU's pixels on the GPU")


def _package(name: str, use: str) -> Finding:
    if not find_spec(name):
        return Finding(name, False, f"Needed for {use}. Run: pip install {name}")
    try:
        return Finding(name, True, import_module(name).__version__)
    except Exception as error:  # A broken installation can raise anything.
        return Finding(name, False, f"It does not load ({error}). Reinstall it.")

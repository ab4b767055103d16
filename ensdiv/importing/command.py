"""`ensdiv import` as a function."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ensdiv import __version__
from ensdiv.conditions import Condition, in_order
from ensdiv.errors import UserError, unknown
from ensdiv.formats.manifest import ensembles_of
from ensdiv.importing import sources
from ensdiv.importing.layout import Slot, find_outputs
from ensdiv.importing.sources import Source
from ensdiv.options.declare import with_options
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Corruptions, Execution, Member, Run, RunInfo
from ensdiv.records.info import IMPORTED, UNKNOWN
from ensdiv.storage import digest, exclusive, read_json
from ensdiv.storage.ownership import claim
from ensdiv.tasks import task_to_import

SHARD_SIZE = 2000

FAMILY_NAMES = {
    "CNN": "cnn|resnet|resnext|convnext|efficientnet|mobilenet|regnet|densenet|vgg|yolo|nanodet",
    "ViT": "vit|deit|beit|swin|detr",
    "Mixer": "mixer|resmlp|gmlp",
}
"""Words in a member's name that give its family, as there is no graph to look at."""


@dataclass(frozen=True)
class Imported:
    run: Run
    left_out: tuple[str, ...]
    """The conditions that a variant has for only some of its members, each as a sentence."""


@with_options
def import_logits(
    folder: str | Path,
    out: str | Path,
    *,
    ensembles: Sequence[Sequence[str]] | None = None,
    families: Mapping[str, str] | None = None,
    like: str | Path | None = None,
    options: ImportOptions,
) -> Imported:
    """Read `<variant>/<member>/<condition>.npz` below `folder`, and write a run to `out`.

    With `labels`, the files are detectors' COCO results, and end in `.json`, or they hold
    segmenters' logits.
    `ensembles` defaults to every pair. `like` is a run whose corrupted images these logits saw,
    on the caller's word, so that the two can be compared. Its combiners apply too.
    `keep_logits=None` keeps them all. With `variant`, the files are added to those that `out` has.
    Every file is checked before anything is written.
    """
    out, task = Path(out), task_to_import(Path(folder), options)
    files = find_outputs(Path(folder), task.scores.suffix, options.variant, options.member)
    before = read_json(out / "run.json", RunInfo) if (out / "run.json").exists() else None
    if before and before.preprocessing != UNKNOWN:
        raise UserError(f"{out} holds a sweep, which this would replace. Choose another --out.")
    claim([out / sources.FILE])
    made_by = sources.stated_hashes(options.sha256 or ())
    if made_by and len({slot.variant for slot in files}) > 1:
        raise UserError("--sha256 is of one variant. Import each by itself, with --variant.")
    known = {slot: Source.of(path, made_by) for slot, path in files.items()}
    known = sources.added_to(out, known) if options.variant else known
    is_addition = len(known) > len(files)
    files = {slot: Path(source.path) for slot, source in known.items()}
    model = Run.open(like).info if like else None
    members = _members(files, families or {}, model)
    groups = ensembles_of(members, ensembles)
    source = task.scores.importer(list(files.values()), options)
    images = source.images
    labels = options.labels and str(Path(options.labels).resolve())
    stated = {"independent": options.independent, "labels": labels}
    info = RunInfo(
        members=members,
        ensembles=groups,
        variants=_executions(known),
        conditions=_conditions(files),
        corruptions=Corruptions("imported"),
        preprocessing=UNKNOWN,
        image_list=images.digest(),
        shard_size=SHARD_SIZE,
        keep_logits=options.kept_of(len(images)) if task.scores.keeps_outputs else 0,
        versions={"ensdiv": __version__},
        classes=source.classes,
        task=task.name,
        data=str(Path(options.data).resolve()) if options.data else None,
        notes=source.notes,
        missed_slices=source.missed,
        options={name: value for name, value in stated.items() if value},
    )
    if model:
        what = task.scores.outputs if task.scores.keeps_outputs else f"{task.member}s"
        note = (
            f"That the imported {what} saw the images of {like} is stated by --like, not checked."
        )
        is_leaked = model.training and model.training.among(images.ids)
        info = replace(
            info,
            corruptions=model.corruptions,
            own_corruptions=model.own_corruptions,
            data=info.data or model.data,
            imagenet_c=model.imagenet_c,
            notes=(*info.notes, note, *model.calibrated_on),
            training=model.training if is_leaked else None,
            model_labelled=model.model_labelled,
            combiners={n: c for n, c in model.combiners.items() if n in info.subjects},
            plain_reference=model.plain_reference,
        )
    if before and is_addition and _images_seen(before) != _images_seen(info):
        raise UserError(
            f"What {out} holds was imported with another --like, or only one of the two has that "
            "flag. Give every piece the same, or choose another --out."
        )

    run, left_out = Run(out, info, images), []
    with exclusive(out):
        run.save()
        sources.store(out, known)
        if (
            options.labels is not None
        ):  # The labels' ids decide the records too, and are no part of `run.json`.
            run.discard_conclusions()
        for variant, condition in dict.fromkeys((s.variant, s.condition) for s in files):
            slots = [Slot(variant, member, condition) for member in run.info_of(variant).members]
            if absent := [slot.member for slot in slots if slot not in files]:
                left_out.append(f"{condition} in {variant}: no file for {', '.join(absent)}.")
            else:
                source.write(run, variant, condition, [files[slot] for slot in slots])
    return Imported(run, tuple(left_out))


def _images_seen(info: RunInfo) -> tuple[object, ...]:
    """What `--like` states of the images."""
    doubts = info.model_labelled, bool(info.calibrated_on), bool(info.training)
    return info.corruptions, info.own_corruptions, *doubts


def _conditions(files: dict[Slot, Path]) -> tuple[Condition, ...]:
    paths = {slot.condition: path for slot, path in files.items()}
    for condition, path in paths.items():
        bare = paths.get(Condition(condition.corruption, 0))
        if condition.severity and bare:
            raise UserError(f"{path} has a severity, and {bare} has none. Give it one too.")
    return in_order(paths)


def _members(
    files: dict[Slot, Path], families: Mapping[str, str], model: RunInfo | None
) -> dict[str, Member]:
    names = sorted({slot.member for slot in files})
    stray = families.keys() - set(names)
    if stray:
        raise unknown("member", min(stray), names)
    known = {name: member.family for name, member in model.members.items()} if model else {}
    return {n: Member(families.get(n) or known.get(n) or _family(n), weights=None) for n in names}


def _family(member: str) -> str:
    for family, words in FAMILY_NAMES.items():
        if re.search(f"(?<![a-z])({words})", member.lower()):
            return family
    return UNKNOWN


def _executions(known: dict[Slot, Source]) -> dict[str, dict[str, Execution]]:
    """Each member's execution. It hashes the files, so other logits make the old records stale."""
    executions: dict[str, dict[str, Execution]] = {}
    for variant, member in dict.fromkeys(slot[:2] for slot in known):
        own = {str(slot.condition): s for slot, s in known.items() if slot[:2] == (variant, member)}
        made_by, *others = {source.made_by for source in own.values()}
        if others:
            raise UserError(
                f"The files of {member} in {variant} would not all have the same --sha256. Import "
                "all its conditions from one graph or engine, in one command or into a new --out."
            )
        artefact = digest({condition: source.sha256 for condition, source in own.items()})
        ran = Execution(variant, IMPORTED, UNKNOWN, False, artefact, made_by=made_by)
        executions.setdefault(variant, {})[member] = ran
    return executions

"""Check what the user said of each member, and settle its name and paths."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ensdiv import own_code
from ensdiv.errors import UserError
from ensdiv.export.graphs import file_stem
from ensdiv.formats.manifest import Source
from ensdiv.members.sources import check_source
from ensdiv.options.recipe import Recipe
from ensdiv.tasks import DEFAULT, TASKS, task_for

_FAMILIES = {"cnn": "CNN", "vit": "ViT", "mixer": "Mixer"}


def checked_sources(members: Sequence[str | Source]) -> dict[str, Source]:
    sources = [Source.parse(m) if isinstance(m, str) else m for m in members]
    sources = [recognised(source) for source in sources]
    if not sources:
        raise UserError("No members were given. Name some, such as resnet50.a1_in1k.")
    stems = Counter(file_stem(source.member).lower() for source in sources)
    task = task_for(*sources)
    ours = [source.member for source in sources if task_for(source) is task]
    if others := [source.member for source in sources if task_for(source) is not task]:
        raise UserError(
            f"{ours[-1]} is a {task.member}, and {others[-1]} is not. Give that a --{task.member}, "
            "or export it by itself."
        )
    named = {}
    for source in sources:
        check_source(source)
        if source.recipe:
            Recipe(source.recipe)
        if stems[file_stem(source.member).lower()] > 1 or "+" in source.member:
            raise UserError(
                f"The member name {source.member} is used twice, or has a '+', which joins the "
                "members of an ensemble. Give --name for each, or set `name` in a study file."
            )
        # The PyTorch back end loads the weights again, perhaps from another working folder.
        named[source.member] = replace(
            source,
            name=source.member,
            model=str(Path(source.model).resolve()) if source.is_local else source.model,
            checkpoint=source.checkpoint and str(Path(source.checkpoint).resolve()),
            quantized=source.quantized and str(Path(source.quantized).resolve()),
            detector=source.detector and _form(source.detector.strip()),
            class_names=source.class_names and str(Path(source.class_names).resolve()),
            family=source.family and _FAMILIES.get(source.family.lower(), source.family),
        )
    return dict(sorted(named.items()))


def recognised(source: Source) -> Source:
    """The `source`, with the kind of model that its files name, unless the user named one."""
    for task in TASKS.values():
        if task_for(source) is DEFAULT:
            source = task.members.recognised(source)
    return source


def _form(detector: str) -> str:
    return own_code.located(detector) if ":" in detector else detector.lower()

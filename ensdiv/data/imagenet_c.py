"""An ImageNet-C folder: `[<group>/]<corruption>/<1-5>/<wnid>/<file>`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ensdiv.conditions import ALL_CONDITIONS, CORRUPTIONS, SEVERITIES, Condition
from ensdiv.data.photos import list_images
from ensdiv.errors import UserError
from ensdiv.storage import FORMAT

MARKER = "generated.json"


@dataclass(frozen=True)
class Generated:
    """What `generated.json` holds. It tells a written folder from the published files."""

    seed: int
    generator_version: int
    keep_size: bool
    format: int = FORMAT


def find_conditions(root: str | Path) -> dict[Condition, Path]:
    """The folder of each condition that is present, in the usual order."""
    root = Path(root)
    found: dict[Condition, Path] = {}
    for folder in (*root.glob("*"), *root.glob("*/*")):
        if (name := folder.name.lower()) not in CORRUPTIONS:
            continue
        for severity in SEVERITIES:
            path = folder / str(severity)
            if (
                path.is_dir()
                and (first := found.setdefault(Condition(name, severity), path)) != path
            ):
                raise UserError(f"Both {first} and {path} hold {name}:{severity}. Remove one.")
    if not found:
        raise UserError(
            f"{root} is not an ImageNet-C folder: it has no <corruption>/<1-5>/, such as fog/3/. "
            "Unpack the archives there, or leave out --imagenet-c to generate the corruptions."
        )
    return {condition: found[condition] for condition in ALL_CONDITIONS if condition in found}


def find_files(folder: Path, ids: Sequence[str]) -> list[str]:
    """The corrupted copy of each source image in one condition's folder."""
    files = list_images(folder)
    if missing := [id for id in ids if id not in files]:
        raise UserError(
            f"{folder} lacks {len(missing):,} of the {len(ids):,} photos, such as {missing[0]}. "
            "Every condition needs the same photos as --data: unpack it again, or check --data."
        )
    return [files[id] for id in ids]

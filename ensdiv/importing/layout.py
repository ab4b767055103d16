"""Find the files to import, which are arranged as `<variant>/<member>/<condition>`."""

import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from ensdiv.conditions import Condition, condition_named
from ensdiv.errors import UserError

LAYOUT = (
    "<variant>/<member>/<condition>.npz, such as fp32/resnet50/contrast-4.npz. Detectors' results "
    "end in .json, and need --labels"
)


class Slot(NamedTuple):
    variant: str
    member: str
    condition: Condition


def find_outputs(root: Path, suffix: str = ".npz") -> dict[Slot, Path]:
    """Find the files below `root`. A member such as `google/vit` has nested folders."""
    found: dict[Slot, Path] = {}
    for folder, subfolders, names in os.walk(root, onerror=_unreadable, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(suffix) and not name.startswith("."):
                path = Path(folder, name)
                if suffix == ".json" and path.parent == root:  # such as the labels
                    continue
                first = found.setdefault(_slot(root, path), path)
                if first != path:
                    raise UserError(f"{first} and {path} hold the same condition. Remove one.")
    if not found:
        raise UserError(f"{root} holds no {suffix} files. Arrange the logits as {LAYOUT}.")
    for inner in root.glob("[!._]*"):  # A member without files is listed later, a variant is not.
        if inner.is_dir() and not any(path.is_relative_to(inner) for path in found.values()):
            raise UserError(f"{inner} holds no {suffix} files. Remove it, or fill it as {LAYOUT}.")
    return found


def _slot(root: Path, path: Path) -> Slot:
    variant, *folders = (unicodedata.normalize("NFC", p) for p in path.relative_to(root).parts)
    member = "/".join(folders[:-1])
    if not member:
        raise UserError(f"{path} is not in a member's folder. Arrange the logits as {LAYOUT}.")
    if "+" in member or not (variant + member).isprintable():
        raise UserError(
            f"The name {f'{variant}/{member}'!r} has a control character, or a + (which joins "
            "members in an ensemble's name). Rename the folder."
        )
    try:
        return Slot(variant, member, condition_named(path.stem))
    except UserError as error:
        raise UserError(f"{path} is not named after a condition. {error}") from None


def _unreadable(error: OSError) -> None:
    raise UserError(
        f"{error.filename} cannot be listed: {error.strerror}. Give a folder of logits."
    )

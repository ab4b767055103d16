"""Find the files to import, which are arranged as `<variant>/<member>/<condition>`."""

import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from ensdiv.conditions import Condition, condition_named
from ensdiv.data.arrays import NPY, NPZ, PARQUET, is_about_images
from ensdiv.errors import UserError

LAYOUT = (
    "<variant>/<member>/<condition>.npz, such as fp32/resnet50/contrast-4.npz. Detectors' results "
    "end in .json, and need --labels. For the files of one variant or member, give --variant and "
    "--member"
)


class Slot(NamedTuple):
    variant: str
    member: str
    condition: Condition


def find_outputs(
    root: Path, suffix: str = NPZ, variant: str | None = None, member: str | None = None
) -> dict[Slot, Path]:
    """Find the files below `root`. A member such as `google/vit` has nested folders.

    With `variant`, `root` is that variant's folder. With `member` too, it is that member's, or one
    of its files.
    """
    if member is not None and variant is None:
        raise UserError("--member needs the --variant that its files are of. Give that too.")
    above = [name.strip() for name in (variant, member) if name is not None]
    if any(part in ("", ".", "..") for name in above for part in re.split(r"[/\\]", name)) or (
        "/" in (variant or "")
    ):
        raise UserError(f"{' or '.join(map(repr, above))} is no name for a folder. Choose another.")
    suffixes = (suffix, NPY, PARQUET) if suffix == NPZ else (suffix, PARQUET)
    if member and root.is_file() and root.suffix.lower() in suffixes:
        return {_slot([*above, root.name], root): root}
    found: dict[Slot, Path] = {}
    for folder, subfolders, names in os.walk(root, onerror=_unreadable, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            kind = path.suffix.lower()
            if kind not in suffixes or (kind == NPY and is_about_images(path.stem)):
                continue
            if kind != NPZ and path.parent == root and not member:  # such as the labels
                continue
            first = found.setdefault(_slot([*above, *path.relative_to(root).parts], path), path)
            if first != path:
                raise UserError(f"{first} and {path} hold the same condition. Remove one.")
    if not found:
        raise UserError(f"{root} holds no {suffix} files. Arrange the logits as {LAYOUT}.")
    # A member without files is listed later, a variant is not.
    for inner in () if variant else root.glob("[!._]*"):
        if inner.is_dir() and not any(path.is_relative_to(inner) for path in found.values()):
            raise UserError(f"{inner} holds no {suffix} files. Remove it, or fill it as {LAYOUT}.")
    return found


def _slot(parts: list[str], path: Path) -> Slot:
    variant, *folders = (unicodedata.normalize("NFC", part) for part in parts)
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

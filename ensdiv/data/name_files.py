"""A detector's classes in their order, as YOLO's tools keep them."""

import re
from pathlib import Path
from typing import Any

from ensdiv.data.text import read_lines
from ensdiv.errors import UserError

NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "data.yaml")
"""The files that are tried for class names."""
YAML = (".yaml", ".yml")

_WITHIN_A_DATA_SET = re.compile(
    r"labels|images|obj_\w+_data|(train|val|valid|validation|test)\d*", re.I
)


def read_names(path: Path) -> tuple[str, ...]:
    """One a line, or the `names` of a YAML file. An empty name keeps its class's place."""
    names = _from_yaml(path) if path.suffix.lower() in YAML else _from_text(path)
    if not any(names):
        raise UserError(f"{path} names no class. List them in the order of their numbers.")
    return tuple(name or f"(class {index})" for index, name in enumerate(names))


def find_names(labels: Path) -> Path | None:
    """The file that names the classes of a folder of labels: in it, or at its data set's root."""
    folders = [labels.absolute()]
    while len(folders) < 4 and _WITHIN_A_DATA_SET.fullmatch(folders[-1].name):
        folders.append(folders[-1].parent)
    for folder in folders:
        files = files_by_name(folder)
        named = next((files[name] for name in NAME_FILES if name in files), None)
        if found := named or find_yaml(folder):
            return found
    return None


def find_yaml(folder: Path) -> Path | None:
    """A data set's YAML file, whatever its name."""
    files = files_by_name(folder)
    if "data.yaml" in files:
        return files["data.yaml"]
    yamls = sorted(path for name, path in files.items() if name.endswith(YAML))
    found = [path for path in yamls if re.search(rb"(?m)^names\s*:", path.read_bytes())]
    if len(found) > 1:
        raise UserError(
            f"Both {found[0]} and {found[1]} describe a data set. Give the right one as --data."
        )
    return next(iter(found), None)


def files_by_name(folder: Path) -> dict[str, Path]:
    """Those that are not hidden, by their names in lower case."""
    return {path.name.lower(): path for path in folder.glob("[!.]*")}


def read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # This loader leaves `no` and `30` as text.
        document = yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UserError(f"{path} is not valid YAML: {cause} Correct it.") from error
    entries = document.items() if isinstance(document, dict) else ()
    return {key.lower(): value for key, value in entries}  # CVAT writes `Validation`.


def _from_text(path: Path) -> list[str]:
    lines = [line.strip() for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    if not any(lines[1::2]):  # An empty line follows every name.
        lines = lines[::2] if all(lines[::2]) else lines
    if "" in lines:
        raise UserError(
            f"Line {lines.index('') + 1} of {path} is empty, which leaves the numbers of the later "
            "classes in doubt. Write a name there if it is a class, or else remove the line."
        )
    return lines


def _from_yaml(path: Path) -> list[str]:
    document = read_yaml(path)
    names = document.get("names")
    if not names:
        raise UserError(f"{path} has no `names`. Add them, in the order of their numbers.")
    if isinstance(names, str):
        names = _from_text(_named_file(path, names, document.get("path")))
    elif isinstance(names, dict):
        if gaps := [index for index in range(len(names)) if str(index) not in names]:
            raise UserError(
                f"The `names` of {path} lack class {gaps[0]}. Number them from 0, without a gap."
            )
        names = [names[str(index)] for index in range(len(names))]
    if odd := [name for name in names if not isinstance(name, str)]:
        raise UserError(f"{path} has {odd[0]} among its `names`. Put that name in quotes.")
    count = document.get("nc") or str(len(names))
    if count != str(len(names)):
        raise UserError(f"{path} has `nc: {count}`, but {len(names):,} names. Correct one of them.")
    return [name.strip() for name in names]


def _named_file(path: Path, name: str, root: object) -> Path:
    """The file of `names: data/coco.names`, which is written from the project's folder."""
    folders = [path.parent, path.parent / str(root or ""), path.parent.parent]
    places = [*(folder / name for folder in folders), path.parent / Path(name).name]
    if found := next(filter(Path.is_file, places), None):
        return found
    raise UserError(
        f"{path} has `names: {name}`, but there is no such file beside it. Put it there, or list "
        "the names, as in `names: [car, bus]`."
    )

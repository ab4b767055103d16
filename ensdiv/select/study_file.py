"""Write a choice as a study, so that `ensdiv run` can confirm it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from ensdiv.analysis.join import Joined
from ensdiv.analysis.run_limits import DEFAULTS, REQUIREMENTS, RunLimits, together
from ensdiv.analysis.selection import Selection
from ensdiv.data.exclusion import read_ids
from ensdiv.errors import UserError
from ensdiv.formats.frame import OWN, UNNAMED
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.formats.targets import Target, read_target
from ensdiv.records import ensemble_name
from ensdiv.records.portable import with_paths
from ensdiv.storage import write_text
from ensdiv.storage.ownership import claim
from ensdiv.storage.paths import relative

MIX = "choice"
"""The variant that the study judges against its reference."""

HEADER = """\
# Written by `ensdiv select`. To confirm it, give this file to `ensdiv run`, which times the
# choice and judges it against the plain mean of the same members in {base}. That run leaves out the
# {images:,} images that the choice was fitted on. `ensdiv ship` then writes it as one graph.

"""


def claim_study(path: Path) -> None:
    start = HEADER.partition(".")[0].encode()
    if path.is_file() and not path.read_bytes().startswith(start):
        raise UserError(
            f"{path} exists, and is not a study that select wrote. Give --out a new file name, "
            "such as choice.toml."
        )
    claim([path, _list_beside(path)])


def write_study(
    path: Path, joined: Joined, selection: Selection, backend: str, fitting: np.ndarray
) -> list[str]:
    """`fitting` is bool[image]. Returns what the user must fill in before it can run."""
    choice, runs = selection.choice, joined.runs
    members = list(choice.precisions)
    sources = {member: _source(joined, selection, member) for member in members}
    target = next((m.target for m in _manifests(joined, selection) if m.target), None)
    study: dict[str, Any] = {"target": target.name} if target and _is_ready(target) else {}
    for run in reversed(runs):
        study |= _given({"data": run.info.data, "imagenet_c": run.info.imagenet_c})
        study |= _given(run.info.options)
    functions, held = _functions(joined), together([RunLimits.of(run.folder) for run in runs])
    limits = {name: value for name, value in asdict(held.limits).items() if value != DEFAULTS[name]}
    requirements = limits.pop(REQUIREMENTS, [])
    if held.independent:
        study["independent"] = True
    study |= {
        "exclude": str(_list_beside(path.parent.resolve() / path.name)),
        "plain_reference": choice.method != "mean" or None,
        "corruptions": _given(functions),
        "conditions": selection.conditions,
        "backend": backend,
        "until_decided": any(run.info.stopping for run in runs) or None,
        "precision": [],
        "ensembles": [members] if len(members) > 1 else [],
        "members": [
            _member(source, path.parent) if source else {"name": member}
            for member, source in sources.items()
        ],
        "mixes": {MIX: choice.precisions},
        "combiners": {ensemble_name(members): asdict(choice.combiner)}
        if choice.method != "mean"
        else None,
        "limits": limits | {"max_latency": f"{selection.budget_ms:.12g}ms"},
        REQUIREMENTS: [{k: v for k, v in r.items() if v} for r in requirements] or None,
    }
    base = study.get("reference", "fp32").upper()
    study = with_paths(study, partial(relative, folder=path.parent))
    if study.get("fit") == OWN:
        study["fit"] = study.pop("own_fit", UNNAMED)
    text = tomli_w.dumps(_given(study) | {"bench": {}})
    excluded, gaps = _excluded(joined, fitting)
    write_text(_list_beside(path), json.dumps(sorted(excluded), indent=0) + "\n")
    write_text(path, HEADER.format(images=selection.fitting_images, base=base) + text)

    if unknown := [member for member, source in sources.items() if source is None]:
        gaps.append(
            f"In {path}, give the model of {', '.join(unknown)}: the export that says where the "
            "weights came from is not at hand."
        )
    if target and "target" not in study:
        gaps.append(f"In {path}, give target: the file of your profile {target.name}.")
    if unnamed := [name for name, address in functions.items() if address is None]:
        gaps.append(
            f"In {path}, give the function of {', '.join(unnamed)} under [corruptions]: no run "
            "says which file defines it."
        )
    if study.get("fit") == UNNAMED:
        gaps.append(f"In {path}, give your own fit: no run says which file defines it.")
    if "data" not in study:
        gaps.append(f"In {path}, give data: the run does not say where its photos are.")
    return gaps


def _member(source: Source, folder: Path) -> dict[str, Any]:
    keys = asdict(source)
    for key in ("model", "checkpoint", "quantized", "class_names", "detector"):
        if keys[key] and Path(keys[key]).is_absolute():
            keys[key] = relative(keys[key], folder)
    return keys


def _list_beside(study: Path) -> Path:
    return study.with_name(f"{study.stem}.fitted.json")


def _excluded(joined: Joined, fitting: np.ndarray) -> tuple[set[str], list[str]]:
    """The fitting images with their groups and copies, and whatever the runs left out before."""
    codes = joined.groups.codes
    ids = {joined.images.ids[i] for i in np.flatnonzero(np.isin(codes, codes[fitting]))}
    gaps = []
    for earlier in filter(None, {run.info.options.get("exclude") for run in joined.runs}):
        if Path(earlier).is_file():
            ids |= read_ids(Path(earlier))
        else:
            gaps.append(f"{earlier} is not at hand, so the study keeps the photos that it lists.")
    return ids, gaps


def _functions(joined: Joined) -> dict[str, str | None]:
    """Where each of the user's own corruptions is defined, if it is not read from files."""
    made = joined.own_corruptions
    functions: dict[str, str | None] = {n: None for n in made if made[n].origin != "files"}
    # A run that swept a function outranks one that was only calibrated on it.
    for swept in (False, True):
        for info in (run.info for run in reversed(joined.runs)):
            stored = info.options.get("corruptions", {})
            functions |= {n: stored[n] for n in stored if (n in info.own_corruptions) == swept}
    return functions


def _is_ready(target: Target) -> bool:
    try:
        return read_target(target.name) == target
    except UserError:
        return False


def _source(joined: Joined, selection: Selection, member: str) -> Source | None:
    weights = {r.info.members[member].weights for r in joined.runs if member in r.info.members}
    for manifest in _manifests(joined, selection):
        exported = manifest.members.get(member)
        if exported and weights <= {None, exported.weights}:
            source = replace(exported.source, name=member)
            # An export refuses a quantized file that no variant uses.
            used = selection.choice.precisions[member] in ("int8", "fp8")
            return source if used else replace(source, quantized=None)
    return None


def _manifests(joined: Joined, selection: Selection) -> Iterator[Manifest]:
    exports = [Path(run.info.export) for run in joined.runs if run.info.export]
    for folder in (*exports, *(Path(file).parent for file in selection.timings)):
        if (folder / "manifest.json").is_file():
            yield Manifest.open(folder)


def _given(value: Any) -> Any:
    """Drop unset values, recursively, since TOML has no null."""
    if isinstance(value, dict):
        return {key: _given(entry) for key, entry in value.items() if entry not in (None, {})}
    return list(map(_given, value)) if isinstance(value, list | tuple) else value

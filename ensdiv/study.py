"""A study: export, build, sweep and compare, from one TOML file."""

import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ensdiv.compare import Comparison, compare
from ensdiv.conditions import parse_conditions
from ensdiv.console import say
from ensdiv.data.photos import find_photos
from ensdiv.errors import UserError, unknown
from ensdiv.manifest import Source, ensembles_of
from ensdiv.quantize.plan import Recipe
from ensdiv.runners import choose_backend
from ensdiv.storage import first_problem
from ensdiv.sweep import sweep
from ensdiv.sweep.inputs import choose_conditions
from ensdiv.verdict import Limits

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PACKAGE = Path(__file__).parent
_READY = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "export"
"""A wheel carries a copy of the checkout's export/ folder."""


@dataclass(frozen=True)
class Study:
    members: tuple[Source, ...]
    name: str = "study"
    precision: tuple[str, ...] | str | None = None
    mixes: dict[str, dict[str, str]] = field(default_factory=dict)
    ensembles: tuple[tuple[str, ...], ...] | None = None
    conditions: tuple[str, ...] | str | None = None
    data: Path | None = None
    imagenet_c: Path | None = None
    calib: Path | None = None
    limit: int | None = None
    seed: int = 0
    keep_logits: int = 1000
    backend: str = "auto"
    device: str = "auto"
    batch: int | None = None
    recipe: Recipe = field(default_factory=Recipe)
    limits: Limits = field(default_factory=Limits)


def read_study(study: str | Path) -> Study:
    """A file, or a ready study by name. Paths in a file are relative to it."""
    ready = {path.stem: path for path in _READY.glob("*.toml")}
    path = Path(study) if Path(study).is_file() else ready.get(str(study))
    if path is None:
        raise UserError(
            f"There is no study file {study}. The ready ones: {', '.join(sorted(ready))}."
        )
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(
            f"{path} is not TOML in UTF-8: {error}. Put a Windows path in 'single quotes'."
        ) from error

    if isinstance(members := table.get("members"), list):
        table["members"] = [vars(Source.parse(m)) if isinstance(m, str) else m for m in members]
        for member in table["members"]:
            _refuse_unknown_keys(member, Source, path)
    for entries, kind in (
        (table, Study),
        (table.get("recipe"), Recipe),
        (table.get("limits"), Limits),
    ):
        _refuse_unknown_keys(entries, kind, path)
    try:
        parsed = TypeAdapter(Study).validate_python({"name": path.stem, **table})
    except ValidationError as error:
        raise UserError(f"In {path}, {first_problem(error)}. See docs/studies.md.") from error

    def beside(file: str | Path) -> Path:
        return path.parent / Path(file).expanduser()

    def located(source: Source) -> Source:
        local = replace(source, model=str(beside(source.model)))
        source = local if local.is_local else source
        checkpoint, quantized = (
            f and str(beside(f)) for f in (source.checkpoint, source.quantized)
        )
        return replace(source, checkpoint=checkpoint, quantized=quantized)

    folders: dict[str, Any] = {
        key: beside(table[key]) for key in ("data", "imagenet_c", "calib") if key in table
    }
    return replace(parsed, members=tuple(map(located, parsed.members)), **folders)


def run(
    study: str | Path | Study,
    out: str | Path | None = None,
    engines: str | Path | None = None,
    **settings: Any,
) -> Comparison:
    """Do whatever of a study is not up to date. `settings` override the file's keys.

    The export goes to `engines/<name>` and the results to `runs/<name>`, unless told otherwise.
    """
    study = replace(study if isinstance(study, Study) else read_study(study), **settings)
    out, engines = out or Path("runs", study.name), engines or Path("engines", study.name)
    if study.data is None:
        raise UserError("The study has no photos. Pass --data DIR, laid out as <class>/<file>.")
    # The export can take an hour, so whatever would stop the sweep is looked for first.
    find_photos(study.data)
    if study.imagenet_c:
        choose_conditions(study.imagenet_c, study.conditions)
    elif study.conditions is not None:
        parse_conditions(study.conditions)
    ensembles_of((source.member for source in study.members), study.ensembles)
    backend = choose_backend(study.backend, study.device)
    if study.precision is None and not study.calib:
        say("There are no --calib photos, so the variants are fp32 and fp16, and not int8.")

    from ensdiv.export import export

    export(
        study.members,
        engines,
        precision=study.precision,
        calib=study.calib,
        recipe=study.recipe,
        mixes=study.mixes,
        engines=backend.name == "tensorrt",
        max_batch=study.batch,
    )
    sweep(
        engines,
        study.data,
        out,
        imagenet_c=study.imagenet_c,
        conditions=study.conditions,
        ensembles=study.ensembles,
        limit=study.limit,
        seed=study.seed,
        keep_logits=study.keep_logits,
        backend=study.backend,
        device=study.device,
        batch=study.batch,
    )
    return compare(out, limits=study.limits)


def _refuse_unknown_keys(table: object, kind: Any, path: Path) -> None:
    known = [entry.name for entry in fields(kind)]
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            raise UserError(f"In {path}: {unknown('key', key, known)}")

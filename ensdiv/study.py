"""A study: export, build, bench, sweep and compare, from one TOML file."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ensdiv import own_code
from ensdiv.analysis.run_limits import REQUIREMENTS, RunLimits
from ensdiv.bench import bench
from ensdiv.compare import Comparison, compare
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.formats import toml_files
from ensdiv.formats.frame import IMAGENET
from ensdiv.formats.manifest import Source, ensembles_of
from ensdiv.formats.report_files import withdraw, withdraw_study
from ensdiv.options.declare import FilePath, changed
from ensdiv.options.export import ExportOptions
from ensdiv.options.limits import Limits
from ensdiv.options.recipe import Recipe
from ensdiv.options.sweep import CombiningOptions, SweepOptions
from ensdiv.options.timing import Settings
from ensdiv.ranking import Ranker
from ensdiv.records.combiner import Combiner, checked
from ensdiv.records.info import REFERENCES
from ensdiv.runners import choose_backend
from ensdiv.sweep.command import claim_run, host_for, sweep
from ensdiv.sweep.inputs import check_data
from ensdiv.tasks import TASKS, task_for


@dataclass(frozen=True, kw_only=True)
class Study(SweepOptions, ExportOptions):
    """Every option of an export and of a sweep is a key too."""

    members: tuple[Source, ...]
    name: str = "study"
    data: FilePath = None
    mixes: dict[str, dict[str, str]] = field(default_factory=dict)
    ensembles: tuple[tuple[str, ...], ...] | None = None
    combiners: dict[str, Combiner] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    limits: Limits = field(default_factory=Limits)
    bench: Settings | None = None
    """Nothing is timed without it, or a latency limit."""
    release: FilePath = None
    """The run of an earlier release, to judge against too."""

    @property
    def task(self) -> str:
        return task_for(*self.members).name

    def only(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}


def read_study(study: str | Path) -> Study:
    """A file, or a ready study by name. Paths in a file are relative to it."""
    path = toml_files.find(study, "study", "export")
    table = _with_release(toml_files.read_table(path))
    tables = {"recipe": Recipe, "limits": Limits, "bench": Settings}
    parts: list[tuple[object, type]] = [(table.get(key), kind) for key, kind in tables.items()]
    members = table.get("members")
    if isinstance(members, list):
        table["members"] = [vars(Source.parse(m)) if isinstance(m, str) else m for m in members]
        parts += [(member, Source) for member in table["members"]]
    combiners = table.get("combiners")
    if isinstance(combiners, dict):
        parts += [(combiner, Combiner) for combiner in combiners.values()]
    for entries, kind in parts:
        toml_files.refuse_unknown_keys(entries, kind, path)
    toml_files.refuse_unknown_keys(table, Study, path, REQUIREMENTS)
    limits = table.get("limits", {})
    if isinstance(limits, dict):  # They may be typed as "1%".
        if REQUIREMENTS in limits:
            raise UserError(f"In {path}, write [[{REQUIREMENTS}]] by itself, outside [limits].")
        table["limits"] = asdict(Limits(**limits, requirements=table.pop(REQUIREMENTS, None)))
    parsed = toml_files.parsed(table, Study, path, "docs/studies.md")

    def beside(file: str | Path) -> Path:
        # A file from Windows may have its separators.
        return path.parent / Path(str(file).replace("\\", "/")).expanduser()

    def located(source: Source) -> Source:
        local = replace(source, model=str(beside(source.model)))
        source = local if local.is_local else source
        files: dict[str, Any] = {
            key: getattr(source, key) for key in ("checkpoint", "quantized", "class_names")
        }
        if source.detector and ":" in source.detector:
            source = replace(source, detector=own_code.located(source.detector, path.parent))
        files = {key: file and str(beside(file)) for key, file in files.items()}
        return replace(source, **files)

    paths: dict[str, Any] = {key: beside(file) for key, file in parsed.paths().items()}
    if parsed.target and beside(parsed.target).is_file():
        paths["target"] = str(beside(parsed.target))
    given = parsed.corruptions
    if given:
        paths["corruptions"] = {n: own_code.located(str(given[n]), path.parent) for n in given}
    if parsed.fit_function:
        paths["fit"] = own_code.located(str(parsed.fit), path.parent)
    return replace(parsed, members=tuple(map(located, parsed.members)), **paths)


def run(
    study: str | Path | Study,
    out: str | Path | None = None,
    engines: str | Path | None = None,
    **settings: Any,
) -> Comparison:
    """Do whatever of a study is not up to date. `settings` override the file's keys.

    The export goes to `engines/<name>` and the results to `runs/<name>`, unless told otherwise.
    """
    settings = _with_release(settings)
    if out:
        withdraw(Path(out))
    elif not isinstance(study, Study) and "name" not in settings:
        withdraw_study(study)
    written = study if isinstance(study, Study) else read_study(study)
    withdraw(Path(out or Path("runs", settings.get("name", written.name))))
    study = changed(written, settings)
    if written.corruptions and study.corruptions:  # Each is overridden by itself.
        study = replace(study, corruptions=written.corruptions | study.corruptions)
    out, engines = out or Path("runs", study.name), engines or Path("engines", study.name)
    if study.data is None:
        raise UserError("The study has no photos. Pass --data DIR, laid out as <class>/<file>.")
    # The export can take an hour, so whatever would stop the sweep is looked for first.
    if study.release:
        _check_release(Path(study.release), Path(out))
    claim_run(Path(out))
    imagenet = all(member.is_timms and not member.size for member in study.members)
    check_data(study.data, study, IMAGENET if imagenet else None, TASKS[study.task])
    limits = RunLimits.of(Path(out)).with_study(study.limits).checked(TASKS[study.task], None)
    checked(
        study.combiners,
        ensembles_of((s.member for s in study.members), study.ensembles),
        study.task,
    )
    host_for(study)
    backend = None if study.scheduler else choose_backend(study.backend, study.device).name
    if study.precision is None and not study.calib:
        say(f"Without --calib photos, the variants are {study.reference} and fp16, and not int8.")

    from ensdiv.export import export

    exporting = study.part(ExportOptions) | {"max_batch": study.max_batch or study.batch}
    exporting |= study.only("recipe", "mixes")
    export(study.members, engines, engines=backend == "tensorrt", **exporting)
    joined = study.only("ensembles", "combiners")
    if timing := _timing(study, limits):
        running = study.part(CombiningOptions)
        bench(engines, study.data, settings=timing, reuse=True, reading=study, **joined, **running)
    sweep(engines, study.data, out, limits=study.limits, **joined, **study.part(SweepOptions))
    release = study.release and Path(study.release)
    fit = study.fit_function
    return compare(out, reference=release, fit=fit, rank_layers=Ranker(study.corruptions, fit))


def _with_release(keys: dict[str, Any]) -> dict[str, Any]:
    """A `reference` that names no precision is an earlier run."""
    reference = keys.get("reference", REFERENCES[0])
    if not isinstance(reference, str | Path) or str(reference).strip().lower() in REFERENCES:
        return keys
    return {key: v for key, v in keys.items() if key != "reference"} | {"release": reference}


def _check_release(release: Path, out: Path) -> None:
    if not (release / "run.json").is_file():
        raise UserError(
            f"The reference {str(release)!r} is neither fp32, tf32 nor a run's folder. Give one."
        )
    if out.exists() and out.samefile(release):
        raise UserError(
            f"{release} is the reference, and the new run would replace it. Give another --out."
        )


def _timing(study: Study, limits: Limits) -> Settings | None:
    if limits.latency is None:
        return study.bench
    settings = study.bench or Settings(batches=())
    return replace(settings, samples=settings.samples or 1000)  # enough for the limit's p99

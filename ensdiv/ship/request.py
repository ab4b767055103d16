"""Settle what is to be shipped, from an export and flags, or from a study."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ensdiv import study as studies
from ensdiv.analysis.run_frames import frame_of
from ensdiv.analysis.run_limits import RunLimits, stated
from ensdiv.conditions import parse_conditions
from ensdiv.console import say
from ensdiv.data.exclusion import read_ids
from ensdiv.errors import UserError, unknown
from ensdiv.formats.card import in_frame
from ensdiv.formats.manifest import Manifest, Source, ensembles_of
from ensdiv.options.corruptions import Given
from ensdiv.options.declare import FilePath
from ensdiv.options.ship import ShipOptions
from ensdiv.records import Combiner, Run, ensemble_name
from ensdiv.records.combiner import PLAIN_MEAN, checked
from ensdiv.records.info import FP32, REFERENCES, TF32
from ensdiv.tasks import task_for, task_of


@dataclass(frozen=True)
class Request:
    folder: Path
    manifest: Manifest
    members: tuple[str, ...]
    """The members' names, sorted."""
    variant: str
    combiner: Combiner
    run: Run | None
    outdated: tuple[str, ...] = ()
    """A sentence on each way in which the run differs from its study."""
    bench: FilePath = None
    raw: bool = False
    fit: Given | None = None
    corruptions: dict[str, Given] | None = None
    """Both are the user's functions, as the command or its study names them."""

    @property
    def subject(self) -> str:
        return ensemble_name(self.members)

    @property
    def models(self) -> list[tuple[str, str]]:
        """Each member, with its precision."""
        return [(member, self.manifest.precisions(self.variant)[member]) for member in self.members]

    @property
    def graphs(self) -> dict[str, str]:
        """The SHA-256 of each member's graph."""
        return {model[0]: self.manifest.graph(*model).sha256 for model in self.models}

    @property
    def is_one_engine(self) -> bool:
        """Whether `bench` times it as one engine, besides as its members' separate engines."""
        adds_nodes = len(self.members) > 1 or task_of(self.manifest).ship.picks
        return adds_nodes and self.combiner.first is None and not self.raw

    def records_in(self, run: Run) -> Run:
        """The run itself, or its audit for FP32 beside a TF32 reference."""
        return (run.audit or run) if self.variant == FP32 else run

    def __str__(self) -> str:
        return f"{self.subject} in {self.variant}"


def read_request(source: Path, options: ShipOptions) -> Request:
    if not source.exists():
        raise UserError(
            f"{source} does not exist. Give the --out folder of `ensdiv export`, or a study file."
        )
    request = _of_export(source, options) if source.is_dir() else _of_study(source, options)
    if TF32 in dict(request.models).values():
        raise UserError(
            f"{request} cannot be shipped, as no graph can ask for {TF32}: it is a way to run the "
            f"{FP32} graph. Ship {FP32}, or a narrower precision."
        )
    task = task_of(request.manifest)
    if options.raw and not task.ship.picks:
        raise UserError(
            f"--raw does not serve {task.member}s, which have no candidates. Leave it out."
        )
    fit = options.fit or request.fit
    corruptions = (request.corruptions or {}) | (options.corruptions or {})
    return replace(request, bench=options.bench, raw=options.raw, fit=fit, corruptions=corruptions)


def _of_export(folder: Path, options: ShipOptions) -> Request:
    if options.engines:
        raise UserError(f"--engines is for a study, and {folder} is an export. Leave it out.")
    manifest, run = Manifest.open(folder), Run.open(options.run) if options.run else None
    if not options.variant:
        raise UserError(f"Give the --variant to ship. {folder} has {', '.join(manifest.variants)}.")
    [variant] = manifest.choose([options.variant])
    members = _members(options, manifest, run.info.ensembles if run else None)
    combiners = run.info.combiners_of(variant) if run else {}
    combiner = combiners.get(ensemble_name(members), PLAIN_MEAN)
    return Request(folder, manifest, members, variant, combiner, run)


def _of_study(path: Path, options: ShipOptions) -> Request:
    """What a study ships. An existing run is not repeated, as flags may have changed its data."""
    study = studies.read_study(path)
    folder = Path(options.run or Path("runs", study.name))
    if not options.run and not (folder / "run.json").is_file():
        say(f"There is no {folder} yet, so the study is run first.")
        names = ("data", "imagenet_c", "corruptions", "fit")
        given = {name: getattr(options, name) for name in names}
        studies.run(study, folder, options.engines, **{k: v for k, v in given.items() if v})
    run, export = Run.open(folder), Path(options.engines or Path("engines", study.name))
    if not options.engines and run.info.export and Path(run.info.export).is_dir():
        export = Path(run.info.export)
    manifest = Manifest.open(export)

    sources = {source.member: source for source in study.members}
    exported = {name: member.source for name, member in manifest.members.items()}
    mixes = {name: manifest.variants.get(name) for name in study.mixes}
    if _origins(sources) != _origins(exported) or any(
        _lowered(mix) != mixes[name] for name, mix in study.mixes.items()
    ):
        raise UserError(
            f"{export} has other members or precisions than {path}. Bring it up to date with "
            "`ensdiv run`, or give the study's --run and --engines."
        )
    judged = [name for name in manifest.variants if name not in REFERENCES] or [FP32]
    if not options.variant and len(judged) > 1:
        raise UserError(f"Give the --variant to ship. {path} has {', '.join(manifest.variants)}.")
    [variant] = manifest.choose([options.variant or judged[0]])
    ensembles = ensembles_of(sources, study.ensembles)
    members = _members(options, manifest, ensembles)
    combiners = checked(study.combiners, ensembles, manifest.task)
    is_plain = study.plain_reference and variant == FP32
    combiner = PLAIN_MEAN if is_plain else combiners.get(ensemble_name(members), PLAIN_MEAN)
    gaps = *_outdated(study, run, manifest), *_retrained([sources[m] for m in members], manifest)
    request = Request(export, manifest, members, variant, combiner, run, gaps)
    return replace(request, fit=study.fit_function, corruptions=study.corruptions)


def _origins(sources: dict[str, Source]) -> dict[str, tuple[str, str]]:
    """Each member's file names, without folders, as a study and its export may have moved."""
    return {n: (Path(s.model).name, Path(s.checkpoint or "").name) for n, s in sources.items()}


def _lowered(mix: dict[str, str]) -> dict[str, str]:
    return {member: precision.strip().lower() for member, precision in mix.items()}


def _outdated(study: studies.Study, run: Run, manifest: Manifest) -> Iterator[str]:
    held = RunLimits.of(run.folder)
    # Those that `compare` loosened after this very study was run are the user's choice.
    if stated(study.limits) != held.study and held.with_study(study.limits).given != held.given:
        yield f"{run.folder} was made with other limits than the study's."
    if study.exclude and not set(run.images.ids).isdisjoint(read_ids(Path(study.exclude))):
        yield f"{run.folder} includes the photos that the study leaves out."
    if study.train and not run.info.training:
        yield f"{run.folder} was not checked against the study's training set."
    if {name.lower() for name in study.slices or ()} - run.images.slices.keys():
        yield f"{run.folder} lacks some of the study's slices."
    if (study.group or study.group_pattern) and not run.images.groups:
        yield f"{run.folder} lacks the study's groups."
    if study.conditions:
        try:
            asked = parse_conditions(study.conditions, run.info.conditions)
        except UserError:  # It names one of the user's own that the run does not have.
            asked = None
        if asked is None or not set(asked) <= set(run.info.conditions):
            yield f"{run.folder} lacks some of the study's conditions."
    frame = frame_of(manifest, run)
    if str(frame.overridden(study)) != str(frame):
        yield f"{run.folder} has another fit than the study's: {frame}."
    if study.calib and study.recipe != manifest.recipe:
        yield "The export was quantized with another recipe than the study's."


def _retrained(sources: list[Source], manifest: Manifest) -> Iterator[str]:
    """A sentence on each member whose local weights have changed since the export."""
    for source in sources:
        if Path(source.checkpoint).is_file() if source.checkpoint else source.is_local:
            member = task_for(source).members.load(source)
            now, _ = in_frame(member.digest(), member.card, manifest.frame)
            if now != manifest.members[source.member].weights:
                yield f"The weights or the input of {source.member} have changed since its export."


def _members(
    options: ShipOptions, manifest: Manifest, ensembles: Collection[Collection[str]] | None
) -> tuple[str, ...]:
    asked = options.ensemble
    if not asked:
        groups = ensembles_of(manifest.members) if ensembles is None else ensembles
        names = list(map(ensemble_name, groups)) or list(manifest.members)
        if len(names) > 1:
            raise UserError(f"Give the --ensemble to ship, such as one of {', '.join(names)}.")
        asked = names[0]
    members = [name.strip() for name in (asked.split("+") if isinstance(asked, str) else asked)]
    if len(members) > 1:
        return ensembles_of(manifest.members, [members])[0]
    if members[0] not in manifest.members:
        raise unknown("member", members[0], manifest.members)
    return (members[0],)

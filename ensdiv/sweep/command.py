"""`ensdiv sweep`: describe the run, find what it lacks, and do that."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from ensdiv.analysis import run_limits
from ensdiv.analysis.run_limits import RunLimits
from ensdiv.conditions import CLEAN, Condition
from ensdiv.console import say
from ensdiv.errors import UserError
from ensdiv.formats.manifest import TF32, Manifest, ensembles_of
from ensdiv.formats.repair import merged
from ensdiv.options.declare import changed, with_options
from ensdiv.options.limits import Limits
from ensdiv.options.sweep import SHARD_SIZE, JobOptions, SweepOptions
from ensdiv.records import Combiner, Run, RunInfo, timings
from ensdiv.records.combiner import checked
from ensdiv.records.info import FP32, Audited
from ensdiv.report import provable
from ensdiv.storage import atomic, exclusive, read_json, shared
from ensdiv.storage.ownership import claim
from ensdiv.sweep import rounds, shipped, tuning, work
from ensdiv.sweep.compute import compute
from ensdiv.sweep.forecast import forecast
from ensdiv.sweep.inputs import NO_PASS, Inputs, carried_over, choose_inputs
from ensdiv.sweep.reuse import with_stored_variants
from ensdiv.sweep.setup import Setup, Sweep, announce, compiling, describe, prepare, variants_of
from ensdiv.sweep.worker import Host, ThisProcess
from ensdiv.tasks import task_of


@with_options
def sweep(
    folder: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    ensembles: Iterable[Iterable[str]] | None = None,
    combiners: Mapping[str, Combiner] | None = None,
    limits: Limits | None = None,
    options: JobOptions,
) -> Run:
    """Sweep an export or a shipment over the photos in `data`. Finished units are reused.

    `ensembles` defaults to every pair, and `keep_logits=None` keeps the logits of all images.
    `limits` join those that the run holds, on which `compare` and `until_decided` decide.
    """
    origin, out = shipped.origin_in(Path(folder)), Path(out)
    if origin:
        options = shipped.settled(origin, options, ensembles, combiners, out)
        ensembles, combiners = [origin.members] if origin.members[1:] else [], origin.combiners
    manifest = origin.export if origin else Manifest.open(Path(folder))
    variants, groups = variants_of(manifest, options), ensembles_of(manifest.members, ensembles)
    combiners, unstarted = checked(combiners, groups, manifest.task), host_for(options)
    if not options.dry_run:
        claim_run(out)
    # Absolute paths, as workers have another working folder.
    folder, data = Path(folder).resolve(), Path(data).resolve()
    options = changed(options, {name: path.resolve() for name, path in options.paths().items()})
    inputs = choose_inputs(data, manifest, options, out, origin.training if origin else None)
    # A misspelt class should not wait for `compare`.
    held = RunLimits.of(out).with_study(limits)
    held.checked(task_of(manifest), None if options.unlabelled else inputs.images)
    options = replace(options, shard_size=_shard_size(out, inputs, options.shard_size))
    if not task_of(manifest).scores.keeps_outputs:
        options = replace(options, keep_logits=0)

    with unstarted as host, ExitStack() as locks, ExitStack() as starting:
        exact = host.call(prepare, folder, [FP32], options) if options.reference == TF32 else None
        setup = host.call(shipped.prepare if origin else prepare, folder, variants, options)
        setup = compiling(setup, len(inputs.images) * len(inputs.conditions), options.compile)
        beside_others = False
        if options.array_job and not options.dry_run:
            beside_others = locks.enter_context(shared(out, *options.array_job, starting))
        elif not options.dry_run:
            locks.enter_context(exclusive(out))
        if not options.dry_run:
            RunLimits.of(out).with_study(limits).save(out)

        if options.unlabelled and options.dry_run:
            say("A dry run labels no frames, so it counts finished work as left too.")
        elif options.unlabelled:
            fp32 = exact or host.call(prepare, folder, [FP32], options)
            inputs = _model_labelled(host, fp32, inputs, out / "labels", options)
            options = replace(options, unlabelled=False, labels=out.resolve())

        inputs, breaks = carried_over(inputs, out, options, keep_order=options.until_decided)
        if options.until_decided:
            ends = rounds.round_breaks(len(inputs.images), inputs.images.groups)
            breaks = tuple(sorted({*breaks, *ends}))
        info = replace(
            describe(setup, inputs, options, groups, breaks),
            combiners=combiners,
            plain_reference=options.plain_reference and bool(combiners),
            data=str(data),
            of_shipment=bool(origin),
            audited=exact
            and Audited(min(options.audit, len(inputs.images)), exact.executions[FP32]),
        )
        with suppress(
            UserError, OSError
        ):  # Another export does not undo the tries on these images.
            tried = read_json(out / "run.json", RunInfo).repairs
            info = replace(info, repairs=merged(tried, info.repairs))
        run = Run(out, info, inputs.images)
        described = Sweep(setup, inputs, run, with_stored_variants(run))
        announce(described)
        _say_what_can_pass(run, held.limits, options.until_decided)
        if beside_others and Run.open(out).stored_info != described.run.stored_info:
            raise UserError(
                f"Another job is sweeping into {out} with other settings, data or hardware. Give "
                "all jobs the same, or use another folder."
            )
        if not options.dry_run:
            RunLimits.of(out).with_sweep(described.run).save(out)
        run = _finish(host, described, options, held.limits, started=starting.close)
        if exact:
            _audit(host, exact, inputs, run, options)
    if not options.dry_run:
        say(f"The records are in {out}.")
    return run


def claim_run(out: Path) -> None:
    """Stop if a file of the user's is where a sweep writes. Units are checked in `_finish`."""
    Run.claim(out)
    claim([out / timings.FILE, out / tuning.FILE, out / run_limits.FILE])


def _say_what_can_pass(run: Run, limits: Limits, until_decided: bool) -> None:
    # A shipment's limits are those of its reference's run, which is not at hand.
    if set(run.info.variants) == {run.info.reference} or run.info.of_shipment:
        return
    sample = provable.Sample.of_run(run, len(rounds.looks_at(run.images)) if until_decided else 1)
    obstacles = [*provable.unswept(sample, limits), *provable.out_of_reach(sample, limits)]
    for text in obstacles:
        say(f"{NO_PASS} {text}")
    if not obstacles:
        say(provable.within_reach(sample))


def host_for(options: SweepOptions) -> AbstractContextManager[Host]:
    """The context of this process or of a Dask cluster. Nothing starts until it is entered."""
    if not options.devices and options.scheduler is None:
        return nullcontext(ThisProcess())
    if not find_spec("distributed"):
        raise UserError("Several devices need Dask. Run: pip install 'dask[distributed]'")
    from ensdiv.sweep.cluster import connect

    return connect([str(name) for name in options.devices or ()], options.scheduler)


def _shard_size(out: Path, inputs: Inputs, asked: int) -> int:
    """The shard size. By default a stored run keeps its own, so that its units stay valid."""
    if asked == SHARD_SIZE:
        with suppress(UserError, OSError):
            asked = read_json(out / "run.json", RunInfo).shard_size
    return min(asked, inputs.frame.at_most(SHARD_SIZE))


def _finish(
    host: Host, sweep: Sweep, options: JobOptions, limits: Limits, started: Callable[[], None]
) -> Run:
    """Compute what the run lacks. `started` lets the next job of an array start."""
    run, array_job = sweep.run, options.array_job
    if options.dry_run:
        items = work.lacking(sweep, array_job)
        decided = options.until_decided and rounds.already_decided(run, limits, items)
        if not decided:
            say(forecast(host, sweep, items))
        return decided or run

    def begin() -> Sweep:
        run.save()
        timed = sweep.setup.folder / timings.FILE
        if timed.is_file():  # It travels home with the run.
            with atomic(run.folder / timings.FILE) as scratch:
                shutil.copyfile(timed, scratch)
        tuned = tuning.tuned(host.call, sweep)
        started()
        return tuned

    stored = any((run.folder / name).exists() for name in ("run.json", "records", "logits"))
    if isinstance(host, ThisProcess) and not (stored or array_job or options.until_decided):
        # With nothing to lose, the first batches need not wait until all files are checked.
        with work.checked_meanwhile(sweep) as (items, raise_mistake):
            compute(host, begin(), items, raise_mistake)
    else:
        # Missing files should show before `run.json` changes, unless a job array waits for that.
        begun = begin() if array_job else None
        items = work.lacking(sweep, array_job)
        decided = options.until_decided and rounds.already_decided(run, limits, items)
        if decided:
            return decided
        work.discard_outdated(run, items)
        sweep = begun or begin()

        def advance(images: Mapping[Condition, int]) -> None:
            nonlocal items, sweep
            now, items = work.split(sweep.run, items, images)
            sweep = compute(host, sweep, now)

        if options.until_decided:
            run = rounds.until_decided(run, limits, advance)
        else:
            compute(host, sweep, items)
    return run


def _audit(host: Host, exact: Setup, inputs: Inputs, run: Run, options: JobOptions) -> None:
    """Compute what the run's audit lacks, as far as each condition went."""
    audit = run.audit
    assert audit is not None
    say(f"The audit in {FP32}:")
    sweep = Sweep(exact, inputs.arranged(range(len(audit.images))), audit)
    items = work.lacking(sweep, options.array_job)
    stopping = run.info.stopping
    if stopping and stopping.stops:
        stops = {condition: stopping.stops[str(condition)] for condition in run.info.conditions}
        items, _ = work.split(audit, items, stops)
    if options.dry_run:
        say(forecast(host, sweep, items))
    elif items:
        run.discard_conclusions()
        work.discard_outdated(audit, items)
        compute(host, sweep, items)


def _model_labelled(
    host: Host, setup: Setup, inputs: Inputs, out: Path, options: SweepOptions
) -> Inputs:
    """Label frames with the clean prediction of all the FP32 members together.

    The predictions are a run of their own in `out`, which resumes like any other.
    """
    say("The frames have no labels, so the FP32 ensemble's clean prediction stands in.")
    options = SweepOptions(seed=options.seed, shard_size=options.shard_size, keep_logits=0)
    clean, breaks = carried_over(replace(inputs, conditions=(CLEAN,), folders={}), out, options)
    members = tuple(sorted(setup.manifest.members))
    info = describe(setup, clean, options, (members,) if len(members) > 1 else (), breaks)
    run = Run(out, info, clean.images)
    labelling = Sweep(setup, clean, run)
    items = work.lacking(labelling)
    work.discard_outdated(run, items)
    run.save()
    compute(host, labelling, items)
    records = run.records(FP32, CLEAN)
    assert records is not None
    rows = {id: row for row, id in enumerate(run.images.ids)}
    places, labels = [rows[id] for id in inputs.images.ids], task_of(info).labels
    return replace(inputs, images=labels.from_answers(inputs.images, records.scores, places))

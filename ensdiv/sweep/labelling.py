"""Label frames that have no labels, with the clean prediction of all the FP32 members together."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ensdiv.conditions import CLEAN
from ensdiv.console import say
from ensdiv.records import Images, Run
from ensdiv.sweep.carry import carried_over
from ensdiv.sweep.complete import Compute, complete, discard_outdated, lacking
from ensdiv.sweep.describe import describe
from ensdiv.sweep.inputs import Inputs
from ensdiv.sweep.setup import Setup


def model_labelled(
    inputs: Inputs,
    setup: Setup,
    out: Path,
    seed: int,
    shard_size: int,
    station: Callable[[Setup, Run, Inputs], Compute],
) -> Inputs:
    """The predictions are a run of their own in `out`, which resumes like any other."""
    say("The frames have no labels, so the FP32 ensemble's clean prediction stands in.")
    clean = replace(inputs, conditions=(CLEAN,), folders={})
    clean, breaks = carried_over(clean, out, seed, shard_size, keep_order=False)
    members = tuple(sorted(setup.manifest.members))
    info = describe(
        setup,
        clean,
        {"seed": seed},
        ensembles=(members,) if len(members) > 1 else (),
        shard_size=shard_size,
        keep_logits=0,
        breaks=breaks,
    )
    run = Run(out, info, clean.images)
    tasks = lacking(run, clean)
    discard_outdated(run, tasks)
    run.save()
    complete(run, tasks, setup.variants, station(setup, run, clean))
    records = run.records("fp32", CLEAN)
    assert records is not None
    rows = {id: row for row, id in enumerate(run.images.ids)}
    labels = records.scores.top[-1, [rows[id] for id in inputs.images.ids]].astype("i8")
    return replace(inputs, images=Images(inputs.images.ids, labels), awaits_labels=False)

"""`ensdiv ship`: join a judged ensemble into one graph, check that, and describe it."""

from dataclasses import replace
from pathlib import Path

from ensdiv.analysis.run_frames import frame_of
from ensdiv.console import say
from ensdiv.data.ready_frame import frame_as_swept
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Graph
from ensdiv.graph.ensemble_probe import Call, Probes, check_joined
from ensdiv.options.declare import with_options
from ensdiv.options.ship import ShipOptions
from ensdiv.records.info import keeps_size
from ensdiv.records.shipment import FILE, Shipment, Stage, stages_of
from ensdiv.records.shipment_files import recover, require_replaceable, swapping
from ensdiv.runners.joined import on_cpu
from ensdiv.ship.card import EnsembleCard, describe, write_card
from ensdiv.ship.origin import origin_of
from ensdiv.ship.probes import has_both_branches, made_up
from ensdiv.ship.request import Request, read_request
from ensdiv.ship.run_verdict import RunVerdict, run_verdict
from ensdiv.ship.update import require_no_failure
from ensdiv.ship.validation import Replay, replay
from ensdiv.storage import write_json
from ensdiv.tasks import task_of

_REFUSALS = {
    "fail": ("it failed", "Ship another variant."),
    "inconclusive": ("it has not passed", "`ensdiv compare` says what would settle it."),
    "not covered": (
        "no run covers it",
        "Judge it with `ensdiv sweep` or `ensdiv run`, and give that run as --run.",
    ),
}
"""For each outcome that is refused, its cause and its fix."""


@with_options
def ship(source: str | Path, out: str | Path, *, options: ShipOptions) -> EnsembleCard:
    """Write one ensemble of an export or of a study file to `out`, with its card.

    What `out` held stays as it was until the new graphs have passed their checks.
    """
    out = Path(out)
    recover(out)
    require_replaceable(out)
    request = read_request(Path(source), options)
    require_no_failure(out, request)
    verdict = run_verdict(request)
    if not (verdict.is_cleared or options.force):
        cause, fix = _REFUSALS[verdict.outcome]
        raise _refused(request, cause, *verdict.reasons, fix)

    with swapping(out) as scratch:
        card = _write(request, verdict, options, scratch)
    say(f"Wrote {', '.join(card.files)} and the card to {out}: {request}.")
    say("\n".join((*card.summary(), *card.checks())))
    return card


def _write(
    request: Request, verdict: RunVerdict, options: ShipOptions, folder: Path
) -> EnsembleCard:
    manifest, run = request.manifest, request.run if verdict.evidence else None
    names = run.images.names if run else ()
    frame = frame_of(manifest, run)
    if request.fit or (run and options.check_images):
        frame = frame_as_swept(frame, request.fit, keeps_size(manifest.task))
    stages = stages_of(request.models, request.combiner, manifest, frame, names, options.raw)
    graphs, calls, unprobed = {}, [], []
    for name, stage in stages.items():
        say(f"Writing and checking {name}.")
        probes = made_up(request, stage)
        graphs[name], call = _checked_graph(request, stage, probes, folder / name)
        calls.append((stage, call))
        if stage.threshold is not None and not has_both_branches(stage, probes):
            unprobed.append(f"The probe images of {name} all lie on one side of its threshold.")
    if run:
        checked = replay(request, run, calls, options)
    else:
        checked = Replay(left_out=("There is no record to hold its answers against.",))
    if not (checked.images or options.force):
        raise _refused(request, "it was checked on none of the run's images", *checked.left_out)
    checked = replace(checked, left_out=(*checked.left_out, *unprobed))

    shipment = Shipment(stages, graphs, manifest.target, origin=origin_of(request, run, frame))
    write_json(folder / FILE, shipment)
    card = describe(request, verdict, shipment, checked, folder)
    write_card(card, folder)
    return card


def _checked_graph(
    request: Request, stage: Stage, probes: Probes, path: Path
) -> tuple[Graph, Call]:
    from ensdiv.graph.ensemble import write_joined  # A board updates a card without ONNX.

    part = task_of(stage).ship
    graph, call = (
        write_joined(request.folder, request.manifest, stage, path, part),
        on_cpu(path, stage),
    )
    error = check_joined(call, stage, probes, (1, 3), path.name, part)
    probes.save_beside(path)
    return replace(graph, error=error), call


def _refused(request: Request, cause: str, *sentences: str) -> UserError:
    return UserError(
        f"{request} is not shipped, as {cause}. {' '.join(sentences)} To ship it all the same, "
        "pass --force, which the card will say."
    )

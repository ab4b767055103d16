"""`card.json` and `card.md`: what was shipped, and what was shown of it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensdiv.analysis.class_names import class_names
from ensdiv.analysis.run_frames import frame_of
from ensdiv.console import printable
from ensdiv.data.photos import as_folder
from ensdiv.formats.frame import Frame
from ensdiv.formats.hardware import with_power_mode
from ensdiv.formats.manifest import Manifest, versions
from ensdiv.records import Combiner, Run
from ensdiv.records.shipment import CARD_JSON, CARD_MARKDOWN, Shipment, Stage, Tensor
from ensdiv.runners.joined import outputs_of
from ensdiv.ship.basis import Basis, kind_of_members, ran_on
from ensdiv.ship.evidence import Evidence
from ensdiv.ship.request import Request
from ensdiv.ship.run_verdict import Outcome, RunVerdict
from ensdiv.ship.validation import Replay
from ensdiv.storage import FORMAT, file_digest, write_json, write_text
from ensdiv.storage.paths import shown, verbatim
from ensdiv.tasks import DEFAULT, TASKS

_MEANINGS: dict[Outcome, str] = {
    "pass": "It passed.",
    "fail": "It FAILED.",
    "inconclusive": "Its verdict is INCONCLUSIVE: it was not shown to keep its limits.",
    "reference": "It has no verdict of its own.",
    "not covered": "It was NOT JUDGED.",
}


@dataclass(frozen=True)
class Input:
    """The frame, which is uint8 RGB as [batch, height, width, 3], and how a photo becomes one."""

    height: int
    width: int
    fit: str
    resize_to: tuple[int, int] | None
    """What a photo is resized to cover, to fill or to fit into, before its centre is cut."""
    interpolation: str | None
    """Both are None where the fit is `own`, which is the user's function."""
    preprocessing: str
    """All of that in words, with any reduction of the photos' bit depth."""

    def is_of(self, preprocessing: str) -> bool:
        """Whether it is a run's. The name of the user's function is no part of that."""
        return self.preprocessing.partition(" (")[0] == preprocessing.partition(" (")[0]


@dataclass(frozen=True)
class ShippedMember:
    name: str
    family: str
    precision: str
    weights_sha256: str
    graph_sha256: str
    temperature: float
    weight: float


@dataclass(frozen=True)
class ShippedGraph:
    file: str
    members: tuple[str, ...]
    """The members, in the order of the outputs' rows."""
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    mac_shares: dict[str, float]
    distance: float
    """The distance of its members' outputs from their own graphs' (see `ensdiv.graph.probe`)."""


@dataclass(frozen=True)
class EnsembleCard:
    forced: bool
    """Whether it needed `--force`: it did not pass, or was checked on no run's images."""
    ensemble: str
    variant: str
    verdict: Outcome
    simulated: bool | None
    """Whether the verdict is of simulated precisions. None where ensdiv has not run it."""
    reasons: tuple[str, ...]
    """Why the verdict is not a pass."""
    files: dict[str, str]
    """The SHA-256 of each graph, and of any side file of weights."""
    input: Input
    graphs: tuple[ShippedGraph, ...]
    """The graphs, in the order in which they run."""
    members: tuple[ShippedMember, ...]
    combiner: Combiner
    """A cascade's `first` and `threshold` are here."""
    class_names: tuple[str | None, ...]
    """None for a class that neither the export nor the run names."""
    judged: Evidence | None
    checked: Replay
    warnings: tuple[str, ...]
    """What TensorRT would reject in the members' graphs, or run in float."""
    versions: dict[str, str]
    task: str = DEFAULT.name
    instructions: tuple[str, ...] = ()
    """What the task adds on how to feed the graph and read its outputs."""
    basis: Basis | None = None
    """What the verdict rests on, if anything."""
    earlier: tuple[Basis, ...] = ()
    """What the card rested on before, in order."""
    format: int = FORMAT

    @property
    def history(self) -> tuple[Basis, ...]:
        return (*self.earlier, self.basis) if self.basis else self.earlier

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "reference": 0, "fail": 1}.get(self.verdict, 3)

    def summary(self) -> Iterator[str]:
        """What a reader must know, as sentences."""
        if self.forced:
            yield "It was shipped with --force."
        if self.judged and not self.checked.images:
            yield "Its graph was NOT CHECKED on any of the run's images."
        yield _MEANINGS[self.verdict]
        yield from self.reasons
        if self.basis:
            yield from self.basis.sentences()
        yield from (f"Earlier, it FAILED on {b}." for b in self.earlier if b.verdict == "fail")
        if self.judged:
            yield from self.judged.loosened
        if self.judged and self.judged.repairs_tried:
            which = f"repair {self.judged.repair}" if self.judged.repair else "none of them"
            yield f"Repairs that were tried: {self.judged.repairs_tried}. This is {which}."
        if self.judged and self.judged.independent:
            yield "Its images count as independent on the user's word (--independent)."
        if self.simulated:
            yield "Its precisions were SIMULATED, and not run on TensorRT's kernels."
        if self.judged and self.judged.model_labelled:
            yield "Every figure is model-labelled agreement, and not accuracy."
        yield from self.warnings

    def checks(self) -> Iterator[str]:
        distance, checked = max(graph.distance for graph in self.graphs), self.checked
        yield (
            "With ONNX Runtime on a CPU, its members' outputs are at a distance of "
            f"{distance:.2g} from those of their own graphs."
        )
        if checked.images:
            ship = TASKS[self.task].ship
            ties = (
                f" The other {checked.images - checked.equal:,} are ties within rounding, which "
                f"differ by at most {checked.widest_tie:.2g} in {ship.scale}."
            )
            yield (
                f"Its {ship.answer} is the recorded one on {checked.equal:,} of the "
                f"{checked.images:,} images that it was run on, from {len(checked.conditions)} of "
                f"the run's conditions.{ties if checked.equal < checked.images else ''}"
            )
        yield from checked.left_out


def describe(
    request: Request, verdict: RunVerdict, shipment: Shipment, checked: Replay, folder: Path
) -> EnsembleCard:
    """Make the card of the graphs in `folder`."""
    manifest, whole = request.manifest, list(shipment.stages.values())[-1]
    run = request.run if verdict.evidence else None
    frame, ship = frame_of(manifest, run), TASKS[manifest.task].ship
    files = (path for name in shipment.graphs for path in sorted(folder.glob(f"{name}*")))
    card = EnsembleCard(
        ensemble=request.subject,
        variant=request.variant,
        verdict=verdict.outcome,
        forced=not (verdict.is_cleared and checked.images),
        simulated=None,
        reasons=as_reasons(verdict.reasons, verdict.evidence),
        files={path.name: file_digest(path) for path in files},
        input=_input(frame, run.info.preprocessing if run else str(frame)),
        graphs=tuple(
            ShippedGraph(name, s.members, s.inputs, outputs_of(s), graph.mac_shares, graph.error)
            for (name, s), graph in zip(
                shipment.stages.items(), shipment.graphs.values(), strict=True
            )
        ),
        members=tuple(
            ShippedMember(
                name,
                manifest.members[name].family,
                precision,
                manifest.members[name].weights,
                manifest.graph(name, precision).sha256,
                whole.temperatures[row],
                whole.weights[row],
            )
            for row, (name, precision) in enumerate(request.models)
        ),
        combiner=request.combiner,
        class_names=ship.class_names(whole) or _class_names(manifest, run),
        judged=None,
        checked=replace(checked, left_out=tuple(shown(checked.left_out))),
        warnings=tuple(
            f"In {graph.file}, {problem}"
            for graph in (manifest.graph(*model) for model in request.models)
            for problem in graph.problems
        ),
        versions=versions(),
        task=manifest.task,
        instructions=tuple(ship.instructions(whole, None)),
    )
    if not (verdict.evidence and verdict.scope):
        return card
    evidence, target = verdict.evidence, manifest.target
    ran = evidence.executions[request.members[0]]
    kind = kind_of_members(ran, evidence.simulated, target)
    basis = Basis(kind, verdict.outcome, evidence.run, ran_on(ran, target), verdict.scope, {})
    return judged_on(card, whole, evidence, basis)


def judged_on(card: EnsembleCard, whole: Stage, evidence: Evidence, basis: Basis) -> EnsembleCard:
    """The card with all that follows from this evidence, apart from its verdict."""
    return replace(
        card,
        simulated=evidence.simulated if basis.ran_on else None,
        judged=_anywhere(evidence),
        basis=basis,
        instructions=tuple(TASKS[card.task].ship.instructions(whole, evidence.score_threshold)),
    )


def write_card(card: EnsembleCard, folder: Path) -> None:
    templates = Environment(
        loader=PackageLoader("ensdiv.ship"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_text,
    )
    template = templates.get_template("card.md.j2")
    figures = TASKS[card.task].ship.figures
    text = template.render(card=card, figures=figures, with_power_mode=with_power_mode)
    write_text(folder / CARD_MARKDOWN, text)
    write_json(folder / CARD_JSON, card)


def as_reasons(sentences: Iterable[str], evidence: Evidence | None) -> tuple[str, ...]:
    """Each once, and without this machine's paths."""
    with verbatim(traced.id for traced in (evidence.requirements if evidence else ())):
        return tuple(dict.fromkeys(map(shown, sentences)))


def _anywhere(judged: Evidence) -> Evidence:
    return replace(judged, reference=shown(judged.reference), notes=tuple(shown(judged.notes)))


def _input(frame: Frame, preprocessing: str) -> Input:
    if frame.own:
        return Input(*frame.size, frame.method, None, None, f"{preprocessing} ({frame.own.name})")
    return Input(*frame.size, frame.method, frame.scaled_to, frame.resampling, preprocessing)


def _class_names(manifest: Manifest, run: Run | None) -> tuple[str | None, ...]:
    """The export's, unless a `--class-map` put the run's classes in another order."""
    names = dict(enumerate(manifest.class_names or ()))
    if run and not run.info.model_labelled:
        indices = {as_folder(name).lower(): index for index, name in names.items()}
        folders = [id.partition("/")[0].lower() for id in run.images.ids]
        if not names or list(map(indices.get, folders)) != run.images.labels.tolist():
            names = class_names(run.images)
    return tuple(names.get(index) for index in range(manifest.classes))


def _as_text(value: object) -> str:
    """Escape a value, so that no name becomes Markdown or HTML."""
    markup = r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )|(?<=:)(?=//)|(?<=www)(?=\.)"
    return re.sub(markup, r"\\\g<0>", printable(" ".join(str(value).split())))

"""What a TF32 reference cost: true FP32 beside it, on the first images of each condition."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ensdiv.analysis.class_names import by_label
from ensdiv.analysis.join import Joined, join
from ensdiv.analysis.validation import Doubt
from ensdiv.conditions import spell
from ensdiv.errors import UserError
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.table import Key, Table
from ensdiv.records import Images, Run
from ensdiv.records.info import FP32, TF32
from ensdiv.verdict import Judgement, Limits

Judge = Callable[[Joined, Limits], tuple[Table, Sequence[Judgement]]]

UNAUDITED = f"The {TF32} reference is not audited."


@dataclass(frozen=True)
class Audit:
    doubts: tuple[Doubt, ...] = ()
    """The audit's findings. Those with a headline rule out a pass."""
    table: Table = field(default_factory=dict)
    """The rows of FP32, as a variant whose reference is TF32."""


def audit(joined: Joined, limits: Limits, judge: Judge) -> Audit:
    """Judge FP32 against a TF32 reference. The images are few, so only a proven change counts."""
    references = (joined.variants[name] for name in dict.fromkeys(joined.references.values()))
    runs = [s.run for variant in references for s in variant.sources if s.stored_as == TF32]
    if not runs:
        return Audit()
    repeat = "Repeat its sweep with --reference tf32, which does only what is missing."
    exact = []
    for run in runs:
        beside = _only(run, FP32) if FP32 in run.info.variants else run.audit
        if not beside:
            gap = f"{run.folder} has no {FP32} results to audit {TF32} with. {repeat}"
            return Audit((Doubt(gap, UNAUDITED),))
        exact.append(beside)
    try:
        cheap = (_only(run, TF32) for run in runs)
        pair = join([*cheap, *exact], TF32, joined.conditions, shared_images=True)
    except UserError as error:
        return Audit((Doubt(f"{TF32} cannot be audited. {error}", UNAUDITED),))
    done, planned = pair.variants[FP32].finished, pair.variants[FP32].planned
    if left := [c for c in joined.conditions if c not in done or (done[c] < planned[c]).any()]:
        gap = f"The audit of {runs[0].folder} is unfinished in {spell(left)}. {repeat}"
        return Audit((Doubt(gap, UNAUDITED),))

    limits = replace(limits, max_latency=None, classes=_with_images(limits, pair.images))
    limits = replace(limits, floors=None, ceilings=None, confusions=None, requirements=None)
    table, forth = judge(pair, limits)
    _, back = judge(replace(pair, references={TF32: FP32}), limits)  # Most limits are one-sided.
    rows = {key: row for key, row in table.items() if key.variant == FP32}
    return Audit((_cost(pair, rows, forth), *_differences([*forth, *back])), rows)


def _only(run: Run, variant: str) -> Run:
    return replace(run, info=replace(run.info, variants={variant: run.info.variants[variant]}))


def _with_images(limits: Limits, images: Images) -> dict[str, float] | None:
    """The limits on classes, less those that the first images happen to lack."""
    kept = {}
    for name, points in (limits.classes or {}).items():
        with suppress(UserError):
            by_label({name: points}, images)
            kept[name] = points
    return kept or None


def _cost(pair: Joined, rows: Table, judgements: Sequence[Judgement]) -> Doubt:
    verdicts = Counter(check.verdict for judgement in judgements for check in judgement.checks)
    text = (
        f"Audit: true {FP32} was judged against {TF32} on {len(pair.images):,} images. Of its "
        f"checks, {verdicts['pass']:,} pass, {verdicts['inconclusive']:,} are undecided and "
        f"{verdicts['fail']:,} fail."
    )
    metric = pair.task.metrics.accuracy
    means = {
        j.case.subject: rows.get(Key(FP32, j.case.subject, MEAN_ALL, metric)) for j in judgements
    }
    changes = {subject: row.change for subject, row in means.items() if row and row.change}
    if changes:
        subject = max(changes, key=lambda subject: abs(changes[subject].estimate))
        change = changes[subject]
        text += (
            f" The largest change in mean {metric} is {100 * change.estimate:+.2f} pt "
            f"[{100 * change.low:+.2f}, {100 * change.high:+.2f}], in {subject}."
        )
    return Doubt(text)


def _differences(judgements: Sequence[Judgement]) -> Iterator[Doubt]:
    failed = [(j.case, check) for j in judgements for check in j.checks if check.verdict == "fail"]
    for case, check in failed[:1]:
        rule, paired = check.rule, check.paired
        of_class = f" on {rule.class_name}" if rule.class_name else ""
        yield Doubt(
            f"{TF32} cannot stand in for {FP32} here. In {rule.condition}, {rule.metric} of "
            f"{rule.member or case.subject}{of_class} is {paired.value:.3g} in {case.variant} and "
            f"{paired.reference:.3g} in {case.reference}. Sweep with --reference {FP32}.",
            f"The audit shows that {TF32} differs from {FP32} beyond the limits.",
        )

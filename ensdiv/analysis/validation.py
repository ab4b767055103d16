"""Validate the records: find copies, guessing and wrong labels, which would make a pass empty."""

import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from shlex import quote

import numpy as np

from ensdiv.analysis import run_validation
from ensdiv.analysis.class_validation import WrongOrder, never_right, reference_names, wrong_orders
from ensdiv.analysis.join import FP32, Joined
from ensdiv.analysis.variant import scores_of
from ensdiv.conditions import CLEAN, Condition, spell
from ensdiv.console import first_few
from ensdiv.data.independence import UNSTATED, is_settled
from ensdiv.metrics.averages import MEAN_ALL
from ensdiv.metrics.table import Key, Table
from ensdiv.records import Records
from ensdiv.records.info import UNKNOWN
from ensdiv.verdict.classes import ByClass

MOST_NAMED = 10
"""The most classes that one sentence names."""

NEAR_CHANCE = "Figures are near chance: check the order of the labels."

MANY_CLASSES = 1000

CLEAR_GAIN = 0.1
"""A gain in accuracy that no rounding could bring."""

_LOW_PRECISION = re.compile(r"(int|b?fp?|w)\d+(a\d+)?(-plain)?")


@dataclass(frozen=True)
class Doubt:
    text: str
    """The cause and the fix."""
    headline: str | None = None
    """A short sentence to stand beside the verdict. With one, a pass is ruled out."""
    variant: str | None = None
    """The only variant that it affects, or None for all."""


@dataclass(frozen=True)
class Evidence:
    """What is noted of each variant's members in each condition, as the records stream past."""

    outputs: dict[tuple[str, Condition], dict[str, int]] = field(default_factory=dict)
    """A hash of each member's scores, unless it answers alike to every image."""
    files: dict[Condition, int] = field(default_factory=dict)
    guessing: dict[tuple[str, Condition], list[str]] = field(default_factory=dict)

    def add(
        self,
        joined: Joined,
        name: str,
        condition: Condition,
        records: Mapping[str, list[Records]],
        images: np.ndarray,
    ) -> None:
        members, scores = joined.variants[name].roster.members, scores_of(records[name], images)
        hashes = zip(members, joined.task.scores.hashes(scores), strict=False)
        self.outputs[name, condition] = {m: mark for m, mark in hashes if mark is not None}
        part = records[name][0]
        if joined.corruptions.origin == "files" and part.checksum.any():
            self.files.setdefault(condition, zlib.crc32(part.checksum.tobytes()))
        classes = joined.variants[name].sources[0].run.info.classes
        guesses = joined.task.scores.guesses(scores, joined.images.targets[images], classes)
        self.guessing[name, condition] = [m for m, g in zip(members, guesses, strict=False) if g]


def at_chance(joined: Joined) -> tuple[str, ...]:
    """Report references at chance. Two variants that both guess would otherwise pass."""
    sources = (
        source for name in reference_names(joined) for source in joined.variants[name].sources
    )
    found = (joined.task.scores.doubt(s.run, s.stored_as, joined.conditions) for s in sources)
    if causes := tuple(filter(None, found)):
        return *causes, *(_with_fix(joined, order) for order in wrong_orders(joined))
    return ()


def doubts(joined: Joined, evidence: Evidence, table: Table, by_class: ByClass) -> Iterator[Doubt]:
    """The findings in the records, apart from `at_chance`, which would explain most of them."""
    yield from _unquantized(joined, evidence)
    yield from _copied_conditions(joined, evidence)
    yield from _guessing(joined, evidence, table)
    yield from _classes(joined, by_class)
    yield from _without_images(joined, by_class)


def dependence(joined: Joined, stated: bool = False) -> Iterator[Doubt]:
    """`stated` is the user's word that the images are independent, which a run may hold too."""
    stated = stated or any(run.info.options.get("independent") for run in joined.runs)
    if not (stated or any(is_settled(run.images) for run in joined.runs)):
        yield Doubt(UNSTATED, "The images are not known to be independent.")


def described(joined: Joined) -> Iterator[Doubt]:
    """The findings that follow from the runs' descriptions, without any record."""
    for run in joined.runs:
        yield from (Doubt(*found) for found in run_validation.of_run(run))
    for name in joined.references:
        for source in joined.variants[name].sources:
            for text, headline in run_validation.of_variant(source.run, source.stored_as):
                yield Doubt(text, headline, name)


def _unquantized(joined: Joined, evidence: Evidence) -> Iterator[Doubt]:
    """Find variants whose outputs are bit for bit those of a higher precision."""
    for name, reference in joined.references.items():
        variant = joined.variants[name]
        for other in dict.fromkeys([reference, *(joined.variants.keys() & {FP32}) - {name}]):
            theirs, copied = joined.variants[other].executions, dict[Condition, list[str]]()
            differing = [
                member
                for member, ran in variant.executions.items()
                if member in theirs and ran.precision != theirs[member].precision
            ]
            # An imported variant's name is all that is known of it, and a mix may keep members.
            named_mix = all(
                ran.device == UNKNOWN and not _LOW_PRECISION.fullmatch(ran.precision.lower())
                for ran in variant.executions.values()
            )
            for condition in joined.conditions:
                ours, base = (evidence.outputs.get((v, condition), {}) for v in (name, other))
                same = [m for m in differing if m in ours and ours[m] == base.get(m)]
                if same and (same == differing or not named_mix):
                    copied[condition] = same
            if copied:
                members = " and ".join(dict.fromkeys(m for same in copied.values() for m in same))
                yield Doubt(
                    f"In {spell(copied)}, the outputs of {members} in {name} are those of {other}, "
                    f"bit for bit, so {name} was not tested there. Write its logits from the model "
                    "that will ship. If a member is meant to keep its precision, give the variant "
                    "a name of its own, such as mixed.",
                    f"Outputs of {name} are copies of {other}'s.",
                    name,
                )
                break


def _copied_conditions(joined: Joined, evidence: Evidence) -> Iterator[Doubt]:
    seen: dict[tuple[object, ...], Condition] = {}
    copies: dict[Condition, Condition] = {}
    marks: list[tuple[tuple[object, ...], Condition]] = [
        ((mark,), condition) for condition, mark in evidence.files.items()
    ]
    for (name, condition), outputs in evidence.outputs.items():
        marks += [((name, *mark), condition) for mark in outputs.items()]
    for mark, condition in marks:
        first = seen.setdefault(mark, condition)
        if first != condition:
            copies.setdefault(condition, first)
    for first in dict.fromkeys(copies.values()):
        same = [condition for condition in copies if copies[condition] == first]
        yield Doubt(
            f"The images or a member's outputs in {spell(same)} are those of {first}, bit for bit. "
            "Replace the copy, or leave it out of --conditions.",
            f"A condition is a copy of {first}.",
        )


def _guessing(joined: Joined, evidence: Evidence, table: Table) -> Iterator[Doubt]:
    """Find members at chance. That is an error if the quantized form does far better there."""
    for reference in reference_names(joined):
        guessing = {c: evidence.guessing.get((reference, c)) for c in joined.conditions}
        blind = {condition: members for condition, members in guessing.items() if members}
        if blind:
            members = " and ".join(dict.fromkeys(m for found in blind.values() for m in found))
            yield Doubt(
                f"In {spell(blind)}, {members} in {reference} did no better than chance, so "
                "nothing could be lost there. If that is a surprise, check the order of the rows."
            )
        for name in (n for n, r in joined.references.items() if r == reference == FP32):
            changes = (
                (c, member, table.get(Key(name, member, str(c), joined.task.metrics.accuracy)))
                for c, members in blind.items()
                for member in members
            )
            for condition, member, row in changes:
                if row and row.change and row.change.low > CLEAR_GAIN:
                    yield Doubt(
                        f"In {condition}, {member} is at chance in {FP32} and far better in "
                        f"{name}. Its {FP32} rows are probably in another order than their ids: "
                        "write them again.",
                        f"{FP32} is at chance where {name} is not.",
                        name,
                    )
                    break


def _classes(joined: Joined, by_class: ByClass) -> Iterator[Doubt]:
    orders = list(wrong_orders(joined, by_class.excluded))
    for order in orders:
        yield Doubt(_with_fix(joined, order), "Another order of the classes fits clearly better.")
    misplaced = {label for order in orders for label in order.moved}
    # An earlier release may have lacked a class that the new one has learnt.
    own = [name for name in reference_names(joined) if not joined.is_released(name)]
    for name in () if joined.model_labelled else own or joined.references:
        dead = _never_right(joined, name, by_class)
        if labels := sorted(dead.keys() - misplaced - by_class.excluded):
            names = [by_class.name(label) for label in labels]
            yield Doubt(
                f"{dead[labels[0]]} in {name} is never right on {names[0]}, so no loss can show "
                "there. "
                + (
                    f"The same holds for {first_few(names[1:], MOST_NAMED - 1)}. "
                    if names[1:]
                    else ""
                )
                + "Check the labels and their order, or add images. If the model need not "
                f"recognise a class, say so: --exclude-class {quote(_typed(by_class, labels[0]))}.",
                f"A class is never right in {name}.",
            )


def _without_images(joined: Joined, by_class: ByClass) -> Iterator[Doubt]:
    """Outputs that no image has as its label. A head as large as ImageNet's is often sampled."""
    classes, images = joined.runs[0].info.classes or 0, joined.images
    if images.names or joined.model_labelled or not 1 < classes < MANY_CLASSES:
        return
    if absent := sorted({*range(classes)} - {*images.units()[0].tolist()} - by_class.excluded):
        yield Doubt(
            f"No image is of class {first_few(absent, MOST_NAMED)}, counting the "
            f"members' {classes} outputs from 0, so no loss can show there. Add images. If a "
            f"class need not be judged, say so: --exclude-class {absent[0]}.",
            "A class has no images.",
        )


def _never_right(joined: Joined, name: str, by_class: ByClass) -> dict[int, str]:
    """By label, a subject that is never right on it. A class with a limit is never excused."""
    where = str(CLEAN) if CLEAN in joined.conditions else MEAN_ALL
    dead: dict[int, str] = {}
    for subject in joined.variants[name].roster.subjects:
        if recall := by_class.recalls.get((name, subject, where)):
            limited = by_class.limits.keys() & recall.classes.labels[recall.value == 0].tolist()
            dead |= dict.fromkeys([*never_right(recall).tolist(), *limited], subject)
    return dead


def _typed(by_class: ByClass, label: int) -> str:
    """A class as a flag takes it: by its index, unless it has a name that no other has."""
    names = list(by_class.names.values())
    return by_class.names[label] if names.count(by_class.names.get(label, "")) == 1 else str(label)


def _with_fix(joined: Joined, order: WrongOrder) -> str:
    return f"{order} Give it as {joined.task.labels.order_flag}, or correct the labels."

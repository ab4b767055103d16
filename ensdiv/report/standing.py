"""The first screen's absolute figures: how good each variant is, whatever it lost."""

from collections.abc import Iterator

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.tabulate import HEADLINE
from ensdiv.conditions import CLEAN
from ensdiv.metrics.table import Key
from ensdiv.report import misses, wording
from ensdiv.report.overview import letters
from ensdiv.report.wording import count, listed

MOST_SHOWN = 3


def figures(comparison: Comparison) -> Iterator[str]:
    """The accuracy of each variant's worst ensemble, and whether a member does better alone."""
    accuracy, subjects = comparison.joined.task.metrics.accuracy, _subjects(comparison)
    names = letters(comparison)
    if len({subject for _, subject in subjects}) == 1:
        names = {subject: subject for subject in names}
    worst = dict(reversed(subjects))
    for variant in list(dict.fromkeys(variant for variant, _ in subjects))[:MOST_SHOWN]:
        keys = (Key(variant, worst[variant], place, accuracy) for place in HEADLINE)
        said = [
            f"{wording.level_interval(comparison.levels[key].difference(), accuracy, 1)} "
            f"{wording.place(key.condition)}"
            for key in keys
            if key in comparison.levels
        ]
        if said:
            measure = wording.measure(comparison, capital=True)
            yield f"{measure} of {names[worst[variant]]} in {variant} is {listed(said)}."
    yield from _behind_a_member(comparison, subjects, names)
    for variant, ensemble in subjects[:1]:
        yield from misses.answer(comparison, ensemble, [variant])


def _subjects(comparison: Comparison) -> list[tuple[str, str]]:
    """Variants and subjects, the worst first. With nothing judged, all that was measured."""
    joined = comparison.joined
    cases = [j.case for j in comparison.judgements if j.case.variant not in joined.repeats]
    return [(case.variant, case.subject) for case in cases] or [
        (name, subject)
        for name, variant in joined.variants.items()
        for subject in variant.roster.groups or variant.roster.members
    ]


def _behind_a_member(
    comparison: Comparison, subjects: list[tuple[str, str]], names: dict[str, str]
) -> Iterator[str]:
    """One ensemble that is worse than its best member: surely, and under corruption, if any is."""
    changes = {key: lead.difference() for key, (_, lead) in comparison.leads.items()}
    behind = {key: c for key, c in changes.items() if key[:2] in subjects and c.estimate < 0}
    if not behind:
        return
    key = min(behind, key=lambda k: (behind[k].high >= 0, k[2] == str(CLEAN), behind[k].high))
    (variant, ensemble, place), (member, lead), change = key, comparison.leads[key], behind[key]
    others = len({subject for _, subject, _ in behind}) - 1
    verb = "is worse than" if change.high < 0 else "may be worse than"
    yield (
        f"In {variant}, {names[ensemble]} {verb} {names[member]} alone {wording.place(place)}: "
        f"{lead.value:.1%} against {lead.reference:.1%}, a difference of "
        f"{wording.interval(change)}."
        + (f" So may {count(others, 'other ensemble')} be." if others else "")
    )

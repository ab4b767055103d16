"""Which of the user's floors, ceilings and requirements a case has the figures for."""

from dataclasses import replace

from ensdiv.analysis.bounds import uncovered
from ensdiv.analysis.tabulate import Tables
from ensdiv.metrics.rule import Rule
from ensdiv.metrics.table import Key
from ensdiv.verdict.bounds import Bound
from ensdiv.verdict.case import Case, Gap


def bounded(case: Case, tables: Tables, is_repeat: bool = False) -> Case:
    """With the floors, ceilings and requirements that its figures cover. Others rule out a pass.

    A variant's second name repeats only the requirements, which may limit a change too.
    """
    can_change, table = case.variant != case.reference, case.metrics.table
    rules = [
        rule
        for rule in dict.fromkeys((*tables.bounds, *tables.required.rules))
        if can_change or (isinstance(rule, Bound) and not table[rule.metric].is_drift)
        if rule.requirement or not is_repeat
    ]
    covered = [rule for rule in rules if _is_covered(rule, case, tables)]
    lacking = [rule for rule in rules if not _is_covered(rule, case, tables)]
    plain = {b.name: b for b in reversed(lacking) if isinstance(b, Bound) and not b.requirement}
    gaps = (Gap(r.requirement, _lacks(r, case, tables)) for r in lacking if r.requirement)
    case = replace(case, gaps=tuple(dict.fromkeys((*tables.required.gaps, *gaps))))
    first = {gap.requirement: str(gap) for gap in reversed(case.gaps)}
    texts = (*(uncovered(b, case.variant) for b in plain.values()), *reversed(first.values()))
    return replace(
        case,
        bounds=tuple(rule for rule in covered if isinstance(rule, Bound)),
        required=tuple(rule for rule in covered if not isinstance(rule, Bound)),
        missing=(*case.missing, *texts),
        uncovered=texts,
    )


def _is_covered(rule: Rule, case: Case, tables: Tables) -> bool:
    if isinstance(rule, Bound):
        return rule.key(case.variant, case.subject) in tables.levels
    if rule.label is not None:
        recall = tables.recalls.get((case.variant, case.subject, rule.condition))
        return bool(recall and recall.change is not None and rule.label in recall.classes.labels)
    keys = (Key(case.variant, case.subject, r.condition, r.metric) for r in (rule, *rule.rates))
    return all(key in tables.table and tables.table[key].paired for key in keys)


def _lacks(rule: Rule, case: Case, tables: Tables) -> str:
    """Why a requirement's rule has no figure."""
    places = {key.condition for key in tables.table if key.variant == case.variant}
    if rule.condition not in places:
        alike = sorted(place for place in places if place.endswith(f"={rule.condition}"))
        fix = f"Did you mean the slice {alike[0]}?" if alike else "Sweep that, or correct the name."
        return f"{case.variant} has no results in {rule.condition}. {fix}"
    whose = f" of {rule.class_name}" if rule.class_name else ""
    return f"{case.subject} has no figure for {rule.metric}{whose} in {rule.condition}."

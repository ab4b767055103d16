"""The hash of everything that decided a unit's contents.

Stored runs depend on these exact terms: changing them needs a new format version.
"""

from dataclasses import asdict
from typing import Any

from ensdiv.conditions import CLEAN, Condition
from ensdiv.records.combiner import Combiner
from ensdiv.records.info import RunInfo
from ensdiv.storage import digest


def of_unit(
    info: RunInfo, variant: str, condition: Condition, shard: tuple[int, str], kept: int | None
) -> str:
    """`variant` is a hash, `shard` a first row and the images' hash, and `kept` is of logits."""
    made = None if condition == CLEAN else asdict(info.made(condition))
    return digest(variant, str(condition), made, *shard, kept)


def of_variant(info: RunInfo, own: RunInfo, variant: str) -> str:
    """`own` is `info` with only the variant's members and combiners."""
    ran = info.variants[variant]
    how = {
        name: (e.artefact, e.precision, e.backend, e.version, e.device) for name, e in ran.items()
    }
    return digest(info.subjects, info.preprocessing, how, *_combiner_terms(own))


def _combiner_terms(info: RunInfo) -> list[tuple[int, dict[str, Any]]]:
    """Plain means add no term, so that a run without combiners keeps its fingerprints."""
    each = map(Combiner.terms, info.group_combiners, info.ensembles)
    return [(place, terms) for place, terms in enumerate(each) if terms]

"""Find the ranking of a failing member's layers. Making one takes PyTorch, so the caller does."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.losses import Loss, losses
from ensdiv.errors import UserError
from ensdiv.records.harm import FILE, Harm, StoredHarms
from ensdiv.storage import digest, read_json, write_json

RankLayers = Callable[[Comparison, Loss], Harm]

MOST_RANKED = 3
"""The most members that a verdict ranks the layers of. Each takes some seconds."""

NOT_ASKED = "the command `ensdiv compare` does that, where PyTorch and the export are at hand"


def harms_of_failures(comparison: Comparison, rank: RankLayers | None) -> tuple[Harm, ...]:
    failed = dict.fromkeys(j.case.variant for j in comparison.judgements if j.verdict == "fail")
    lost = [loss for variant in failed for loss in losses(comparison, variant)]
    return harms(comparison, lost[:MOST_RANKED], rank)


def harms(
    comparison: Comparison, lost: Iterable[Loss], rank: RankLayers | None
) -> tuple[Harm, ...]:
    """Each ranking as it is stored beside the verdict, or else as `rank` makes it."""
    path, stored, found = comparison.out / FILE, dict[str, Harm](), []
    with suppress(OSError, UserError):
        stored = read_json(path, StoredHarms).harms
    for loss in lost:
        source = comparison.joined.variants[loss.variant].sources[0]
        info, graph = source.run.info, source.executions[loss.member].graph
        if not graph:  # Its outputs were imported.
            continue
        made = [(str(c), repr(info.made(c))) for c in loss.conditions]
        key = digest(graph, info.image_list, info.preprocessing, made)
        harm = stored.get(key) or Harm(loss.variant, loss.member, why_not=NOT_ASKED)
        if harm.why_not and rank:
            harm = rank(comparison, loss)
            if not harm.why_not:
                stored[key] = harm
                write_json(path, StoredHarms(stored))
        found.append(replace(harm, variant=loss.variant))
    return tuple(found)

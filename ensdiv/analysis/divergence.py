"""Each variant's KL divergence from its reference, from the logits that the runs kept."""

from collections.abc import Iterator, Sequence

import numpy as np

from ensdiv.analysis.join import Joined
from ensdiv.analysis.variant import Variant
from ensdiv.conditions import Condition
from ensdiv.errors import UserError
from ensdiv.metrics.drift import kl, softmaxes

READ_BLOCK = 2048
"""Images whose logits are in memory at once, which matters where a run kept them all."""
CACHE_BLOCK = 128
"""Images computed at once: few enough that their softmax outputs stay in the CPU's cache."""


def divergences(joined: Joined, condition: Condition) -> dict[str, dict[str, np.ndarray]]:
    """The KL by variant and subject, as float32[image], with NaN where an image has no logits.

    A variant that lacks some of the logits that its run should have kept is left out.
    """
    # Variants with the same reference and images share one reading of it, and one softmax.
    teams: dict[tuple[str, bytes], list[Variant]] = {}
    for name, reference in joined.references.items():
        own, other = joined.variants[name], joined.variants[reference]
        if condition in own.finished and condition in other.finished:
            images = own.finished[condition] & other.finished[condition] & own.kept & other.kept
            teams.setdefault((reference, images.tobytes()), []).append(own)

    found = {}
    for (reference, mask), team in teams.items():
        images = np.frombuffer(mask, bool)
        for name, by_subject in _against(joined.variants[reference], team, condition, images):
            if not any(np.isnan(values[images]).any() for values in by_subject.values()):
                found[name] = by_subject
    return found


def _against(
    reference: Variant, team: Sequence[Variant], condition: Condition, images: np.ndarray
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    found = {
        variant.name: {
            subject: np.full(len(images), np.nan, "f4")
            for subject in variant.roster.subjects
            if subject in reference.roster.subjects
        }
        for variant in team
    }
    places = np.flatnonzero(images)
    for block in (places[span] for span in _spans(len(places), READ_BLOCK)):
        wanted = np.isin(np.arange(len(images)), block)
        theirs = reference.logits(condition, wanted)
        if theirs is None:
            break
        read = [(variant, variant.logits(condition, wanted)) for variant in team]
        stored = [(variant, ours) for variant, ours in read if ours is not None]
        for variant, ours in stored:
            if ours.shape[2] != theirs.shape[2]:
                raise UserError(
                    f"The classes differ: {variant.name} has {ours.shape[2]:,}, but "
                    f"{reference.name} has {theirs.shape[2]:,}. Compare heads of the same classes."
                )
        for span in _spans(len(block), CACHE_BLOCK):
            expected = {
                s: (p, log_p) for s, p, log_p in softmaxes(reference.roster, theirs[:, span])
            }
            for variant, ours in stored:
                for subject, _, log_p in softmaxes(variant.roster, ours[:, span]):
                    if subject in expected:
                        found[variant.name][subject][block[span]] = kl(*expected[subject], log_p)
    yield from found.items()


def _spans(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))

"""Where a sweep's time goes, and what limits it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

BUSY = ("members", "corruptions", "counting")
"""What the device does."""

WAITS = ("checking", "decoding", "finishing")
"""What the loop waits for: the next shard's list of files, its pixels, and room for a result."""

FINISHING = ("scoring", "writing")
"""What other threads do with a result, while the loop goes on."""

IDLE_SHARE = 0.15
"""A device that is idle for more of the time than this is being kept waiting."""

_ADVICE = {
    "members": "Running the members sets the pace.",
    "corruptions": "Generating corruptions sets the pace. --imagenet-c reads them from files.",
    "counting": "Counting pixels sets the pace. Name fewer ensembles with --ensemble.",
    "checking": "Listing and checking the files sets the pace. Use a local disk, or tars.",
    "decoding": "Reading and decoding images sets the pace. Use more cores or a faster disk.",
    "scoring": (
        "Scoring the members' outputs on the CPU sets the pace. Use more cores, or name fewer "
        "ensembles with --ensemble."
    ),
    "writing": "Storing results sets the pace. Lower --keep-logits, or use a faster disk.",
    "": "Starting and queueing work sets the pace, as in a short sweep or with a small --batch.",
}


@dataclass(frozen=True)
class Clock:
    advance: Callable[[int], None] = lambda images: None
    """Called with the number of images in each batch or step that is finished."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            taken = perf_counter() - start
            self.seconds[phase] += taken

    def describe(self, total: float) -> str:
        """Say where the time went, and what limits the speed. `total` excludes loading."""
        shares = {phase: self.seconds[phase] / total for phase in BUSY if self.seconds[phase]}
        idle = max(0.0, 1 - sum(shares.values()))
        if idle <= IDLE_SHARE:
            limit = max(shares, key=shares.__getitem__)
        else:
            limit = max(WAITS, key=self.seconds.__getitem__)
            limit = limit if self.seconds[limit] > idle * total / 2 else ""
        if limit == "finishing":
            limit = max(FINISHING, key=self.seconds.__getitem__)
        parts = [f"{phase} {share:.0%}" for phase, share in (*shares.items(), ("waiting", idle))]
        return f"Where the time went: {', '.join(parts)}. {_ADVICE[limit]}"

"""How long to time, and at what pace: the flags of `ensdiv bench`, and a study's `[bench]`."""

from dataclasses import dataclass

from ensdiv.errors import UserError
from ensdiv.options.declare import Options, option, within
from ensdiv.options.durations import milliseconds
from ensdiv.options.export import LARGEST_BATCH

LONGEST_SECONDS = 3600


def _sizes(text: str, flag: str) -> tuple[int, ...]:
    sizes = [] if text.lower() in ("none", "") else text.split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise UserError(f"{flag} is {text!r}. Give numbers, as in 1,8,64, or none.")
    return tuple(map(int, sizes))


@dataclass(frozen=True)
class Settings(Options):
    duration: str = option("3s", "The least time for each figure.", metavar="TIME")
    samples: int | None = option(
        None,
        "The fewest frames for each latency.",
        within(1, 1_000_000),
        shown="1,000; 20 on a CPU",
    )
    batches: tuple[int, ...] | None = option(
        None,
        "For throughput, as in 1,8,64, or none.",
        parse=_sizes,
        shown="by device",
        metavar="LIST",
    )
    rate: float | None = option(
        None, "Also time at a camera's frames a second.", within(0.1, 10_000)
    )
    deadline: str | None = option(
        None, "When a paced frame is late, as in 33ms.", shown="one frame", metavar="TIME"
    )
    one_engine: bool | None = option(
        None, "Also time each ensemble as the one graph that ship writes.", shown="if it can be"
    )

    @property
    def seconds(self) -> float:
        return milliseconds(self.duration, "--duration") / 1e3

    @property
    def deadline_ms(self) -> float:
        assert self.rate
        return (
            1e3 / self.rate if self.deadline is None else milliseconds(self.deadline, "--deadline")
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        within(0, LONGEST_SECONDS)(self.seconds, "--duration, in seconds,")
        for batch in self.batches or ():
            within(1, LARGEST_BATCH)(batch, "One of --batches")
        if self.rate is not None:
            _ = self.deadline_ms
        elif self.deadline is not None:
            raise UserError("--deadline needs the camera's frames a second. Add, say, --rate 30.")

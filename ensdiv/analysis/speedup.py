"""Whether real quantization is enough faster than FP16 to be worth its loss."""

from collections.abc import Iterator

from ensdiv.analysis.join import Joined
from ensdiv.analysis.speeds import Speeds
from ensdiv.formats.manifest import is_quantized
from ensdiv.records.timings import Speed

LEAST_SAVING = 0.1
"""The share of FP16's time that a quantized member must save to be preferred."""


def saving(speed: Speed | None) -> float | None:
    """The share of FP16's latency that is saved. None unless both really ran on the target."""
    if not speed or speed.foreign or speed.timing.simulated or not speed.timing.speed_over_fp16:
        return None
    return 1 - 1 / speed.timing.speed_over_fp16


def no_faster(joined: Joined, timed: Speeds) -> Iterator[str]:
    """A note on each such ensemble. `bench` itself warns of single members."""
    for (name, subject), speed in timed.found.items():
        variant, timing = joined.variants[name], speed.timing
        precisions = (variant.executions[m].precision for m in variant.roster.members_of(subject))
        if timing.simulated or subject in joined.families or not any(map(is_quantized, precisions)):
            continue
        ratios = {at.batch: at.speed_over_fp16 for at in timing.throughput}
        ratios[1] = timing.speed_over_fp16
        if slow := [(ratio, batch) for batch, ratio in ratios.items() if ratio and ratio <= 1]:
            ratio, batch = min(slow)
            yield (
                f"{subject} in {name} is no faster than in fp16 on {speed.timed_on}: at batch "
                f"{batch} it has {ratio:.2f} times the speed."
            )

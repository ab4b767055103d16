"""What the verdict says of harmful layers, and of repairs."""

import shlex
from collections.abc import Iterator

from ensdiv.analysis.comparison import Comparison
from ensdiv.analysis.losses import losses
from ensdiv.formats.repair import repaired_name
from ensdiv.metrics.estimate import tries
from ensdiv.records.harm import Harm
from ensdiv.report.wording import count, listed, place


def harmful_layers(harm: Harm) -> str:
    who = f"{harm.member} in {harm.variant}"
    if harm.why_not:
        return f"The layers of {who} were not ranked: {harm.why_not}."
    layers = listed(  # Unquoted, a name such as /stem/Conv would be shortened as a path is.
        f"“{layer.name}” ({layer.harm_share:.0%} of the harm, {layer.mac_share:.1%} of the MACs)"
        for layer in harm.layers
    )
    return (
        f"The most harm to {who} {place(harm.condition)} is from {layers}. Without that rounding, "
        f"{harm.left_without:.0%} of its distance from fp32 is left, on "
        f"{count(harm.images, 'image')}."
    )


def tried(comparison: Comparison) -> Iterator[str]:
    """The count, which stands beside the verdict."""
    total = len(comparison.joined.repairs)
    if total:
        yield f"{count(total, 'repair')} {'was' if total == 1 else 'were'} tried."


def repaired(comparison: Comparison) -> Iterator[str]:
    cases = (judgement.case for judgement in comparison.judgements if judgement.case.repair)
    repairs = comparison.joined.repairs
    for variant, number in dict.fromkeys((case.variant, case.repair) for case in cases):
        repair = repairs[number - 1]
        again = [member for member, recipe in repair.recipes.items() if recipe]
        halved = [member for member in repair.recipes if member not in again]
        changes = [f"calibrated {listed(again)} again"] if again else []
        changes += [f"put {listed(halved)} in fp16"] if halved else []
        yield (
            f"{variant} is repair {number} of {len(repairs)}, of {repair.of}: it "
            f"{listed(changes)}. Each try is another chance to pass by luck, so its checks take "
            f"{100 - 5 / tries(number):.4g}% intervals in place of 95% ones."
        )


def commands(comparison: Comparison) -> Iterator[str]:
    """How to repair each variant that lost, unless its repair is in the run already."""
    joined = comparison.joined
    for variant in dict.fromkeys(judgement.case.variant for judgement in comparison.judgements):
        source, lost = joined.variants[variant].sources[0], losses(comparison, variant)
        info, name = source.run.info, source.stored_as
        is_new = repaired_name(name) not in info.variants and variant not in joined.repeats
        if lost and info.export and is_new and not info.of_shipment:
            reference = joined.variants[joined.references[variant]].sources[0]
            folders = dict.fromkeys(str(one.run.folder) for one in (source, reference))
            yield (
                f"Calibrate {listed(loss.member for loss in lost)} again where the loss is: "
                f"`ensdiv repair {shlex.join(folders)} --variant {name}`."
            )

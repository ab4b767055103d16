"""Real members as ensembles: who is more diverse, what weighting gains, what a cascade saves.

    python -m bench.selection.ensembles RUN [RUN ...]     # writes bench/results/ensembles.json

The runs are sweeps of the same photos and conditions with all logits kept. Each may hold any of
the members and variants. Their exports must be at hand, for each member's MACs.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.record import RESULTS, record
from ensdiv.analysis import mixed_pairs
from ensdiv.analysis.join import Joined, join
from ensdiv.analysis.mixed_pairs import claims
from ensdiv.analysis.tabulate import tabulate
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.estimate import Interval, Paired, level
from ensdiv.metrics.figures import Figures
from ensdiv.records import Run, ensemble_name, score
from ensdiv.select.candidates import Candidate, Part, read, split
from ensdiv.select.counts import count_answers
from ensdiv.select.fitting import fitted

METRICS = ("top1", "diversity01_top1", "kappa_top1", "joint_error_top1", "gain_top1")


def merge(folders: Sequence[Path], out: Path) -> Joined:
    """One run with every member and every ensemble of them, in the variants that all have."""
    joined = join(folders)
    members = sorted(joined.families)
    builds: dict[str, dict[str, Part]] = {}
    for name, variant in joined.variants.items():
        for member, ran in variant.executions.items():
            stored_as = variant.sources[0].stored_as
            builds.setdefault(stored_as, {})[member] = Part(member, ran.precision, name)
    whole = {v: [own[m] for m in members] for v, own in builds.items() if len(own) == len(members)}
    split(joined, [build for own in whole.values() for build in own])  # refuses unlike files
    sizes = range(2, len(members) + 1)
    info = replace(
        joined.runs[0].info,
        members={m: r.info.members[m] for m in members for r in joined.runs if m in r.info.members},
        ensembles=tuple(group for size in sizes for group in combinations(members, size)),
        variants={
            v: {b.member: joined.variants[b.variant].executions[b.member] for b in own}
            for v, own in whole.items()
        },
        conditions=joined.conditions,
        combiners={},
    )
    run, rows = Run(out, info, joined.images), np.arange(len(joined.images))
    run.save()
    for variant, own in whole.items():
        for place, condition in enumerate(joined.conditions):
            for shard, span in enumerate(run.shards):
                logits, labels = read(joined, own, place, rows[span]), run.images.labels[span]
                scores = score(logits, labels, info.groups)
                run.write(variant, condition, shard, scores, np.zeros(len(labels)), logits)
    return join([run])


def diversity(joined: Joined, variant: str, means: Figures) -> dict:
    """On all photos, averaged over conditions. A lead is a mixed pair's over an unmixed one's."""
    roster = joined.variants[variant].roster
    kinds = roster.pairs_by(joined.families)
    mixed, unmixed = (
        [pair for kind, pairs in kinds.items() if len(set(kind)) == size for pair in pairs]
        for size in (2, 1)
    )
    return {
        "levels": {
            s: {m: _ends(level(means[s, m])) for m in METRICS if (s, m) in means}
            for s in roster.subjects
        },
        "leads": {
            f"{ours} over {theirs}": {
                m: _ends(Paired.of(means[ours, m], means[theirs, m]).difference()) for m in METRICS
            }
            for ours in mixed
            for theirs in unmixed
        },
        "claim": {
            f"{'+'.join(claim.families)}, top-{claim.k}": claim.outcome
            for claim in claims(variant, roster, joined.families, means)
        },
    }


def combiners(joined: Joined, variant: str, macs: Mapping[str, int]) -> dict:
    """As `ensdiv select` fits and reports them. A cascade starts with the fewest MACs."""
    ran, results = joined.variants[variant].executions, {}
    for members in joined.variants[variant].roster.ensembles:
        builds = tuple(Part(member, ran[member].precision, variant) for member in members)
        fitting, held_out = split(joined, builds)
        first = min(members, key=macs.__getitem__)
        methods = fitted(joined, Candidate(builds), first, fitting)
        alone = [Candidate((build,)) for build in builds]
        _, best = max(
            zip(count_answers(joined, alone, fitting), alone, strict=True),
            key=lambda pair: pair[0].merits,
        )
        single, *counts = count_answers(joined, [best, *methods.values()], held_out)
        found = results[ensemble_name(members)] = {
            "photos": {"fitted on": int(fitting.sum()), "held out": int(held_out.sum())},
            "best member": {"name": best.members[0], "top1": _ends(single.rate(single.by_image))},
        }
        for (method, candidate), count in zip(methods.items(), counts, strict=True):
            found[method] = {
                "combiner": str(candidate.combiner),
                "top1": _ends(count.rate(count.by_image)),
                "over the best member": _ends(count.gain_over(single)),
            }
            if method != "mean":
                found[method]["over the plain mean"] = _ends(count.gain_over(counts[0]))
            if method == "cascade":
                rest = 1 - macs[first] / sum(macs[member] for member in members)
                share, low, high = _ends(count.rate(count.escalated))
                found[method]["escalated"] = [share, low, high]
                found[method]["macs saved"] = [rest * (1 - x) for x in (share, high, low)]
    return results


def study(folders: Sequence[Path], macs: Mapping[str, int]) -> dict:
    with TemporaryDirectory() as scratch:
        joined = merge(folders, Path(scratch))
        means = tabulate(joined, keep=[*METRICS, *mixed_pairs.METRICS]).means
        return {
            "photos": len(joined.images),
            "conditions": list(map(str, joined.conditions)),
            "macs": dict(macs),
            "figures": "fractions, each with the ends of its 95% interval",
            "variants": {
                name: {
                    "simulated": variant.is_simulated(variant.roster.members),
                    "diversity": diversity(joined, name, means[name]),
                    "combiners": combiners(joined, name, macs),
                }
                for name, variant in joined.variants.items()
            },
        }


def _ends(interval: Interval) -> list[float]:
    return [interval.estimate, interval.low, interval.high]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path, nargs="+")
    folders, macs = parser.parse_args().runs, {}
    for info in (Run.open(folder).info for folder in folders):
        for name, member in Manifest.open(Path(info.export)).members.items():
            macs[name] = sum(member.graphs["fp32"].macs.values())
    record(RESULTS / "ensembles.json", study(folders, macs))


if __name__ == "__main__":
    main()

"""Does `--until-decided` keep its error rates, and how much inference does it need?

    python -m bench.verdict.stopping errors   # writes bench/results/stopping_errors.json
    python -m bench.verdict.stopping cost     # writes bench/results/stopping_cost.json

A trial draws 50,000 photos from a known population, and plays the sweep's own rounds on them.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy.special import softmax

from bench.record import RESULTS, record
from bench.verdict import simulation
from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, Averages
from ensdiv.metrics.estimate import z95
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.metrics.table import Table, rows
from ensdiv.records import Scores, score
from ensdiv.sweep.rounds import Stops, play_rounds, round_breaks
from ensdiv.tasks.classification.metrics.measure import measure_judged
from ensdiv.tasks.classification.metrics.table import TABLE
from ensdiv.verdict import Case, Judgement, Limits, judge, overall

IMAGES = 50_000
LOOKS = (*round_breaks(IMAGES), IMAGES)
LOOSE = Limits(100, 100, 100, 100, 1, 1000)
CHECKS = {
    "clean_loss_percent": ("top1", "clean"),
    "mean_drop_points": ("top1", MEAN_CORRUPTED),
    "worst_drop_points": ("top1", str(ALL_CONDITIONS[1])),
    "joint_error_points": ("joint_error_top1", MEAN_ALL),
    "kappa_shift": ("kappa_top1", MEAN_ALL),
    "diversity_percent": ("diversity_ce", MEAN_ALL),
}
"""A check that each limit bounds."""


@dataclass(frozen=True)
class Population:
    roster: Roster
    blocks: dict[Condition, int]
    """Conditions that share a block have the same scores: the worst case for a mean's interval."""
    sides: Sequence[tuple[Scores, Scores]]
    """For each block, the variant's and the reference's scores of every photo."""

    @property
    def photos(self) -> int:
        return self.sides[0][0].rank.shape[1]


class Trial:
    """The photos of one sweep, in their order."""

    def __init__(self, population: Population, drawn: np.ndarray) -> None:
        self._population, self._drawn = population, drawn
        self._figures, self._rows, self._means = map(cache, (self._measure, self._one, self._all))

    def judge(self, stops: Stops, limits: Limits, looks: int) -> tuple[Judgement, ...]:
        table = dict(self._means(min(stops.values()), looks))
        for condition, images in stops.items():
            found, name = (
                self._rows(self._population.blocks[condition], images, looks),
                str(condition),
            )
            table |= {key._replace(condition=name): row for key, row in found.items()}
        cases = [
            Case("variant", "fp32", e, tuple(stops)) for e in self._population.roster.ensembles
        ]
        return judge(table, cases, limits, looks)

    def play(self, limits: Limits, looks: int = len(LOOKS)) -> tuple[Stops, tuple[Judgement, ...]]:
        """`looks=1` makes no allowance for looking again and again."""
        stops = play_rounds(self._population.blocks, LOOKS, lambda s: self.judge(s, limits, looks))
        return stops, self.judge(stops, limits, looks)

    def _measure(self, block: int, images: int) -> list[Figures]:
        roster, photos = self._population.roster, np.sort(self._drawn[:images])
        return [
            {
                key: estimate
                for key, estimate in measure_judged(
                    roster, Scores(*(x.take(photos, 1) for x in vars(side).values()))
                ).items()
                if key[0] in roster.groups and not key[1].startswith("only")
            }
            for side in self._population.sides[block]
        ]

    def _one(self, block: int, images: int, looks: int) -> Table:
        own, reference = self._figures(block, images)
        top1 = {key: estimate for key, estimate in own.items() if key[1] == "top1"}
        return rows("variant", "", top1, reference, z95(looks), declared=TABLE)

    def _all(self, images: int, looks: int) -> Table:
        averages = Averages(), Averages()
        for condition, block in self._population.blocks.items():
            for total, figures in zip(averages, self._figures(block, images), strict=True):
                total.add(condition, figures)
        own, reference = (total.means() for total in averages)
        return {
            key: row
            for scope in (MEAN_ALL, MEAN_CORRUPTED)
            for key, row in rows(
                "variant", scope, own[scope], reference[scope], z95(looks), declared=TABLE
            ).items()
        }


def truth(population: Population, limits: Limits) -> tuple[Judgement, ...]:
    stops = dict.fromkeys(population.blocks, population.photos)
    return Trial(population, np.arange(population.photos)).judge(stops, limits, 1)


def trials_of(population: Population, count: int) -> Iterator[Trial]:
    for random in map(np.random.default_rng, range(count)):
        yield Trial(population, random.integers(population.photos, size=IMAGES))


def pair_population(damage: simulation.Damage, photos: int = IMAGES) -> Population:
    """That of the single-look simulation: one pair, clean and under three corruptions."""
    made = simulation.Population.make(damage, photos=photos)
    sides = [
        tuple(
            Scores(*(x[:, block * photos : (block + 1) * photos] for x in vars(side).values()))
            for side in (made.variant, made.reference)
        )
        for block in range(len(made.conditions))
    ]
    blocks = {condition: block for block, condition in enumerate(made.conditions)}
    return Population(simulation.ROSTER, blocks, sides)


def tightest_limits(population: Population) -> dict[str, float]:
    """Each limit at the largest true change that it bounds."""
    tightest: dict[str, float] = {}
    for check in truth(population, LOOSE)[0].checks:
        rule, name = check.rule, "diversity_percent"
        for limit, place in CHECKS.items():
            name = limit if place == (rule.metric, rule.condition) else name
        name = "worst_drop_points" if rule.on_one_corruption else name
        size = abs(check.change.estimate) * (1 if name == "kappa_shift" else 100)
        tightest[name] = max(tightest.get(name, 0), size)
    return tightest


def error_rates(population: Population, trials: int) -> dict:
    """With one limit at the truth and the rest loose, a pass is false. With all so, a fail is."""
    tightest, counts = tightest_limits(population), Counter()
    true = {(c.rule.metric, c.rule.condition): c.change for c in truth(population, LOOSE)[0].checks}
    for trial in trials_of(population, trials):
        for looks in (len(LOOKS), 1):
            for name, size in tightest.items():
                _, (judged,) = trial.play(replace(LOOSE, **{name: size}), looks)
                counts[looks, "pass", name] += judged.verdict == "pass"
            _, (judged,) = trial.play(Limits(**tightest), looks)
            counts[looks, "fail"] += judged.verdict == "fail"
            for check in judged.checks:
                key, found = (check.rule.metric, check.rule.condition), check.change
                counts[looks, key] += found.low <= true[key].estimate <= found.high
    return {
        label: {
            "false_pass": {name: counts[looks, "pass", name] / trials for name in tightest},
            "false_fail": counts[looks, "fail"] / trials,
            "worst_coverage_at_the_stop": min(counts[looks, key] for key in true) / trials,
        }
        for label, looks in (("as ensdiv does", len(LOOKS)), ("with no allowance for looks", 1))
    }


@dataclass(frozen=True)
class Harm:
    """What the variant does to each pair, on average over the pairs."""

    clean_loss_percent: float = 0.4
    drop_points: float = 0.3
    last_drop_points: float = 0.3
    """In the last condition alone."""
    flips: float = 0.04
    """Of the answers in each condition, before any that the losses above need."""
    pull: float = 0.0
    """How far each member moves towards the others, which takes away diversity."""


STUDIES = {
    "pass: 4% flips, 0.4% clean loss": Harm(),
    "pass: 0.3% flips, no loss": Harm(0, 0, 0, 0.003),
    "fail: 2% clean loss": Harm(clean_loss_percent=2),
    "fail: 2 points on average": Harm(drop_points=2, last_drop_points=2),
    "fail: 6 points in one condition": Harm(last_drop_points=6),
    "fail: kappa up by 0.1": Harm(pull=0.3),
}


def paper_population(harm: Harm, members: int = 6, photos: int = IMAGES) -> Population:
    """The paper's 15 pairs and 96 conditions, with a block for each severity. Labels are 0."""
    names = "abcdef"[:members]
    roster = Roster(tuple(names), tuple(combinations(names, 2)))
    groups, rng = list(roster.groups.values()), np.random.default_rng(0)

    def normal(count: int) -> np.ndarray:
        return rng.standard_normal((count, photos, simulation.CLASSES), "f4")

    lasting, rounding, sides = 1.6 * normal(1) + 0.8 * normal(members), normal(members), []
    for block, severity in enumerate((0, 1, 2, 3, 4, 5, 5)):
        logits = lasting + 0.7 * normal(1) + 0.4 * normal(members)
        logits[..., 0] += 5 - 0.5 * severity
        variant = _harmed(logits, rounding + normal(members), groups, harm, block)
        sides.append(tuple(score(x, np.zeros(photos, int), groups) for x in (variant, logits)))
    blocks = {c: c.severity for c in ALL_CONDITIONS} | {ALL_CONDITIONS[-1]: 6}
    return Population(roster, blocks, sides)


def _harmed(
    logits: np.ndarray, noise: np.ndarray, groups: list[list[int]], harm: Harm, block: int
) -> np.ndarray:
    """Scale the noise and lower the label's logit until the flips and the loss are as asked."""

    def answers(values: np.ndarray) -> np.ndarray:
        p = softmax(values, axis=2)
        return np.array([(p[a] + p[b]).argmax(1) for a, b in groups])

    before = answers(logits)
    drop = {0: harm.clean_loss_percent * np.mean(before == 0), 6: harm.last_drop_points}
    wanted = np.mean(before == 0) - drop.get(block, harm.drop_points) / 100
    scale = 0.1
    for _ in range(2):
        scale *= harm.flips / float(np.mean(answers(logits + scale * noise) != before))
    variant = logits + scale * noise + harm.pull * (logits.mean(0) - logits)
    tried = [(0.0, float(np.mean(answers(variant) == 0)))]
    shift, label = -0.1, variant[..., 0].copy()
    while abs(tried[-1][1] - wanted) > 5e-5 and len(tried) < 8:
        variant[..., 0] = label + shift
        tried.append((shift, float(np.mean(answers(variant) == 0))))
        shift += (wanted - tried[-1][1]) * -0.1 / (tried[1][1] - tried[0][1])
    return variant


def cost(population: Population, trials: int) -> dict:
    shares, verdicts = [], Counter()
    for trial in trials_of(population, trials):
        stops, judgements = trial.play(Limits())
        shares.append(sum(stops.values()) / (len(stops) * IMAGES))
        verdicts[overall(judgement.verdict for judgement in judgements)] += 1
    strains = [max(c.strain for c in j.checks) for j in truth(population, Limits())]
    pairs = len(population.roster.members)
    flips = [np.mean(ours.top[pairs:] != theirs.top[pairs:]) for ours, theirs in population.sides]
    return {
        "true_flips_clean": round(flips[population.blocks[CLEAN]], 4),
        "true_flips_mean": round(fmean(flips[block] for block in population.blocks.values()), 4),
        "worst_true_change_over_its_limit_by_pair": [round(f(strains), 2) for f in (min, max)],
        "verdicts": dict(verdicts),
        "share_of_inference_mean": round(fmean(shares), 4),
        "share_of_inference_most": round(max(shares), 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("errors", "cost"))
    parser.add_argument("--trials", type=int, help="default: 300 for errors, 20 for cost")
    args = parser.parse_args()
    trials = args.trials or {"errors": 300, "cost": 20}[args.part]
    results: dict = {"trials": trials, "looks": LOOKS}
    if args.part == "errors":
        for damage in simulation.SCENARIOS:
            results[damage.__name__] = error_rates(pair_population(damage), trials)
    else:
        for name, harm in STUDIES.items():
            results[name] = cost(paper_population(harm), trials)
    record(RESULTS / f"stopping_{args.part}.json", results)


if __name__ == "__main__":
    main()

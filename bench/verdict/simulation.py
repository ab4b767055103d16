"""Do the intervals cover, and how often is the verdict wrong?

    python -m bench.verdict.simulation checks   # writes bench/results/verdict_checks.json
    python -m bench.verdict.simulation rare     # the same, with members that are seldom wrong
    python -m bench.verdict.simulation others   # the metrics that no check uses

Each scenario is a finite population of photos, scored by a pair of correlated members in
correlated conditions. A trial draws photos from it with replacement and puts them through the
code that `compare` uses, so the population's own figures are the exact truth. The limits are set
at that truth, the hardest place: any pass is a false pass, and any fail is a false fail.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import isnan
from statistics import fmean

import numpy as np

from bench.record import RESULTS, record
from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, Averages
from ensdiv.metrics.drift import flip_rate
from ensdiv.metrics.estimate import Paired
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.rule import Rule
from ensdiv.metrics.table import Key, Table, rows
from ensdiv.records import Scores, score
from ensdiv.tasks import DEFAULT
from ensdiv.tasks.classification.metrics.measure import measure, measure_judged
from ensdiv.verdict import Case, Judgement, Limits, judge

ROSTER = Roster(("a", "b"), (("a", "b"),))
CLASSES = 8
JUDGED = ("top1", "joint_error_top1", "kappa_top1", "diversity01_top1", "diversity_ce")
TRIALS = {20: 1000, 100: 1000, 500: 1000, 5_000: 1000, 50_000: 300}
"""By the number of images."""

Damage = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From the reference's logits, [member, condition, photo, class], to the variant's."""


def rounding(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Like INT8: answers flip both ways, and a little more often for the worse."""
    members, _, photos, classes = logits.shape
    same_in_every_condition = rng.normal(size=(members, 1, photos, classes))
    noisy = logits + 0.2 * same_in_every_condition + 0.2 * rng.normal(size=logits.shape)
    noisy[..., 0] -= 0.1
    return noisy


def blind_spots(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One-sided and fully clustered: both members lose 1.2% of the photos, in every condition."""
    damaged = logits.copy()
    damaged[:, :, rng.random(logits.shape[2]) < 0.012, 0] -= 15
    damaged[0, :, rng.random(logits.shape[2]) < 0.012, 0] -= 15  # and one loses as many again
    return damaged


def broken_member(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Far from the linear regime: one member loses a fifth of its accuracy."""
    damaged = logits.copy()
    damaged[0] += 2 * rng.normal(size=logits.shape[1:])
    return damaged


def shared_errors(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """On half of the photos, the second member comes to answer as the first does."""
    damaged, copied = logits.copy(), rng.random(logits.shape[2]) < 0.5
    damaged[1, :, copied] = logits[0, :, copied]
    return damaged


def good_int8(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return logits + 0.1 * rng.normal(size=logits.shape)


def unchanged(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return logits


SCENARIOS = rounding, blind_spots, broken_member


@dataclass(frozen=True)
class Population:
    """Columns are [condition, photo], flattened. The label is always class 0."""

    conditions: tuple[Condition, ...]
    photos: int
    reference: Scores
    variant: Scores

    @classmethod
    def make(
        cls, damage: Damage, corrupted: int = 3, photos: int = 50_000, accuracy: float | None = None
    ) -> "Population":
        """`accuracy` is the members' in the reference, on average over the conditions."""
        rng = np.random.default_rng(0)
        shapes = [(1, 1), (2, 1), (1, 1 + corrupted), (2, 1 + corrupted)]
        photo, member, condition, own = (rng.normal(size=(*s, photos, CLASSES)) for s in shapes)
        logits = 1.6 * photo + 0.8 * member + 0.7 * condition + 0.4 * own
        logits[..., 0] += 3.8
        logits[:, 0, :, 0] += 1.5
        if accuracy:
            logits[..., 0] += np.quantile(logits[..., 1:].max(-1) - logits[..., 0], accuracy)
        flat = [x.reshape(2, -1, CLASSES).astype("f4") for x in (logits, damage(logits, rng))]
        scores = [score(x, np.zeros(x.shape[1], int), [[0, 1]]) for x in flat]
        return cls(ALL_CONDITIONS[: 1 + corrupted], photos, *scores)

    @property
    def size(self) -> int:
        """Each photo comes in every rotation of its corruptions, which so share one true drop."""
        return self.photos * (len(self.conditions) - 1)

    def tabulate(self, drawn: np.ndarray, judged_only: bool = True) -> Table:
        rotation, photo = np.divmod(np.sort(drawn), self.photos)  # sorted, to gather faster
        sides = self.variant, self.reference
        table, averages = {}, (Averages(), Averages())
        clean_ranks = [side.rank.take(photo, 1) for side in sides]
        for turn, condition in enumerate(self.conditions):
            block = 0 if condition == CLEAN else 1 + (rotation + turn) % (len(self.conditions) - 1)
            columns = block * self.photos + photo
            scores = [Scores(*(x.take(columns, 1) for x in vars(side).values())) for side in sides]
            figures = [
                measure_judged(ROSTER, side)
                if judged_only
                else measure(ROSTER, side, None if condition == CLEAN else clean_rank, ks=(1,))
                for side, clean_rank in zip(scores, clean_ranks, strict=True)
            ]
            figures[0]["a+b", "flip_rate"] = flip_rate(scores[0].top[2], scores[1].top[2])
            figures = [
                {k: e for k, e in side.items() if k[0] == "a+b" and (k[1] in JUDGED) == judged_only}
                for side in figures
            ]
            table |= rows("variant", str(condition), *figures, declared=DEFAULT.metrics.table)
            for total, side in zip(averages, figures, strict=True):
                total.add(condition, side)
        ours, theirs = (total.means() for total in averages)
        for scope in (MEAN_ALL, MEAN_CORRUPTED):
            table |= rows(
                "variant", scope, ours[scope], theirs[scope], declared=DEFAULT.metrics.table
            )
        return table

    def judge(self, table: Table, limits: Limits) -> Judgement:
        return judge(
            table, [Case("variant", "reference", ROSTER.members, self.conditions)], limits
        )[0]


def at_the_limit(truth: Judgement) -> Limits:
    """The tightest limits that the truth meets."""
    size = {(c.rule.metric, c.rule.condition): abs(c.change.estimate) for c in truth.checks}
    return Limits(
        clean_loss_percent=100 * size["top1", "clean"],
        mean_drop_points=100 * size["top1", MEAN_CORRUPTED],
        worst_drop_points=100 * size["top1", MEAN_CORRUPTED],
        joint_error_points=100 * size["joint_error_top1", MEAN_ALL],
        kappa_shift=size["kappa_top1", MEAN_ALL],
        diversity_percent=100
        * max(size[m, MEAN_ALL] for m in ("diversity01_top1", "diversity_ce")),
    )


def verdict_rates(population: Population, truth: Table, samples: Iterable[Table]) -> dict:
    """Each rule, and each of its rates, is also tried with its own true change as its limit.

    An undefined figure claims nothing, and so counts towards no coverage.
    """

    def figure(table: Table, rule: Rule) -> Paired:
        return table[Key("variant", "a+b", rule.condition, rule.metric)].paired

    judged = population.judge(truth, Limits())
    checked = [check.rule for check in judged.checks]
    rules = dict.fromkeys([*checked, *(rate for rule in checked for rate in rule.rates)])
    true = {rule: rule.change(figure(truth, rule)).estimate for rule in rules}
    exact = {r: replace(r, low=c) if c < 0 else replace(r, high=c) for r, c in true.items()}
    limits, fails = at_the_limit(judged), []
    covers, shown, passes = defaultdict(list), defaultdict(list), defaultdict(list)
    for table in samples:
        missed = False
        for rule in rules:
            paired = figure(table, rule)
            passes[rule].append(exact[rule].decide(paired, z_fail=9) == "pass")
            uncut, cut = rule.change(paired.unbounded), rule.change(paired)
            if not isnan(cut.estimate):
                covers[rule].append(uncut.low <= true[rule] <= uncut.high)
                missed |= not covers[rule][-1]
                if rule in checked:
                    shown[rule].append(cut.low <= true[rule] <= cut.high)
        # Nothing can fail while every interval holds the truth, and judging is slow.
        fails.append(missed and population.judge(table, limits).verdict == "fail")
    worst = min(covers, key=lambda rule: fmean(covers[rule]))
    return {
        "trials": len(fails),
        "worst_check": f"{worst.metric} {worst.condition}",
        "worst_check_coverage": fmean(covers[worst]),
        "worst_coverage_as_cut": min(map(fmean, shown.values())),
        "worst_false_pass": max(map(fmean, passes.values())),
        "false_fail": fmean(fails),
    }


def samples(
    population: Population, images: int, trials: int, judged_only: bool = True
) -> Iterator[Table]:
    rng = np.random.default_rng(images)
    for _ in range(trials):
        yield population.tabulate(rng.integers(population.size, size=images), judged_only)


def error_rates(population: Population, images: int, trials: int) -> dict:
    truth = population.tabulate(np.arange(population.size))
    return verdict_rates(population, truth, samples(population, images, trials))


def coverage(population: Population, images: int, trials: int) -> dict[str, float]:
    """Of each metric that no check uses, pooled over the conditions."""
    truth, covers = population.tabulate(np.arange(population.size), False), defaultdict(list)
    for table in samples(population, images, trials, judged_only=False):
        for key, row in table.items():
            if not isnan(row.change.estimate):
                change = truth[key].change.estimate
                covers[key.metric].append(row.change.low <= change <= row.change.high)
    return {metric: fmean(hits) for metric, hits in covers.items()}


def verdicts(population: Population, images: int, trials: int) -> Counter[str]:
    """With the default limits."""
    tables = samples(population, images, trials)
    return Counter(population.judge(table, Limits()).verdict for table in tables)


def describe(population: Population) -> dict[str, list[float]]:
    every = np.arange(population.size)
    truth = population.tabulate(every) | population.tabulate(every, judged_only=False)
    shown = (
        ("top1", "clean"),
        ("top1", MEAN_CORRUPTED),
        ("kappa_top1", MEAN_ALL),
        ("flip_rate", MEAN_ALL),
    )
    found = {f"{m} {c}": truth[Key("variant", "a+b", c, m)] for m, c in shown}
    return {name: [round(r.value, 4), round(r.change.estimate, 4)] for name, r in found.items()}


def scenario(population: Population, trials: dict[int, int]) -> dict:
    rates = {f"{n} images": error_rates(population, n, count) for n, count in trials.items()}
    return {"true value and change": describe(population), **rates}


def checks() -> dict[str, dict]:
    results = {damage.__name__: scenario(Population.make(damage), TRIALS) for damage in SCENARIOS}
    many = Population.make(rounding, 95, 2000)
    return results | {"rounding, 96 conditions": scenario(many, {2000: 200})}


def rare() -> dict[str, dict]:
    """With one corruption, so that no mean over conditions smooths the counts."""
    return {
        f"{damage.__name__}, {accuracy:.1%} accurate": scenario(
            Population.make(damage, 1, 100_000, accuracy), {70: 1000, 600: 1000, 5000: 1000}
        )
        for damage, accuracy in product((*SCENARIOS, shared_errors), (0.95, 0.98, 0.995))
    }


def others() -> dict[str, dict]:
    results: dict[str, dict] = {}
    for damage in SCENARIOS:
        population = Population.make(damage)
        results[damage.__name__] = {
            f"{n} images": coverage(population, n, trials // 5) for n, trials in TRIALS.items()
        }
    return results


def main() -> None:
    parts = {part.__name__: part for part in (checks, rare, others)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    part = parser.parse_args().part
    record(RESULTS / f"verdict_{part}.json", parts[part]())


if __name__ == "__main__":
    main()

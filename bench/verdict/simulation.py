"""Do the intervals cover, and how often is the verdict wrong?

    python -m bench.verdict.simulation checks   # writes bench/results/verdict_checks.json
    python -m bench.verdict.simulation others   # the metrics that no check uses

Each scenario is a finite population of photos, scored by a pair of correlated members in
correlated conditions. A trial draws photos from it with replacement and puts them through the
code that `compare` uses, so the population's own figures are the exact truth. The limits are set
at that truth, the hardest place: any pass is a false pass, and any fail is a false fail.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isnan
from statistics import fmean

import numpy as np

from bench.record import RESULTS, record
from ensdiv.conditions import ALL_CONDITIONS, CLEAN, Condition
from ensdiv.metrics.averages import MEAN_ALL, MEAN_CORRUPTED, Averages
from ensdiv.metrics.drift import flip_rate, kl, mean_kl, softmaxes
from ensdiv.metrics.figures import Roster
from ensdiv.metrics.rule import Rule
from ensdiv.metrics.table import Key, Table, rows
from ensdiv.records import Scores, score
from ensdiv.tasks import DEFAULT
from ensdiv.tasks.classification.metrics.measure import measure
from ensdiv.verdict import Case, Judgement, Limits, judge

ROSTER = Roster(("a", "b"), (("a", "b"),))
CLASSES = 8
JUDGED = ("top1", "joint_error_top1", "kappa_top1", "diversity01_top1", "diversity_ce")
SIZES = (20, 100, 500, 5_000, 50_000)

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
    kl: np.ndarray

    @classmethod
    def make(cls, damage: Damage, corrupted: int = 3, photos: int = 50_000) -> "Population":
        rng = np.random.default_rng(0)
        shapes = [(1, 1), (2, 1), (1, 1 + corrupted), (2, 1 + corrupted)]
        photo, member, condition, own = (rng.normal(size=(*s, photos, CLASSES)) for s in shapes)
        logits = 1.6 * photo + 0.8 * member + 0.7 * condition + 0.4 * own
        logits[..., 0] += 3.8
        logits[:, 0, :, 0] += 1.5
        flat = [x.reshape(2, -1, CLASSES).astype("f4") for x in (logits, damage(logits, rng))]
        scores = [score(x, np.zeros(x.shape[1], int), [[0, 1]]) for x in flat]
        outputs = zip(*(softmaxes(ROSTER, x) for x in flat), strict=True)
        divergence = np.array([kl(*theirs[1:], ours[2]) for theirs, ours in outputs])
        return cls(ALL_CONDITIONS[: 1 + corrupted], photos, *scores, divergence)

    @property
    def size(self) -> int:
        """Each photo comes in every rotation of its corruptions, which so share one true drop."""
        return self.photos * (len(self.conditions) - 1)

    def tabulate(self, drawn: np.ndarray) -> Table:
        rotation, photo = np.divmod(np.sort(drawn), self.photos)  # sorted, to gather faster
        sides = self.variant, self.reference
        table, averages = {}, (Averages(), Averages())
        clean_ranks = [side.rank.take(photo, 1) for side in sides]
        for turn, condition in enumerate(self.conditions):
            block = 0 if condition == CLEAN else 1 + (rotation + turn) % (len(self.conditions) - 1)
            columns = block * self.photos + photo
            scores = [Scores(*(x.take(columns, 1) for x in vars(side).values())) for side in sides]
            figures = [
                measure(ROSTER, side, None if condition == CLEAN else clean_rank, ks=(1,))
                for side, clean_rank in zip(scores, clean_ranks, strict=True)
            ]
            figures[0]["a+b", "flip_rate"] = flip_rate(scores[0].top[2], scores[1].top[2])
            figures[0]["a+b", "kl"] = mean_kl(self.kl[2].take(columns))
            figures = [{key: e for key, e in side.items() if key[0] == "a+b"} for side in figures]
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


def at_the_limit(truth: Judgement) -> tuple[Limits, dict[tuple[str, str], tuple[Rule, float]]]:
    """The tightest limits that the truth meets, and each rule with its own true change as limit."""
    exact = {}
    for check in truth.checks:
        rule, change = check.rule, check.change.estimate
        side = {"low": change} if change < 0 else {"high": change}
        exact[rule.metric, rule.condition] = replace(rule, **side), change
    size = {key: abs(change) for key, (_, change) in exact.items()}
    limits = Limits(
        clean_loss_percent=100 * size["top1", "clean"],
        mean_drop_points=100 * size["top1", MEAN_CORRUPTED],
        worst_drop_points=100 * size["top1", MEAN_CORRUPTED],
        joint_error_points=100 * size["joint_error_top1", MEAN_ALL],
        kappa_shift=size["kappa_top1", MEAN_ALL],
        diversity_percent=100
        * max(size[m, MEAN_ALL] for m in ("diversity01_top1", "diversity_ce")),
    )
    return limits, exact


def error_rates(population: Population, images: int, trials: int) -> dict:
    """An undefined figure claims nothing, and so counts towards no coverage."""
    truth = population.tabulate(np.arange(population.size))
    limits, exact = at_the_limit(population.judge(truth, Limits()))
    covers, passes, metric_covers = defaultdict(list), defaultdict(list), defaultdict(list)
    fails = 0
    rng = np.random.default_rng(images)
    for _ in range(trials):
        table = population.tabulate(rng.integers(population.size, size=images))
        judgement = population.judge(table, limits)
        fails += judgement.verdict == "fail"
        for check in judgement.checks:
            key = check.rule.metric, check.rule.condition
            rule, change = exact[key]
            passes[key].append(rule.decide(check.paired, z_fail=9) == "pass")
            if not check.undefined:
                covers[key].append(check.change.low <= change <= check.change.high)
        for key, row in table.items():
            if not isnan(row.change.estimate):
                change = truth[key].change.estimate
                metric_covers[key.metric].append(row.change.low <= change <= row.change.high)
    return {
        "trials": trials,
        "worst_check_coverage": round(min(map(fmean, covers.values())), 4),
        "worst_false_pass": round(max(map(fmean, passes.values())), 4),
        "false_fail": round(fails / trials, 4),
        "coverage": {metric: round(fmean(hits), 4) for metric, hits in metric_covers.items()},
    }


def pass_rate(population: Population, images: int, trials: int) -> float:
    """With the default limits."""
    rng = np.random.default_rng(images)
    tables = (
        population.tabulate(rng.integers(population.size, size=images)) for _ in range(trials)
    )
    return fmean(population.judge(table, Limits()).verdict == "pass" for table in tables)


def describe(population: Population) -> dict[str, list[float]]:
    truth = population.tabulate(np.arange(population.size))
    shown = (
        ("top1", "clean"),
        ("top1", MEAN_CORRUPTED),
        ("kappa_top1", MEAN_ALL),
        ("flip_rate", MEAN_ALL),
    )
    found = {f"{m} {c}": truth[Key("variant", "a+b", c, m)] for m, c in shown}
    return {name: [round(r.value, 4), round(r.change.estimate, 4)] for name, r in found.items()}


def checks() -> dict[str, dict]:
    plans = {damage.__name__: (Population.make(damage), SIZES, 2000) for damage in SCENARIOS}
    plans["rounding, 96 conditions"] = Population.make(rounding, 95, 2000), (2000,), 400
    results: dict[str, dict] = {}
    for name, (population, sizes, trials) in plans.items():
        results[name] = {"true value and change": describe(population)}
        for images in sizes:
            rates = results[name][f"{images} images"] = error_rates(population, images, trials)
            rates["coverage"] = {m: share for m, share in rates["coverage"].items() if m in JUDGED}
    same = Population.make(unchanged)
    results["unchanged, share that passes"] = {
        f"{images} images": pass_rate(same, images, 400) for images in (20, 300, 500, 1000)
    }
    return results


def others() -> dict[str, dict]:
    results: dict[str, dict] = {}
    for damage in SCENARIOS:
        population, found = Population.make(damage), results.setdefault(damage.__name__, {})
        for images in SIZES:
            coverage = error_rates(population, images, 500)["coverage"]
            found[f"{images} images"] = {
                m: share for m, share in coverage.items() if m not in JUDGED
            }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("checks", "others"))
    part = parser.parse_args().part
    record(RESULTS / f"verdict_{part}.json", checks() if part == "checks" else others())


if __name__ == "__main__":
    main()

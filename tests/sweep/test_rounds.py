import json
import re
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

from bench.verdict.simulation import ROSTER
from bench.verdict.stopping import Population, Trial
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.metrics.rule import Rule
from ensdiv.records import Images, Run, Stopping, score
from ensdiv.sweep.rounds import already_decided, looks_at, play_rounds, round_breaks, until_decided
from ensdiv.verdict import Case, Judgement, Limits
from tests.compare.synthetic import (
    CONDITIONS,
    faithful,
    make_images,
    make_logits,
    perturb,
    write_run,
)

IMAGES = make_images(5000)
FP32 = make_logits(IMAGES, 2)


class Sweep:
    """Stores units from ready logits when asked, and counts them."""

    def __init__(self, folder, int8, images=IMAGES, fp32=FP32, **fields):
        self.logits = {"fp32": fp32} | ({"int8": int8} if int8 else {})
        members, layout = {"a": "CNN", "b": "ViT"}, {"shard_size": 2048, "keep_logits": 0}
        layout["breaks"] = round_breaks(len(IMAGES))
        write_run(folder, images, self.logits, members, skip=lambda *unit: True, **layout | fields)
        self.run, self.computed = Run.open(folder), dict.fromkeys(CONDITIONS, 0)

    def advance(self, wanted):
        for condition, images in wanted.items():
            for shard, span in enumerate(self.run.shards):
                if self.computed[condition] <= span.start < images:
                    for variant, logits in self.logits.items():
                        own, labels = logits[condition][:, span], self.run.images.labels[span]
                        scores = score(own, labels, [[0, 1]])
                        self.run.write(variant, condition, shard, scores, 0 * labels, own)
                    self.computed[condition] = span.stop

    def play(self, limits=Limits()):  # noqa: B008
        return until_decided(self.run, limits, self.advance)


@pytest.mark.parametrize(
    ("images", "breaks"), [(1, ()), (512, ()), (513, (512,)), (4096, (512, 1024, 2048))]
)
def test_rounds_double_and_the_last_takes_the_rest(images, breaks):
    assert round_breaks(images) == breaks


def test_no_round_ends_before_its_images_stand_for_all():
    def images(labels, **more):
        return Images([f"c{c}/{i}" for i, c in enumerate(labels)], np.array(labels), **more)

    fair = [0, 0, 0, 1] * 1000
    assert looks_at(images(fair)) == (512, 1024, 2048, 4000)
    assert looks_at(images([0, 1] * 1000 + [0] * 2000)) == (4000,)
    assert looks_at(images([*fair[:600], 2, *fair[600:]])) == (1024, 2048, 4001)
    weather = {"weather": ["snow" if row == 1500 else "dry" for row in range(4000)]}
    assert looks_at(images(fair, slices=weather)) == (2048, 4000)


def test_a_requirement_keeps_its_own_condition_going(tmp_path):
    images = replace(IMAGES, slices={"road": ["wet", "dry", "dry"] * 1666 + ["wet"] * 2})
    sweep = Sweep(tmp_path, faithful(FP32), images)
    asked = {"id": "R", "class_limit": 10, "class": "class0", "conditions": "contrast:4"}
    limits = Limits(requirements=[asked | {"slices": "road=wet"}])
    stops = sweep.play(limits).info.stopping.stops
    assert stops["gaussian_blur:5"] < stops["contrast:4"] == 4096  # 68 images, where 40 are needed.
    assert [outcome.result for outcome in compare(tmp_path).outcomes] == ["met", "does not apply"]


def test_conditions_stop_on_their_own_and_compare_agrees(tmp_path):
    sweep = Sweep(tmp_path, perturb(FP32, 0.05))
    limits = Limits(clean_loss_percent=0.5)
    stopping = sweep.play(limits).info.stopping
    assert stopping.stops == {str(c): images for c, images in sweep.computed.items()}
    shared, clean = min(sweep.computed.values()), sweep.computed[CLEAN]
    assert shared < clean

    comparison = compare(tmp_path)
    assert (comparison.verdict, comparison.limits) == ("pass", limits)
    (ensemble,) = json.loads((tmp_path / "verdict.json").read_text())["ensembles"]
    for check in ensemble["checks"]:
        assert check["images"] == stopping.stops.get(check["condition"], shared)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(f">{clean:,}</td>\\s*<td[^>]*>clean</td>", page)
    assert f"{shared:,} to {clean:,} of 5,000 images" in page

    # Five looks widen an interval from 1.96 to 2.576 standard errors.
    row = comparison.row("int8", "a+b", "clean", "top1")
    once = row.paired.difference(1.96)
    assert (row.change.high - row.change.low) / (once.high - once.low) == pytest.approx(
        2.576 / 1.96, 1e-3
    )


def test_a_floor_keeps_its_own_condition_going_until_it_is_proven(tmp_path):
    int8, fog = faithful(FP32), CONDITIONS[1]
    top5 = 100 * np.mean(score(int8[fog], IMAGES.labels, [[0, 1]]).rank[-1] < 5)
    sweep = Sweep(tmp_path, int8)
    sweep.play(Limits(floors={f"top5@{fog}": top5 - 2}))
    assert sweep.computed[fog] > sweep.computed[CONDITIONS[2]]
    assert compare(tmp_path).verdict == "pass" and compare(tmp_path).limits.floors


def test_a_likely_failure_goes_first_and_spares_the_other_conditions(tmp_path):
    int8 = perturb(FP32, 0.4)
    int8[CONDITIONS[1]][:, np.arange(len(IMAGES)), IMAGES.labels] -= 0.2
    sweep = Sweep(tmp_path, int8)
    sweep.play(Limits(clean_loss_percent=10, mean_drop_points=4, joint_error_points=4))
    assert sweep.computed[CONDITIONS[2]] == 512 < sweep.computed[CONDITIONS[1]]
    assert compare(tmp_path).verdict == "fail"


def test_a_variant_that_has_failed_asks_for_no_more_images_but_another_still_does():
    def judgement(variant, verdict):
        check = SimpleNamespace(
            verdict=verdict, evidence=-0.1, rule=Rule("top1", "clean", 1, -1, 1)
        )
        return Judgement(Case(variant, "fp32", (), (CLEAN,)), (check,))

    def stop(undecided):
        judgements = judgement("int8", "fail"), judgement(undecided, "inconclusive")
        return play_rounds([CLEAN], (512, 1024), lambda stops: judgements)[CLEAN]

    assert (stop("int8"), stop("fp16")) == (512, 1024)


def test_a_sweep_that_was_killed_cannot_pass_and_resumes_to_the_same_stops(tmp_path):
    whole = Sweep(tmp_path / "whole", faithful(FP32))
    limits = Limits(clean_loss_percent=0.5)
    expected = whole.play(limits).info.stopping
    killed = Sweep(tmp_path / "killed", faithful(FP32))

    def die_in_round_two(wanted):
        if max(wanted.values()) > 512:
            raise KeyboardInterrupt
        killed.advance(wanted)

    with pytest.raises(KeyboardInterrupt):
        until_decided(killed.run, limits, die_in_round_two)
    comparison = compare(killed.run.folder, limits=replace(limits, clean_loss_percent=50))
    assert comparison.verdict == "inconclusive" and "cut short" in comparison.missing[0]
    killed.advance(dict.fromkeys(CONDITIONS, len(IMAGES)))  # More than it needs changes nothing.
    assert killed.play(limits).info.stopping == expected


LOOSE = Limits(10, 10, 10, 10, 1, 1000)


@pytest.mark.parametrize(("options", "stop"), [({"independent": True}, 512), ({}, 5000)])
def test_it_stops_only_on_a_pass_that_compare_gives(tmp_path, options, stop):
    sweep = Sweep(tmp_path, faithful(FP32), options=options)
    sweep.play(LOOSE)
    assert set(sweep.computed.values()) == {stop}
    assert compare(tmp_path).verdict == ("pass" if options else "inconclusive")


def test_a_rare_class_is_seen_before_a_pass(tmp_path):
    """Two of its 20 images are in the first round, and it loses half of the others."""
    labels = np.arange(5000) % 19
    labels[100::250] = 19
    images = Images([f"class{label}/{i}" for i, label in enumerate(labels)], labels)
    fp32 = make_logits(images, 2)
    for logits in fp32.values():
        logits[:, 100::250, 19] += 30
    int8 = faithful(fp32)
    for logits in int8.values():
        logits[:, 600::500, 19] -= 60
    sweep = Sweep(tmp_path, int8, images, fp32)
    sweep.advance(dict.fromkeys(CONDITIONS, 512))
    stopping = Stopping(looks_at(images), {str(condition): 512 for condition in CONDITIONS})
    info = replace(sweep.run.info, stopping=stopping, limits=asdict(LOOSE))
    replace(sweep.run, info=info).save()  # as a release stopped

    early = compare(tmp_path)
    assert {check.verdict for check in early.judgements[0].checks} == {"pass"}
    assert early.verdict == "inconclusive" and "too few images" in early.missing[0]
    assert already_decided(sweep.run, LOOSE, []) is None
    sweep.play(LOOSE)
    whole = compare(tmp_path)
    assert whole.verdict != "pass" and whole.judgements[0].checks[0].rule.label == 19


def test_one_variant_has_nothing_to_decide(tmp_path):
    with pytest.raises(UserError, match="has only fp32"):
        Sweep(tmp_path, None).play()


def test_the_simulation_judges_as_compare_does(tmp_path):
    sweep = Sweep(tmp_path, perturb(FP32, 0.2))
    stops = sweep.play().info.stopping.stops
    sides = [
        [score(sweep.logits[v][c], IMAGES.labels, [[0, 1]]) for v in ("int8", "fp32")]
        for c in CONDITIONS
    ]
    blocks = {condition: block for block, condition in enumerate(CONDITIONS)}
    population = Population(ROSTER, blocks, sides)
    trial = Trial(population, np.arange(len(IMAGES)))
    (simulated,) = trial.judge({c: stops[str(c)] for c in CONDITIONS}, Limits(), looks=5)
    (compared,) = compare(tmp_path).judgements

    def ungrouped(check):
        paired = replace(check.paired, groups=None)
        return replace(check, paired=paired, rates=tuple(map(ungrouped, check.rates)))

    assert simulated.checks == tuple(map(ungrouped, compared.checks))

"""What is said of the data's power must come true."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ensdiv.compare import compare
from ensdiv.options.limits import Limits
from ensdiv.records import Run
from ensdiv.report import headline
from ensdiv.report.provable import Sample, out_of_reach, unswept
from tests.compare.synthetic import CONDITIONS, faithful, make_images, make_logits, perturb
from tests.compare.synthetic import write_run as write


def tracks(folder, count, int8=faithful, gain=0):
    """One member, on tracks of two frames."""
    images = replace(make_images(2 * count), groups=[str(i // 2) for i in range(2 * count)])
    sure = gain * np.eye(20, dtype="f4")[images.labels]
    fp32 = {c: x + sure for c, x in make_logits(images, 1).items()}
    return write(folder, images, {"fp32": fp32, "int8": int8(fp32)}, {"a": "CNN"}, keep_logits=0)


def obstacles(run, **limits):
    return out_of_reach(Sample.of_run(Run.open(run)), Limits(**limits))


def test_the_groups_and_the_limit_that_a_pass_is_said_to_take_are_just_enough(tmp_path):
    wide = {"clean_loss_percent": 50, "worst_drop_points": 50}
    few = tracks(tmp_path / "few", 71)
    (said,) = obstacles(few, **wide)
    groups, points = re.match(
        r"71 groups .* at least (\d+), .* at least (\S+) points", said
    ).groups()
    assert headline.details(compare(few, limits=wide))["Images"] == [said]
    for limit, verdict in (float(points) - 0.1, "inconclusive"), (points, "pass"):
        assert compare(few, limits={"mean_drop_points": limit}).verdict == verdict
    for count, verdict in (int(groups) - 1, "inconclusive"), (int(groups), "pass"):
        run = tracks(tmp_path / str(count), count)
        assert compare(run, limits=wide).verdict == verdict
        assert bool(obstacles(run, **wide)) == (verdict != "pass")


def test_a_floor_that_a_class_is_too_small_for_is_named_with_one_that_it_can_prove(tmp_path):
    run = tracks(tmp_path, 400, gain=6)
    (said,) = obstacles(run, floors={"recall:class0": 99})
    floor = float(re.match(r"40 images .* class0 .* floor of at most (\S+)%", said)[1])
    for value, verdict in (floor + 0.2, "inconclusive"), (floor, "pass"):
        assert compare(run, limits={"floors": {"recall:class0": value}}).verdict == verdict
    assert unswept(Sample.of_run(Run.open(run)), Limits(floors={"top1@contrast:4,night": 9})) == [
        "The limit floors.top1@contrast:4,night is on night, which is not swept."
    ]


def test_the_limits_that_an_inconclusive_verdict_proves_pass_and_tighter_ones_do_not(tmp_path):
    run = tracks(tmp_path, 200, lambda fp32: perturb(fp32, 0.3))
    (said,) = headline.details(compare(run))["Proven"]
    found = map(float, re.findall(r"falls by at most ([\d.]+)", said))
    names = "clean_loss_percent", "mean_drop_points", "worst_drop_points"
    limits = dict(zip(names, found, strict=True))
    assert compare(run, limits=limits).verdict == "pass"
    for name, limit in limits.items():
        assert compare(run, limits=limits | {name: limit - 0.1}).verdict == "inconclusive"


@pytest.mark.parametrize("missing", [{}, {"floors": {"top1@night": 50}}])
def test_an_interval_outside_its_limit_is_never_called_nothing_failed(tmp_path, missing):
    def int8(fp32):
        lost = faithful(fp32)
        lost[CONDITIONS[0]][0, :20] = np.roll(lost[CONDITIONS[0]][0, :20], 1, axis=1)
        return lost

    comparison = compare(tracks(tmp_path, 300, int8, gain=20), limits=missing)
    assert comparison.verdict == "inconclusive"
    assert headline.why(comparison).startswith(
        "A limit is probably broken: in int8, top-1 on clean"
    )

"""What the verdict says of itself: in the terminal, `summary.md` and `junit.xml`."""

import html
import re
import shutil
from dataclasses import replace
from math import dist
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ensdiv.compare import compare, print_summary
from ensdiv.errors import UserError
from ensdiv.metrics.estimate import Estimate, Paired
from ensdiv.metrics.rule import Rule
from ensdiv.report import headline, overview, speed
from ensdiv.report.markdown import as_text
from ensdiv.report.scatter import Panel, Point
from ensdiv.verdict.blame import blame
from ensdiv.verdict.checks import check
from ensdiv.verdict.judge import urgency
from tests.compare.synthetic import (
    CONDITIONS,
    faithful,
    make_images,
    make_logits,
    perturb,
    timing,
    write_run,
    write_timings,
)

ODD = "<b>&amp;|@all`#1\x07]]>"
IMAGES = make_images(300)
FP32 = make_logits(IMAGES, 5)
PAIR = {"a": "CNN", "b": "ViT"}
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Seven of ten ensembles have a broken member."""
    members = dict.fromkeys(("a", "b", "c", "d", ODD), "CNN")
    variants = {"fp32": FP32, "int8": perturb(FP32, [0.01, 0.01, 0.01, 6, 6])}
    return compare(write_run(tmp_path_factory.mktemp("many"), IMAGES, variants, members))


def shown(comparison, width=80):
    console = Console(width=width, record=True)
    print_summary(comparison, console)
    return console.export_text()


def unchanged(folder, count, **fields):
    images = make_images(count)
    fp32 = make_logits(images, 2)
    variants = {"fp32": fp32, "int8": faithful(fp32)}
    return compare(write_run(folder, images, variants, PAIR, **fields))


def test_every_failing_ensemble_comes_first_and_each_blamed_member_is_named(many):
    failing = {f"{a}+{b}" for b in "DE" for a in "ABCD" if a != b}
    results = re.findall(r"^(\w+) +(\S+) in int8:", shown(many), re.M)
    assert sorted(results) == sorted(("fail", name) for name in failing)
    summary = (many.out / "summary.md").read_text("utf-8")
    assert set(re.findall(r"^\| fail \| (\S+) in int8", summary, re.M)) == failing
    assert "leaves out 3 other results" in summary
    assert {said.split()[0] for said in headline.details(many)["Member"]} == {"d", ODD}


def test_a_narrow_terminal_splits_a_table_and_no_figure(many):
    row = many.row("int8", "a+d", "mean_all", "kappa_top1")
    for width in (40, 80):
        assert re.search(rf"^A\+D .*{row.change.estimate:+.3f}", shown(many, width), re.M)


def test_evidence_outranks_a_relative_change_that_rests_on_one_photo():
    def lost(right, lost, rule):
        before = np.arange(100) < right
        after = before & (np.arange(100) >= lost)
        return check(rule, Paired.of(Estimate.mean(after), Estimate.mean(before)), z_fail=9)

    one = lost(2, 1, Rule("top1", "clean", True, -0.01, np.inf))
    twenty = lost(60, 20, Rule("top1", "fog:3", False, -0.03, np.inf))
    assert one.verdict == twenty.verdict and one.strain > twenty.strain
    assert urgency(twenty) < urgency(one)


def test_blame_looks_beyond_the_worst_checks_condition(tmp_path):
    fp32 = make_logits(IMAGES, 2)
    int8 = faithful(fp32) | {CONDITIONS[2]: perturb(fp32, [0.01, 6])[CONDITIONS[2]]}
    comparison = compare(write_run(tmp_path, IMAGES, {"fp32": fp32, "int8": int8}, PAIR))
    (judgement,) = comparison.judgements
    clean = tuple(c for c in judgement.checks if c.rule.condition == "clean")
    found = blame(comparison.table, replace(judgement, checks=clean), comparison.by_class)
    assert (found.member, found.condition, found.others) == ("b", "gaussian_blur:5", ())


def test_a_failed_limit_on_class_0_is_shown_with_what_the_class_is_taken_for(tmp_path):
    images = make_images(1000)
    fp32 = make_logits(images, 2)
    int8 = faithful(fp32)
    int8[CONDITIONS[1]][:, images.labels == 0, 7] += 50
    int8[CONDITIONS[0]][:, images.labels == 3, 9] += 50
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR)
    comparison = compare(run, limits={"classes": {"class0": 5, "class1": 50}})
    rows = [
        [cell.text for cell in row] for row in overview.main_checks(comparison.judgements[0]).rows
    ]
    assert ["fail", "recall of class0 in contrast:4"] in [row[:2] for row in rows]
    own = [(row[0].text, row[2].text.split()[2]) for row in overview.own_limits(comparison).rows]
    assert own == [("fail", "class0"), ("pass", "class1")]
    assert "recall of class1" in shown(comparison, 200)
    assert "recall of class1" in (run / "summary.md").read_text()
    assert headline.details(comparison)["Weak"] == [
        "a+b in int8 gets 0.0% of 50 images of class3 right on clean images. It takes them for "
        "class9 (50)."
    ]
    # The worst condition is the clean one, in the table as beside it.
    changes = overview.changes(comparison, "int8")
    worst = changes.rows[-1][changes.headings.index("worst top-1 pt")]
    assert worst.detail.startswith("clean: ") and str(comparison.damage[0].condition) == "clean"


def test_a_pass_names_no_class_that_lost_by_luck_but_says_that_a_member_is_better(tmp_path):
    images = make_images(1000)
    fp32 = {c: x + perturb({c: 0 * x}, [0, 6])[c] for c, x in make_logits(images, 2).items()}
    int8 = faithful(fp32)
    right = np.flatnonzero(images.labels[:, None] == fp32[CONDITIONS[0]].argmax(2).T) // 2
    int8[CONDITIONS[0]][:, right[:20], images.labels[right[:20]] - 1] += 50
    run = write_run(tmp_path, images, {"fp32": fp32, "int8": int8}, PAIR)
    comparison = compare(run, limits={"clean_loss_percent": 10, "joint_error_points": 3})
    assert comparison.verdict == "pass" and comparison.judgements[0].worst_classes
    assert not {"Class", "Weak"} & headline.details(comparison).keys()
    alone = np.mean([int8[c][0].argmax(1) == images.labels for c in CONDITIONS[1:]])
    both = comparison.row("int8", "a+b", "mean_corrupted", "top1").value
    said = (
        f"a+b is worse than a alone on average under corruption: {both:.1%} against {alone:.1%}, a"
    )
    assert said in shown(comparison, 300) and said in (run / "report.html").read_text("utf-8")
    assert f"and {both:.1%} [" in shown(comparison, 300)


def test_a_gpus_timings_are_shown_with_their_schedule_and_the_one_engine(tmp_path):
    fp32 = make_logits(IMAGES, 2)
    run = write_run(tmp_path, IMAGES, {"fp32": fp32, "fp16": faithful(fp32)}, PAIR, device="Orin")
    schedules = {"in turn": 0.9, "concurrent": 0.6, "one engine": 0.8}
    timed = [timing("fp16", "a+b", ms, schedule) for schedule, ms in schedules.items()]
    write_timings(run, [timing("fp32", "a", 2), *timed], device="Orin")
    comparison = compare(run, limits={"max_latency": "0.7ms"})
    grid = speed.table(comparison)
    member, pair = (dict(zip(grid.headings, row, strict=True)) for row in grid.rows)
    wanted = "members run", "mean ms", "p99 ms", "one engine, mean ms"
    assert [pair[heading].text for heading in wanted] == ["concurrent", "0.300", "0.600", "0.400"]
    assert [member[heading].text for heading in wanted] == ["", "1.00", "2.00", ""]
    assert pair["p99 ms"].verdict == "pass"
    plot = speed.plot(comparison)
    assert plot.title == "Latency on Orin (ort)" and plot.tiles[0].limit == 0.7
    assert [(p.x, p.hollow) for p in plot.tiles[0].points] == [(2, False), (0.6, False)]
    assert "<dfn>one engine</dfn>" in (run / "report.html").read_text("utf-8")


def test_no_label_covers_a_point_or_another_label_and_each_starts_at_its_own():
    rng = np.random.default_rng(0)
    for count in (5, 12, 24):
        points = [Point(*rng.normal(size=2), "s", label=f"A+B fog:{i}") for i in range(count)]
        panel = Panel.of("x", "y", points)
        labels = panel.labels()
        assert labels
        for label in labels:
            spots = {p: (panel.x_at(p.x), panel.y_at(p.y)) for p in points}
            assert dist(spots[label.point], (label.x, label.y)) < 25
            assert not any(label.covers(x, y, x, y) for x, y in spots.values())
            assert not any(label.covers(*other.box) for other in labels if other != label)


@pytest.mark.parametrize(
    "text",
    [
        *("<img src=x>", "a|b", "*a* _b_ ~~c~~ a_b", "[a](b)", "`a`", "a\\", "&amp;", "$x$", "# a"),
        *("- a", "1. a", "---", "> a", "@a|`<b>\\", "#12", "www.a.b/[c](d)", ":smile:"),
    ],
)
def test_text_stays_text_in_markdown(text):
    for source in (as_text(text), f"| x |\n|---|\n| {as_text(text)} |"):
        rendered = MARKDOWN.render(source)
        inner = re.search(r"<(?:p|td)>(.*)</(?:p|td)>", rendered)[1]
        assert html.unescape(re.sub("</?code>", "", inner)) == text
        assert set(re.findall(r"<(\w+)", inner)) <= {"code"}
        assert not re.search(r"@|#\d|www|:\w+:", re.sub("<code>.*?</code>", "", inner))


def test_junit_has_a_case_for_each_ensemble_and_only_a_pass_succeeds(many):
    root = ElementTree.parse(many.out / "junit.xml").getroot()
    found = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    tags = {"fail": "failure", "inconclusive": "error"}
    assert found == {
        f"{j.case.subject} in int8".replace("\x07", r"\x07"): tags[j.verdict]
        for j in many.judgements
    }
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["10", "7", "3"]
    assert all(float(node.get("time")) >= 0 for node in (root, root[0], *root.iter("testcase")))


def test_junit_is_green_for_a_pass_and_not_when_nothing_was_judged_and_gone_after_an_error(
    tmp_path,
):
    def problems(folder):
        root = ElementTree.parse(folder / "junit.xml")
        return [case.get("name") for case in root.iter("testcase") if case[0].tag != "system-out"]

    passed = unchanged(tmp_path / "pass", 1500)
    assert passed.verdict == "pass" and not problems(passed.out)
    assert (passed.out / "summary.md").read_text().startswith("## ensdiv: PASS")
    alone = compare(write_run(tmp_path / "alone", IMAGES, {"fp32": make_logits(IMAGES, 2)}, PAIR))
    assert problems(alone.out) == ["the comparison is complete"]
    with pytest.raises(UserError):
        compare(passed.out, conditions="fgo")
    assert not (passed.out / "junit.xml").exists() and not (passed.out / "summary.md").exists()


def test_an_unfinished_variant_is_described_by_what_it_has(tmp_path):
    folder = unchanged(tmp_path, 1500).out
    shutil.rmtree(folder / "records/int8" / CONDITIONS[2].slug)
    comparison = compare(folder)
    assert f"in {len(CONDITIONS) - 1} of {len(CONDITIONS)} conditions" in headline.tested(
        comparison
    )
    assert "missing" in headline.reason(comparison.judgements[0])


def test_side_by_side_is_on_the_worst_variants_images_or_says_that_it_is_not(tmp_path):
    fp32 = make_logits(IMAGES, 2)
    variants = {"fp32": fp32, "fp16": faithful(fp32), "int8": perturb(fp32, [0.01, 6])}
    folder = write_run(tmp_path, IMAGES, variants, PAIR, shard_size=200)
    for file in folder.glob("records/int8/*/00001.parquet"):
        file.unlink()
    comparison = compare(folder)
    right = fp32[comparison.damage[0].condition][0].argmax(1) == IMAGES.labels
    _, reference, fp16, _ = (cell.text for cell in overview.side_by_side(comparison).rows[0])
    assert reference == f"{100 * right[:200].mean():.1f}" and fp16.endswith("(of 300 images)")

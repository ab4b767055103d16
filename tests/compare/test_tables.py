"""A comparison in a notebook, its regression set, and what its test set covers."""

import csv
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.data.regression_set import RegressionSet
from ensdiv.errors import UserError
from tests.compare.synthetic import make_images, make_logits, perturb, write_run

ROWS = np.arange(900)
IMAGES = replace(
    make_images(900),
    groups=[f"track{i // 40}" if i % 20 == 3 else f"={i}" for i in ROWS],
    slices={"road": np.where((ROWS < 100) & (ROWS % 20 > 0), "wet", "dry").tolist()},
)
FP32 = make_logits(IMAGES, 2)
INT8 = perturb(FP32, 1.5)


def answers(logits):
    return softmax(logits, axis=2).mean(0).argmax(1)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    folder, pair = tmp_path_factory.mktemp("run"), {"a<b>": "CNN", "b": "ViT"}
    for id in IMAGES.ids:
        (path := folder / "photos" / f"{id}.png").parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    variants, data = {"fp32": FP32, "int8": INT8}, str(folder / "photos")
    return compare(write_run(folder, IMAGES, variants, pair, keep_logits=0, data=data))


def test_the_tables_hold_what_the_files_do(comparison):
    written = rows_of(comparison.out / "metrics.csv")
    for row, line in zip(comparison.metrics.to_pylist(), written, strict=True):
        for name, value in row.items():
            if isinstance(value, float):
                assert value == pytest.approx(float(line[name]), nan_ok=True)
            else:
                assert line[name] == ("" if value is None else str(value))
    (entry,) = json.loads((comparison.out / "verdict.json").read_text())["ensembles"]
    for row, check in zip(comparison.checks.to_pylist(), entry["checks"], strict=True):
        shared = row.keys() & check.keys()
        assert len(shared) > 15 and all(row[name] == check[name] for name in shared)


def test_the_newly_wrong_images_are_all_listed_with_their_paths(comparison):
    expected = {
        (str(c), IMAGES.ids[i], f"class{IMAGES.labels[i]}", f"class{answers(INT8[c])[i]}")
        for c in FP32
        for i in np.flatnonzero(
            (answers(FP32[c]) == IMAGES.labels) & (answers(INT8[c]) != IMAGES.labels)
        )
    }
    rows = [row for row in comparison.newly_wrong.to_pylist() if "+" in row["subject"]]
    assert {(r["condition"], r["id"], r["class"], r["answer"]) for r in rows} == expected
    assert len(rows) == len(expected) > 50
    assert all(r["path"] == str(comparison.out / "photos" / f"{r['id']}.png") for r in rows)
    lines = rows_of(comparison.out / "newly-wrong.csv")
    assert [line["file"] for line in lines] == [
        f"{id}.png" for id in sorted({e[1] for e in expected})
    ]
    on_clean = {line["id"] for line in lines if "int8 clean" in line["newly_wrong_in"]}
    assert on_clean == {id for condition, id, *_ in expected if condition == str(CLEAN)}


def test_the_regression_set_reads_back_as_a_spreadsheet_saves_it(comparison, tmp_path):
    path, photos = comparison.out / "newly-wrong.csv", comparison.out / "photos"
    found = RegressionSet.at(path).classified(photos, 20, ["Road"])
    for photo in found.photos:
        row = IMAGES.ids.index(photo.id)
        assert (found.labels[photo.id], photo.group) == (IMAGES.labels[row], IMAGES.groups[row])
        assert photo.slices == (("road", IMAGES.slices["road"][row]),)
    header, *rows = csv.reader(path.read_text().splitlines())
    with (saved := tmp_path / "kept.csv").open("w", encoding="utf-8-sig", newline="") as file:
        lines = [["Our regressions"], [], map(str.upper, header), *rows, [""] * len(header)]
        csv.writer(file, delimiter=";").writerows(lines)
    assert RegressionSet.at(saved).classified(photos, 20, ["road"]).photos == found.photos
    saved.write_text(2 * path.read_text())
    assert RegressionSet.at(saved).classified(photos, 20, ["road"]).photos == found.photos
    with pytest.raises(UserError, match="--data lacks"):
        RegressionSet.at(path).classified(photos / "class1", 20, [])
    with pytest.raises(UserError, match="an output's index"):
        RegressionSet.at(path).classified(photos, 3, [])


def test_a_notebook_gets_the_first_screen_and_keeps_its_own_styles(comparison):
    html = comparison._repr_html_()
    assert "<h1>Fail</h1>" in html and "a&lt;b&gt;" in html and "a<b>" not in html
    assert "<style>.ensdiv {" in html and ":root" not in html and "<script" not in html


def test_the_coverage_counts_groups_and_marks_the_thin_cells(comparison):
    cells = {(r["name"], r["slice"]): r for r in rows_of(comparison.out / "coverage.csv")}
    held = [
        ((id.partition("/")[0], part), group)
        for id, road, group in zip(IMAGES.ids, IMAGES.slices["road"], IMAGES.groups, strict=True)
        for part in ("all", f"road={road}")
    ]
    images, groups = (Counter(cell for cell, _ in some) for some in (held, set(held)))
    assert len(cells) == 20 * 3 and images["class0", "road=wet"] == 0
    for cell, row in cells.items():
        assert (int(row["images"]), int(row["groups"])) == (images[cell], groups[cell])
        assert row["thin"] == ("1" if cell[0] == "class3" or cell[1] == "road=wet" else "0")
    assert "thin: 45 (23)" in (comparison.out / "report.html").read_text()

"""A detector's requirements, what its test set covers, and its regression set."""

import csv
import json
import shutil

from ensdiv.compare import compare
from ensdiv.options.data import DataOptions
from ensdiv.tasks import TASKS
from tests.detection.test_results import imported


def test_objects_are_counted_with_their_images_and_the_missed_ones_read_back(scenes, tmp_path):
    document = json.loads((scenes / "labels.json").read_text())
    objects = document["annotations"]
    objects.append(objects[0] | {"bbox": [100, 60, 50, 50]})  # A second red one in the first photo.
    found = [each | {"score": 0.9} for each in objects]
    files = {"fp32/a/clean": found, "int8/a/clean": found[1:4] + found[5:-1]}
    run = imported(tmp_path, document, files, data=scenes / "photos", group="drive")
    asked = {"id": "R", "floor": {"recall": 95}, "class": "Red"}
    comparison = compare(run, limits={"requirements": [asked]})

    (check,) = (row for row in comparison.checks.to_pylist() if row["requirement"] == "R")
    assert (check["value"], check["images"], check["groups"]) == (10 / 12, 11, 6)
    assert "12 objects in 11 images of 6 groups" in (run / "junit.xml").read_text()
    with (run / "coverage.csv").open() as file:
        red = next(row for row in csv.DictReader(file) if row["name"] == "red")
    assert (red["objects"], red["images"], red["groups"], red["thin"]) == ("12", "11", "6", "1")
    lost = {(r["id"], r["class"], r["lost"]) for r in comparison.newly_wrong.to_pylist()}
    assert lost == {("000", "red", 2), ("001", "green", 1)}

    kept = shutil.copy(run / "newly-wrong.csv", tmp_path / "kept.csv")
    again = TASKS["detection"].labels.read(scenes / "photos", None, DataOptions(labels=kept))
    assert [photo.id for photo in again.photos] == ["000", "001"]

"""A segmenter's requirements and its regression set."""

import shutil

from ensdiv.compare import compare


def test_requirements_may_be_on_a_classs_iou_and_its_regions(street_run, tmp_path):
    asked = [
        {"id": "iou", "floor": {"iou": 99}, "class": "person"},
        {"id": "regions", "class_limit": 90, "class": "car", "conditions": "elastic_transform:1"},
        {"id": "night", "floor": {"miou": 10}, "conditions": "night"},
    ]
    folder = shutil.copytree(street_run.folder, tmp_path / "run")
    outcomes = compare(folder, limits={"requirements": asked}).outcomes
    results = {o.requirement.id: o.result for o in outcomes if o.case.variant == "fp16"}
    assert results == {"iou": "not met", "regions": "met", "night": "not covered"}


def test_a_regression_set_takes_its_masks_from_where_it_says(street_run, swept, tmp_path):
    ids = sorted(street_run.images.ids)[3:5]
    rows = ["id,newly_wrong_in,labels", *(f"{id},int8 clean,../masks" for id in ids)]
    (tmp_path / "kept.csv").write_text("\n".join(rows))
    images = swept(tmp_path / "run", labels=tmp_path / "kept.csv").images
    before = dict(zip(street_run.images.ids, street_run.images.labels, strict=True))
    assert dict(zip(images.ids, images.labels, strict=True)) == {id: before[id] for id in ids}

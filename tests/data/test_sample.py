"""A sample stands for the whole set, also in a run that began with as many of each class."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ensdiv.data.photos import Photo, find_photos, images_of, sample, stratified_sample
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.options.sweep import SweepOptions
from ensdiv.records import Run
from ensdiv.sweep.inputs import carried_over, choose_inputs
from tests.data.forms import choose, jpeg, run_of, write

SIZES = {"limit": 48, "stop": 8, "yield": 4}
HEAD = 3, tuple(SIZES)


def test_a_loss_of_3_9_points_in_the_common_class_is_not_read_as_0_3():
    """65% of the photos are of one of 20 classes, and it loses 6% of them."""
    photos = [Photo(f"c{0 if i < 6500 else 1 + i % 19}/{i}", "") for i in range(10_000)]
    lost = {photo.id for photo in photos[:390]}

    def points(take):
        samples = (take(photos, seed, 2000) for seed in range(5))
        return 100 * np.mean([photo.id in lost for own in samples for photo in own])

    assert points(stratified_sample) == pytest.approx(3.9, abs=0.4)
    assert points(sample) == pytest.approx(0.3, abs=0.15)


def test_every_photo_is_as_likely_to_be_taken_whatever_its_class_or_group():
    sizes = [("a", 9)] * 10 + [("a", 1)] * 30 + [("b", 2)] * 9 + [("c", 4)]
    photos = [
        Photo(f"{name}/{g}_{i}", "", group=str(g))
        for g, (name, size) in enumerate(sizes)
        for i in range(size)
    ]
    taken = Counter(
        sizes[int(p.group)] for seed in range(200) for p in stratified_sample(photos, seed, 50)
    )
    rates = [taken[kind] / (200 * kind[1] * count) for kind, count in Counter(sizes).items()]
    assert rates == pytest.approx([np.mean(rates)] * 4, abs=0.07)


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    files = {f"{c}/{i}.jpg": jpeg(i, (8, 8)) for c, size in SIZES.items() for i in range(size)}
    return write(tmp_path_factory.mktemp("skewed"), files)


def stored(data, out, photos, limit):
    images = images_of(photos, {p.id: HEAD[1].index(p.class_name) for p in photos})
    info = run_of(replace(choose(data, HEAD), images=images)).info
    Run(out, replace(info, options={"seed": 0, "limit": limit}), images).save()
    return images.ids


def resumed(data, out, limit, keep_order=False):
    options = SweepOptions(limit=limit, conditions="clean", shard_size=4)
    inputs = choose_inputs(data, Manifest({}, {}, 3, {}, HEAD[1]), options, out)
    inputs, breaks = carried_over(inputs, out, options, keep_order)
    return inputs.images.ids, breaks


@pytest.mark.parametrize(("limit", "keep_order"), [(6, False), (6, True), (9, False), (45, False)])
def test_a_balanced_run_keeps_its_order_and_gains_what_it_lacks(
    skewed, tmp_path, limit, keep_order
):
    old = stored(skewed, tmp_path, sample(find_photos(skewed), 0, 6), 6)
    ids, breaks = resumed(skewed, tmp_path, limit, keep_order)
    assert ids[:6] == old and breaks == (6,) and limit <= len(ids) <= max(limit, 30)
    assert set(ids) == set(choose(skewed, HEAD, limit=len(ids)).images.ids)
    assert sum(id.startswith("limit/") for id in ids) / len(ids) == pytest.approx(0.8, abs=0.06)


def test_a_fair_run_takes_the_limit_that_it_is_given(skewed, tmp_path):
    old = stored(skewed, tmp_path, stratified_sample(find_photos(skewed), 0, 20), 20)
    assert resumed(skewed, tmp_path, 20) == (old, ())
    assert resumed(skewed, tmp_path, 8) == (old[:8], ())


def test_a_balanced_run_is_not_taken_as_labels(skewed, tmp_path):
    old = stored(skewed, tmp_path, sample(find_photos(skewed), 0, 24), 24)
    with pytest.raises(UserError, match="do not have the mix of classes"):
        choose(skewed, HEAD, labels=tmp_path)
    assert set(choose(skewed, HEAD, labels=tmp_path, partial_labels=True).images.ids) == set(old)
    fair = stored(skewed, tmp_path, stratified_sample(find_photos(skewed), 0, 24), 24)
    assert set(choose(skewed, HEAD, labels=tmp_path).images.ids) == set(fair)


def test_a_class_without_an_image_in_the_sample_is_recorded(skewed, tmp_path):
    inputs = choose(skewed, HEAD, limit=2)
    absent = set(SIZES) - {photo.class_name for photo in inputs.photos}
    assert absent and set(inputs.missed_slices) == {f"class={name}" for name in absent}
    write(tmp_path, {"out.json": str([f"yield/{i}.jpg" for i in range(4)]).replace("'", '"')})
    assert choose(skewed, HEAD, exclude=tmp_path / "out.json").missed_slices == ("class=yield",)
    assert not choose(skewed, HEAD, limit=30).missed_slices

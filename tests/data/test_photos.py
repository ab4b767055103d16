from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensdiv.data.photos import Photo, find_photos, sample, stratified_sample
from ensdiv.errors import UserError


def photos(*ids):
    return [Photo(id, Path(id)) for id in ids]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.integers(0, 99), st.integers(1, 40))
def test_every_prefix_has_each_classes_share_whatever_the_listing(sizes, seed, limit):
    everything = photos(*(f"c{c}/{i}" for c, size in enumerate(sizes) for i in range(size)))
    chosen = stratified_sample(everything, seed, limit)
    assert chosen == stratified_sample(everything[::-1], seed)[:limit]
    counts = Counter(photo.class_name for photo in chosen)
    shares = [(counts[f"c{c}"], size) for c, size in enumerate(sizes)]
    assert max((n - 1) / size for n, size in shares) <= min((n + 1) / size for n, size in shares)


def test_the_seed_changes_the_sample():
    everything = photos(*(f"c{i % 10}/{i}" for i in range(100)))
    assert set(stratified_sample(everything, 0, 20)) != set(stratified_sample(everything, 1, 20))


def test_ids_ignore_extensions_and_stray_files(tmp_path):
    for name in (
        "a/x.JPEG",
        "a/._x.JPEG",
        "a/.DS_Store",
        "a/notes.txt",
        "b/cafe\u0301 1.Png",
        ".git/y.jpg",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [photo.id for photo in find_photos(tmp_path)] == ["a/x", "b/caf\u00e9 1"]
    (tmp_path / "a/x.png").touch()
    with pytest.raises(UserError, match="differ only in extension"):
        find_photos(tmp_path)


def test_the_order_and_keys_of_stored_runs_do_not_change():
    ordered = sample(photos("a/1", "a/2", "b/1", "b/2", "c/1"))
    assert [photo.id for photo in ordered] == ["b/2", "a/1", "c/1", "b/1", "a/2"]
    equal = stratified_sample(photos("a/1", "a/2", "b/1", "b/2"))
    assert [photo.id for photo in equal] == ["b/2", "a/1", "b/1", "a/2"]
    assert ordered[0].key == 1637248066760858375

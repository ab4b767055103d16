from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensdiv.data.photos import Photo, class_indices, find_photos, sample
from ensdiv.errors import UserError


def photos(*ids):
    return [Photo(id, Path(id)) for id in ids]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.integers(0, 99), st.integers(1, 40))
def test_every_prefix_is_balanced_and_does_not_depend_on_the_listing(sizes, seed, limit):
    everything = photos(*(f"c{c}/{i}" for c, size in enumerate(sizes) for i in range(size)))
    chosen = sample(everything, seed, limit)
    assert chosen == sample(everything[::-1], seed)[:limit]
    counts = Counter(photo.class_name for photo in chosen)
    for c, size in enumerate(sizes):
        assert counts[f"c{c}"] >= min(size, max(counts.values()) - 1)


def test_the_seed_changes_the_sample():
    everything = photos(*(f"c{i % 10}/{i}" for i in range(100)))
    assert set(sample(everything, 0, 20)) != set(sample(everything, 1, 20))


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


def test_a_subset_of_classes_keeps_the_heads_indices():
    assert class_indices(photos("N3/a", "n1/b"), 3, ["n1", "n2", "n3"]) == {"N3": 2, "n1": 0}


@pytest.mark.parametrize(
    ("ids", "classes", "names", "message"),
    [
        (["flat"], 2, ["n1", "n2"], "no class folder"),
        (["val/n1/a"], 2, ["n1", "n2"], "'val' is not one of"),
        (["cat/a", "dog/b"], 3, None, "3 classes, but the photos are in 2"),
        (["2/a", "10/b"], 2, None, "ambiguous"),
    ],
)
def test_labels_are_never_guessed(ids, classes, names, message):
    with pytest.raises(UserError, match=message):
        class_indices(photos(*ids), classes, names)

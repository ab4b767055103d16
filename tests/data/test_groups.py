from collections import Counter
from itertools import groupby

import numpy as np
import pyarrow.parquet as pq
import pytest

from ensdiv.compare import compare
from ensdiv.data.photos import Photo, stratified_sample
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.sweep import sweep
from ensdiv.sweep.rounds import round_breaks
from tests.data.forms import FLAT, IDS, LABELS, choose, write, write_parquet

TRACKS = {name: f"t{i // 3}" for i, name in enumerate(LABELS)}
ROWS = [(f"{name}.JPEG", str(LABELS[name]), TRACKS[name]) for name in LABELS]


def groups_of(inputs):
    images = inputs.images
    return {id.partition("/")[2]: g for id, g in zip(images.ids, images.groups, strict=True)}


def label_file(folder, header="file,label,track", rows=ROWS, mark=","):
    text = "\n".join([header, *(mark.join(row) for row in rows)])
    return write(folder, {"labels.csv": text}) / "labels.csv"


def tracks(seed, count=300):
    random = np.random.default_rng(seed)
    sizes, classes = random.integers(1, 12, count), random.choice(3, count, p=[0.6, 0.2, 0.2])
    return [
        Photo(f"c{classes[g]}/{i}_{g}", "", group=f"g{g}")
        for g in range(count)
        for i in range(sizes[g])
    ]


@pytest.mark.parametrize(
    ("header", "mark", "column"),
    [
        ("file,label,track", ",", "track"),
        ("Drive 7;;\n;;\nFile;Sign;Track ID", ";", "track_id"),
        ("file label track", " ", "track"),
        ("file\tlabel\ttrack (id)", "\t", "track (id)"),
    ],
)
def test_a_column_of_the_label_file_gives_the_groups(flat, tmp_path, header, mark, column):
    inputs = choose(flat, labels=label_file(tmp_path, header, mark=mark), group=column)
    assert groups_of(inputs) == TRACKS and sorted(inputs.images.ids) == sorted(IDS)


def test_a_column_of_parquet_gives_the_groups(tmp_path):
    write_parquet(tmp_path, FLAT, LABELS.values())
    left = list(TRACKS.values())
    for path in sorted(tmp_path.iterdir()):
        table = pq.read_table(path)
        pq.write_table(table.append_column("Track", [left[: len(table)]]), path)
        del left[: len(table)]
    assert groups_of(choose(tmp_path, group="track")) == TRACKS


@pytest.mark.parametrize("option", ["group", "group_pattern"])
def test_a_pattern_gives_the_groups(val, flat, tmp_path, option):
    tens = {name: name[-2] for name in LABELS}
    assert groups_of(choose(val, **{option: r"(\d)\d\.JPEG$"})) == tens
    assert groups_of(choose(flat, labels=label_file(tmp_path), **{option: r"(\d)\d\."})) == tens
    assert set(groups_of(choose(val, **{option: "(.*)/"})).values()) == {id[:9] for id in IDS}


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ({}, {"group": "trak"}, "no column 'trak' for --group, only file, label, track"),
        ({"header": ""}, {"group": "track"}, "no column 'track' .* nor a header"),
        ({"rows": [*ROWS[1:], ROWS[0][:2]]}, {"group": "track"}, "Line 12 .* has no track"),
        ({"rows": [*ROWS, (*ROWS[0][:2], "x")]}, {"group": "track"}, "Line 13 .* contradicts"),
        (None, {"group": "track"}, "names a column, but there is no label file"),
        (None, {"group_pattern": "(0000000"}, "is malformed"),
        (None, {"group_pattern": "(0{7})"}, r"finds nothing in ILSVRC2012_val_0000001\d.JPEG"),
        (None, {"group": "a", "group_pattern": "b"}, "Give one of them"),
    ],
)
def test_groups_in_doubt_are_refused(val, tmp_path, file, options, message):
    labels = None if file is None else label_file(tmp_path, **file)
    with pytest.raises(UserError, match=message):
        choose(val, labels=labels, **options)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_keeps_groups_whole(seed):
    photos = tracks(seed)
    order, sizes = stratified_sample(photos, seed), Counter(photo.group for photo in photos)
    assert sorted(p.id for p in order) == sorted(p.id for p in photos)
    assert len(list(groupby(photo.group for photo in order))) == len(sizes)
    assert order == stratified_sample(photos[::-1], seed) != stratified_sample(photos, seed + 1)
    for limit in (1, 100, 333):
        taken = stratified_sample(photos, seed, limit)
        assert taken == order[: len(taken)] and order[len(taken)].group != taken[-1].group
        assert len(taken) - sizes[taken[-1].group] < limit <= len(taken)


def test_rounds_count_groups_and_have_the_whole_sets_mix():
    order = stratified_sample(tracks(0, 1500))
    groups, classes = [p.group for p in order], {p.group: p.class_name for p in order}
    ends = round_breaks(len(groups), groups)
    assert [len(set(groups[:end])) for end in ends] == [512, 1024]
    assert all(groups[end - 1] != groups[end] for end in ends)
    share = Counter(classes.values())["c0"] / 1500
    assert abs(sum(classes[g] == "c0" for g in set(groups[: ends[0]])) - 512 * share) < 2
    assert round_breaks(6000, [str(i // 12) for i in range(6000)]) == ()


def test_groups_added_to_a_run_redo_nothing_and_travel_on(pair, photo_folder, tmp_path, counted):
    usual = {"variants": "fp32", "conditions": "clean", "device": "cpu", "shard_size": 10}
    before = sweep(pair, photo_folder, tmp_path, **usual)
    counted.clear()
    compare(tmp_path)
    assert (tmp_path / "verdict.json").exists()
    sweep(pair, photo_folder, tmp_path, group=r"photo_(\d{4})", **usual)
    after = Run.open(tmp_path)
    assert not counted and after.images.ids == before.images.ids
    assert after.images.groups == [id[-5:-1] for id in after.images.ids]
    assert not (tmp_path / "verdict.json").exists()
    again = choose(photo_folder, labels=tmp_path).images
    assert again.groups == [id[-5:-1] for id in again.ids]

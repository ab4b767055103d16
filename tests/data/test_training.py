"""Test photos that are in the training set: as files, as near-copies or by their groups."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from ensdiv.data import copies
from ensdiv.data.calibration_copies import finding, patterns_of
from ensdiv.data.decode import AS_STORED
from ensdiv.data.photos import find_photos
from ensdiv.data.training import check_training, training_photos
from ensdiv.errors import UserError
from ensdiv.options.data import DataOptions
from ensdiv.records.info import CALIBRATED_ON
from ensdiv.tasks import DEFAULT, TASKS
from tests.data.forms import write_parquet


def write(folder, count, seed, under=None):
    """Two photos a track. `under` is a scene that all of them share, as from a fixed camera."""
    random = np.random.default_rng(seed)
    (folder / "red").mkdir(parents=True)
    for i in range(count):
        cells = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        photo = cells.resize((128, 96), Image.Resampling.BICUBIC)
        photo = Image.blend(photo, under, 0.9) if under else photo
        photo.save(folder / "red" / f"t{seed}{i // 2}_{i}.jpg", quality=95)
    return sorted(folder.glob("red/*"))


def checked(data, train, **given):
    options = DataOptions(train=train, **given)
    photos = DEFAULT.labels.read(data, None, options).photos
    return check_training(photos, options, DEFAULT.labels.read, None)


def kinds(check):
    return {id.rpartition("/")[2]: leak.kind for id, leak in check.leaks.items()}


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_each_kind_of_copy_is_found_and_nothing_else(tmp_path, fixed_camera):
    road = Image.linear_gradient("L").resize((128, 96)).convert("RGB") if fixed_camera else None
    test, train = write(tmp_path / "test", 30, 1, road), tmp_path / "train"
    write(train, 40, 2, road)
    for folder, level in ((train, 9), (tmp_path / "test", 200)):
        Image.new("RGB", (40, 40), (level,) * 3).save(folder / "red" / "blank.png")
    assert not checked(tmp_path / "test", train).leaks

    shutil.copy(test[0], train / "renamed.jpeg")
    edits = {
        "lossless.png": lambda photo: photo,
        "half.jpg": lambda photo: photo.resize((64, 48)),
        "square.png": lambda photo: photo.resize((224, 224)),
        "mirrored.png": ImageOps.mirror,
        "darker.png": lambda photo: photo.point(lambda level: 0.7 * level),
    }
    for path, (name, edit) in zip(test[1:], edits.items(), strict=False):
        edit(Image.open(path)).save(train / name, quality=90)
    found = checked(tmp_path / "test", train)
    assert kinds(found) == {test[0].stem: "file"} | {p.stem: "near-copy" for p in test[1:6]}
    assert found.leaks[f"red/{test[2].stem}"].training == "half"


def test_groups_come_from_names_a_list_or_labels(tmp_path):
    test, train = write(tmp_path / "test", 4, 1), write(tmp_path / "train", 4, 2)
    by_name = {"group_pattern": r"(t\d+)_"}
    assert checked(tmp_path / "test", tmp_path / "train", **by_name).groups == 2
    train[0] = train[0].rename(train[0].with_name("t10_9.jpg"))
    leaked = {"t10_0": "group", "t10_1": "group"}
    assert kinds(checked(tmp_path / "test", tmp_path / "train", **by_name)) == leaked

    def listed(name, paths, line, header=""):
        rows = (line.format(p.relative_to(tmp_path), p.stem[:3]) for p in paths)
        (tmp_path / name).write_text("\n".join([header, *rows]))
        return tmp_path / name

    for line in ("{}", "{} 0", "red;{}"):
        assert kinds(checked(tmp_path / "test", listed("a.txt", train, line), **by_name)) == leaked
    table = {"line": "{},red,{}", "header": "file,label,track"}
    by_column = {"group": "track", "labels": listed("test.csv", test, **table)}
    rows = listed("train.csv", train, **table)
    assert kinds(checked(tmp_path / "test", rows, **by_column)) == leaked
    assert kinds(checked(tmp_path / "test", tmp_path, train_labels=rows, **by_column)) == leaked
    with pytest.raises(UserError, match=r"track names a column.*--train-labels"):
        checked(tmp_path / "test", tmp_path / "train", **by_column)
    train[1].write_bytes(b"")
    with pytest.raises(UserError, match="1 photos of --train cannot be decoded"):
        checked(tmp_path / "test", rows)
    train[1].unlink()
    with pytest.raises(UserError, match="which is not there"):
        checked(tmp_path / "test", rows)
    with pytest.raises(UserError, match="labels 1 photos that are not in --train"):
        checked(tmp_path / "test", tmp_path / "train", train_labels=rows)


def test_no_other_split_or_file_is_searched_in_place_of_the_training_photos(tmp_path):
    test, train = write(tmp_path / "test", 2, 1), write(tmp_path / "train", 2, 2)
    others, leaked = write(tmp_path / "val", 2, 3), {test[0].stem: "file"}
    train.append(shutil.copy(test[0], tmp_path / "train" / "red" / "copy.jpg"))
    for split, paths in (("train", train), ("validation", others)):
        names, contents = [path.name for path in paths], [path.read_bytes() for path in paths]
        write_parquet(tmp_path / "hub", names, [0] * len(paths), None, contents, split)
    assert kinds(checked(tmp_path / "test", tmp_path / "hub")) == leaked

    shutil.rmtree(tmp_path / "hub")
    (yaml := tmp_path / "data.yaml").write_text("train: train\nval: val\nnames: [red]")
    (rows := tmp_path / "val.csv").write_text("".join(f"{p.name},red\n" for p in others))
    assert kinds(checked(tmp_path / "test", yaml)) == leaked
    with pytest.raises(UserError, match="has several splits"):
        checked(tmp_path / "test", yaml, train_labels=rows)
    with pytest.raises(UserError, match="Give it as --train, without --train-labels"):
        checked(tmp_path / "test", tmp_path, train_labels=yaml)
    assert (
        "only those that val.csv"
        in checked(tmp_path / "test", tmp_path, train_labels=rows).notes[0]
    )

    Image.new("L", (128, 96)).save(tmp_path / "train" / "red" / "copy.png")
    for mark in (" ", "\n"):  # The mask comes first or last, under the photo's own name.
        for names in (("copy.png", "copy.jpg"), ("copy.jpg", "copy.png")):
            (listed := tmp_path / "a.txt").write_text(mark.join(f"train/red/{n}" for n in names))
            assert kinds(checked(tmp_path / "test", listed)) == leaked


def test_a_detectors_training_labels_need_their_photos_too(tmp_path):
    photos = write(tmp_path / "train", 3, 2)
    (tmp_path / "labels").mkdir()
    for path in photos[:2]:
        (tmp_path / "labels" / f"{path.stem}.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "labels" / "classes.txt").write_text("red")
    options = DataOptions(train=tmp_path / "train", train_labels=tmp_path / "labels")
    assert len(training_photos(options, TASKS["detection"].labels.read)[0]) == 2
    photos[0].unlink()
    with pytest.raises(UserError, match=r"are not among the photos\. Add them\.$"):
        training_photos(options, TASKS["detection"].labels.read)


def test_a_crop_is_found_by_itself_and_by_its_photo(tmp_path):
    test, _ = write(tmp_path / "test", 3, 1), write(tmp_path / "train", 2, 2)
    shutil.copy(test[0], tmp_path / "train")
    Image.open(test[1]).crop((10, 10, 70, 80)).save(tmp_path / "train" / "crop.png")
    rows = [f"{path.name},red,10,10,70,80" for path in test]
    (tmp_path / "boxes.csv").write_text("\n".join(["file,label,x1,y1,x2,y2", *rows]))
    boxes = {"labels": tmp_path / "boxes.csv", "box": "x1,y1,x2,y2"}
    found = kinds(checked(tmp_path / "test", tmp_path / "train", **boxes))
    assert found == {"t10_0@10_10_70_80": "file", "t10_1@10_10_70_80": "near-copy"}


def test_more_than_a_few_copies_of_calibration_photos_rule_out_a_pass(tmp_path):
    calibration = write(tmp_path / "calibration", 3, 1)
    write(tmp_path / "test", 60, 2)
    patterns, said = patterns_of(find_photos(tmp_path / "calibration"), AS_STORED), []
    for path in calibration:
        said.append(finding(find_photos(tmp_path / "test"), patterns, AS_STORED))
        Image.open(path).resize((100, 75)).save(tmp_path / "test" / path.name, quality=60)
    assert said[0] is None and [CALIBRATED_ON in text for text in said[1:]] == [False, True]


def test_real_photos_are_far_apart_and_near_their_copies(real_photos, tmp_path):
    photos = find_photos(real_photos / "calibration")[:60]
    for i, photo in enumerate(photos):
        Image.open(photo.path).resize((120, 160)).save(tmp_path / f"{i:02}.jpg", quality=40)
    ours, theirs = (copies.Signatures.of(some).patterns for some in (photos, find_photos(tmp_path)))
    distances, rows = copies.nearest(ours, theirs)
    assert rows.tolist() == list(range(60)) and (distances < copies.radii(ours)).all()
    assert copies.nearest(ours[:30], ours[30:])[0].min() > 2 * copies.MOST_RADIUS

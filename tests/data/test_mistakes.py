"""Mistakes in the data stop a sweep before its first batch."""

import io
import struct
import zlib

import pytest
from PIL import Image

from ensdiv.errors import UserError
from tests.data.forms import (
    CORRUPTED,
    FLAT,
    IDS,
    LABELS,
    PHOTOS,
    WNIDS,
    check,
    choose,
    fed,
    jpeg,
    pending,
    run_of,
    write,
    write_parquet,
    write_tars,
)

PHOTO, COPY = f"{IDS[5]}.JPEG", f"snow/5/{IDS[2]}.JPEG"


def stops_early(message, data, **options):
    """Both before an export and before a sweep."""
    with pytest.raises(UserError, match=message):
        check(data, **options)
    with pytest.raises(UserError, match=message):
        inputs = choose(data, **options)
        pending(run_of(inputs), inputs)


def huge_png():
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    data = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def huge_jpeg():
    size = jpeg(0).index(b"\xff\xc0") + 5
    return jpeg(0)[:size] + struct.pack(">HH", 60000, 60000) + jpeg(0)[size + 4 :]


DAMAGE = {
    "empty": (b"", "it is empty"),
    "cut": (jpeg(0)[:2001], "cut short"),
    "a web page": (b"<html>", "it is no image"),
    "huge png": (huge_png(), "over 80,000,000 pixels"),
    "huge jpeg": (huge_jpeg(), "over 80,000,000 pixels"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_image_is_named_wherever_it_lies(kind, val, tmp_path):
    data, cause = DAMAGE[kind]
    photos, copies = PHOTOS | {PHOTO: data}, CORRUPTED | {COPY: data}
    message = f"{IDS[5][-12:]}.*{cause}.*--skip-unreadable"
    stops_early(message, write(tmp_path / "val", photos))
    stops_early(
        message, write_parquet(tmp_path / "d", FLAT, LABELS.values(), None, photos.values())
    )
    for root in (write(tmp_path / "c", copies), write_tars(tmp_path / "tars", copies)):
        stops_early(f"snow/5/{IDS[2]}.*{cause}", val, imagenet_c=root)


def test_files_that_are_not_opened_beforehand_still_stop_the_sweep(val, tmp_path, monkeypatch):
    monkeypatch.setattr("ensdiv.sweep.work.OPENED", 0)
    inputs = choose(val, imagenet_c=write(tmp_path, CORRUPTED | {COPY: jpeg(0)[:2048]}))
    with pytest.raises(UserError, match="cut short"):
        pending(run_of(inputs), inputs)
    write(tmp_path, {COPY: jpeg(0)[:2001]})
    assert pending(run_of(inputs), inputs)
    with pytest.raises(UserError, match=r"cut short.*--skip-unreadable"):
        fed(inputs)


@pytest.mark.parametrize("limit", [None, 8])
def test_skipping_is_the_same_as_never_having_had_the_photo(limit, val, unpacked, tmp_path):
    bad = choose(val).images.ids[:2]
    holed = jpeg(0)[:1500] + jpeg(0)[-2:]  # which looks whole
    photos = write(tmp_path / "val", PHOTOS | {f"{bad[0]}.JPEG": b""})
    tars = write_tars(tmp_path / "c", CORRUPTED | {f"fog/1/{bad[1]}.JPEG": holed}, "w:gz")
    check(photos, imagenet_c=tars, skip_unreadable=True)
    inputs = choose(photos, imagenet_c=tars, skip_unreadable=True, limit=limit)
    without = write(tmp_path / "without", {n: d for n, d in PHOTOS.items() if n[:-5] not in bad})
    assert inputs.skipped == tuple(sorted(bad))
    assert fed(inputs) == fed(choose(without, imagenet_c=unpacked, limit=limit))


@pytest.mark.parametrize("pack", [write, write_tars])
def test_conditions_must_hold_the_same_images(pack, val, tmp_path):
    name = f"fog/1/{IDS[2]}.JPEG"
    fewer = {n: data for n, data in CORRUPTED.items() if n != name}
    for i, (files, message) in enumerate(
        [
            (fewer, f"lacks 1 of the 11 photos, such as {IDS[2]}"),
            (CORRUPTED | {"fog/1/n0/other.JPEG": jpeg(0)}, "hold different images.*n0/other"),
            (fewer | {f"fog/1/{WNIDS[1]}/{name[-28:]}": jpeg(0)}, f"has it in {WNIDS[1]}"),
            (CORRUPTED | {name: jpeg(0, (64, 64))}, "never resized"),
        ]
    ):
        stops_early(message, val, imagenet_c=pack(tmp_path / str(i), files))


def test_photos_without_labels(flat, tmp_path):
    stops_early("no class folder.*--labels.*--unlabelled", flat)
    stops_early("has no class", write_parquet(tmp_path / "a", FLAT, [-1] * 11))
    stops_early("splits", write(tmp_path / "b", {"train/a/x.jpg": b"", "val/a/y.jpg": b""}))


def test_parquet_files_that_are_not_one_whole_split(tmp_path):
    write_parquet(tmp_path, FLAT, LABELS.values(), split="train")
    write_parquet(tmp_path, FLAT, LABELS.values(), split="test")
    stops_early("several splits", tmp_path)
    last = write_parquet(tmp_path, FLAT, LABELS.values()) / "validation-00001-of-00002.parquet"
    last.write_bytes(last.read_bytes()[:-100])
    stops_early("not a whole Parquet file", tmp_path)
    last.unlink()
    stops_early("names say that there are 2", tmp_path)
    stops_early("are both", write_parquet(tmp_path, ["x.jpg"] * 11, LABELS.values()))


@pytest.mark.parametrize(("classes", "message"), [(1001, "background"), (21843, "ImageNet-21k")])
def test_a_head_with_other_classes(classes, message, val, flat, tmp_path):
    write(tmp_path, {"l": "\n".join(f"{name} {i}" for name, i in LABELS.items())})
    parquet = write_parquet(tmp_path / "d", FLAT, LABELS.values())
    for data, labels in ((val, None), (flat, tmp_path / "l"), (parquet, None)):
        with pytest.raises(UserError, match=f"{classes:,} classes.*{message}"):
            choose(data, (classes, None), labels=labels)


def test_labels_in_another_order_than_imagenet_c(flat, unpacked, tmp_path):
    write(tmp_path, {"l": "\n".join(f"{name} {i // 2}" for name, i in LABELS.items())})
    with pytest.raises(UserError, match="another order"):
        fed(choose(flat, labels=tmp_path / "l", imagenet_c=unpacked))


def test_the_same_name_in_another_class_is_another_photo(tmp_path):
    val = write(tmp_path / "val", {"cat/1.jpg": jpeg(0)})
    root = write(tmp_path / "c", {"fog/1/dog/1.jpg": jpeg(1)})
    with pytest.raises(UserError, match="lacks 1 of the 1 photos"):
        check(val, imagenet_c=root)


def test_what_is_not_comparable_is_said(val, unpacked):
    assert "Retention" in choose(val, imagenet_c=unpacked, crop_pct=1.0).notes[0]

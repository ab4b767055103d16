"""No labelled photo, class or slice is dropped without a word."""

import json

import numpy as np
import pytest
from PIL import Image

from ensdiv.data.columns import NO_COLUMNS, Columns
from ensdiv.data.decode import read_photo
from ensdiv.data.listing import EXTENSIONS
from ensdiv.data.photos import find_photos
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.tasks.detection.labels.objects import label_objects
from tests.data.forms import choose, jpeg, write

HEAD = 2, ("go", "stop")
PHOTO = jpeg(0, (32, 32))
PARTIAL = Columns(partial=True)


def test_the_extensions_are_pillows():
    undecoded = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}  # They need other programs.
    formats = Image.registered_extensions()
    read = {end for end, name in formats.items() if name in Image.OPEN and name not in undecoded}
    assert read <= EXTENSIONS


@pytest.mark.parametrize("extension", ["jfif", "JPE", "gif", "pgm", "jp2", "tga", "pcx", "sgi"])
def test_a_class_in_another_format_is_read(tmp_path, extension):
    data = write(tmp_path / "data", {"go/1.jpg": PHOTO})
    (path := data / f"stop/2.{extension}").parent.mkdir()
    Image.open(data / "go/1.jpg").convert("L").save(path)
    write(tmp_path, {"labels.txt": f"1.jpg go\n2.{extension} stop\n"})
    for labels in (None, tmp_path / "labels.txt"):
        assert sorted(choose(data, HEAD, labels=labels).images.ids) == ["go/1", "stop/2"]
    pixels = read_photo(path, Frame((32, 32)))
    np.testing.assert_array_equal(pixels, Image.open(path).convert("RGB"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stop/2.HEIC", "Convert the .HEIC files"),
        ("stop/2.jpg_large", "is a JPEG image, but is not named as one"),
        ("stop/2", "is a JPEG image"),
        ("stop/notes.txt", "class folder .*stop holds no images"),
    ],
)
def test_a_class_that_is_not_read_stops_the_sweep(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        choose(write(tmp_path, {"go/1.jpg": PHOTO, name: PHOTO}), HEAD)


def test_originals_and_backups_are_passed_over_and_a_broken_link_is_not(tmp_path):
    write(tmp_path, dict.fromkeys(["1.jpg", "1.heic", "1.jpg.bak", "1.jpg_original"], PHOTO))
    assert [photo.id for photo in find_photos(write(tmp_path, {"README": "a"}))] == ["1"]
    (tmp_path / "stop").symlink_to("unmounted")
    with pytest.raises(UserError, match="a link to nothing"):
        find_photos(tmp_path)


@pytest.mark.parametrize("name", ["octagon.jpg", "0003", "sign.heic"])
@pytest.mark.parametrize("place", [1, 2, 3])
def test_rows_without_a_photo_stop_the_sweep_or_rule_out_a_pass(tmp_path, name, place):
    data = write(tmp_path / "data", {"a1.jpg": PHOTO, "a2.jpg": PHOTO})
    rows = ["file,label,weather", "a1,go,dry", "a2,go,dry", "Total,2,"]
    rows.insert(place, f"{name},stop,snow")
    write(tmp_path, {"labels.csv": "\n".join(rows)})
    options = {"labels": tmp_path / "labels.csv", "slices": "weather"}
    with pytest.raises(UserError, match=f"labels 1 photos that are not in --data, such as {name}"):
        choose(data, HEAD, **options)
    missed = choose(data, HEAD, partial_labels=True, **options).missed_slices
    assert missed == ("class=stop", "weather=snow")


def test_a_detectors_class_without_a_photo_is_missed(tmp_path):
    data = write(tmp_path / "data", dict.fromkeys(["1.jfif", "2.jpg", "4.jpg"], PHOTO))
    files = {f"{i}.txt": f"{i // 3} 0.5 0.5 0.2 0.2" for i in (1, 3)}
    yolo = write(tmp_path / "yolo", files | {"classes.txt": "go\nstop\nunused"})
    found = label_objects(data, yolo, None, PARTIAL)
    assert found.missed_by(found.photos) == ("class=stop",)
    (yolo / "3.txt").unlink()
    with pytest.raises(UserError, match=r"2 of the 3 photos.* an empty file if it holds no object"):
        label_objects(data, yolo, None, NO_COLUMNS)

    size, box = {"height": 32, "width": 32}, {"bbox": [4, 4, 8, 8]}
    coco = {
        "images": [{"id": i, "file_name": f"{i}.jfif", "road": i // 3} | size for i in (1, 2, 3)],
        "categories": [{"id": i, "name": name} for i, name in enumerate(["go", "stop", "bus"], 1)],
        "annotations": [{"image_id": i, "category_id": i} | box for i in (1, 2, 3)],
    }
    write(tmp_path, {"coco.json": json.dumps(coco)})
    columns = Columns(slices=("road",), partial=True)
    found = label_objects(data, tmp_path / "coco.json", None, columns)
    assert found.missed_by(found.photos) == ("class=bus", "road=1")
    assert found.missed_by(found.photos[:1]) == ("class=bus", "class=stop", "road=1")

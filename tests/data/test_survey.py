"""Photos that are not what they seem: fewer bits than their file, or turned."""

import io
import struct
import zlib
from functools import partial

import numpy as np
import pytest
import tifffile
from PIL import Image

from ensdiv.conditions import CLEAN
from ensdiv.data.decode import Decoding, open_rgb
from ensdiv.doctor import examine
from ensdiv.errors import UserError
from ensdiv.export.calibration import gather
from ensdiv.formats.frame import IMAGENET
from ensdiv.options.export import ExportOptions
from ensdiv.options.recipe import Recipe
from tests.data.forms import WNIDS, choose, fed, write

PIXELS = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)


def png(values):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def tiff(values, **options):
    file, colours = io.BytesIO(), "rgb" if values.shape[2] > 2 else "minisblack"
    tifffile.imwrite(file, values.squeeze(), photometric=colours, **options)
    return file.getvalue()


def turned(format, tag=6):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = tag
    Image.fromarray(PIXELS).save(file, format, exif=exif, lossless=True)
    return file.getvalue()


def one_class(folder, files):
    return write(folder, {f"{WNIDS[0]}/{name}": data for name, data in files.items()})


def calibration_of(folder, bit_depth=None):
    return gather(ExportOptions(calib=folder, bit_depth=bit_depth), Recipe(), [])


TIFFS = [{}, {"byteorder": ">", "rowsperstrip": 2}, {"compression": "zlib", "predictor": True}]


@pytest.mark.parametrize(
    ("save", "channels"),
    [(png, n) for n in (1, 2, 3, 4)] + [(partial(tiff, **o), n) for o in TIFFS for n in (1, 3, 4)],
)
def test_the_highest_eight_of_the_cameras_bits_are_taken(save, channels):
    for bits in range(8, 17):
        values = np.random.default_rng(bits).integers(1 << bits, size=(6, 9, channels), dtype="u2")
        expected = values[..., [0, 1, 2] if channels > 2 else [0, 0, 0]] // 2 ** (bits - 8)
        assert np.array_equal(open_rgb(save(values), "x", Decoding(bits)), expected)
    with pytest.raises(UserError, match=r"12 bits cannot hold\. Give --bit-depth 16"):
        open_rgb(save(values), "x", Decoding(12))


def test_planes_whose_low_bits_cannot_be_read_are_refused():
    data = tiff(PIXELS.astype("u2").transpose(2, 0, 1), planarconfig="separate", compression="zlib")
    with pytest.raises(UserError, match="separate planes"):
        open_rgb(data, "x", Decoding(12))


@pytest.mark.parametrize("channels", [1, 3])
def test_twelve_bits_are_named_until_they_are_stated(tmp_path, channels):
    values = PIXELS[..., :channels].astype("u2")
    deep = one_class(tmp_path / "deep", {"a.png": png(values * 16 + 7)})
    full = one_class(tmp_path / "full", {"a.png": png(values * 257)})
    for attempt in (partial(choose, deep), partial(calibration_of, deep)):
        with pytest.raises(UserError, match="--bit-depth 12"):
            attempt()
    assert any("--bit-depth 12" in f.detail and not f.usable for f in examine(deep))
    assert all(finding.usable for finding in examine(deep, bit_depth=12))

    stated, expected = choose(deep, bit_depth=12), fed(choose(full))["clean"][0][-1]
    assert fed(stated)["clean"][0][-1] == expected and not stated.notes
    assert stated.preprocessing != choose(deep, bit_depth=16).preprocessing == str(IMAGENET)
    assert "no more than 12 bits" in choose(deep, bit_depth=14).notes[0]
    calibration = calibration_of(deep, 12)
    _, images = next(calibration.views([CLEAN]).sample(1))
    assert images.numpy().tobytes() == expected
    assert calibration.digest != calibration_of(deep, 16).digest


@pytest.mark.parametrize("format", ["TIFF", "PNG", "WEBP", "JPEG"])
def test_orientation_is_ignored_in_every_format(format):
    stored = np.asarray(Image.open(io.BytesIO(turned(format, 1))))
    for tag in range(10):
        assert np.array_equal(open_rgb(turned(format, tag), "x"), stored)


def test_turned_files_are_counted_and_only_tiffs_change_the_fingerprint(tmp_path):
    files = {"a.jpg": turned("JPEG"), "b.png": turned("PNG", 3), "c.tif": turned("TIFF", 1)}
    inputs = choose(one_class(tmp_path, files))
    assert inputs.notes[0].startswith("2 of the photos") and inputs.preprocessing == str(IMAGENET)
    with pytest.raises(UserError, match="TIFF with an EXIF orientation"):
        open_rgb(turned("TIFF"), "x", inputs.decoding)
    inputs = choose(one_class(tmp_path, {"d.jpg": turned("TIFF")}))
    assert inputs.notes[0].startswith("3 of the photos") and inputs.preprocessing != str(IMAGENET)
    assert len(fed(inputs)["clean"]) == 4

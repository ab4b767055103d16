"""The compiled feed, beside Pillow and zlib."""

import io
import os
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ensdiv.data.decode import AS_STORED
from ensdiv.data.feed import feed
from ensdiv.data.files import InPlace, Packed, Unreadable, stamp, stamps
from ensdiv.data.fitting import fitted
from ensdiv.data.jpegs import decode_jpegs, whole_jpeg_sizes
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame


def jpeg(height, width, mode="RGB", seed=0, **options):
    """Noise, which shows any other rounding."""
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), **{"format": "JPEG"} | options)
    return file.getvalue()


def written(folder, contents):
    for i, data in enumerate(contents):
        (folder / f"é{i}.jpg").write_bytes(data)
    return [str(folder / f"é{i}.jpg") for i in range(len(contents))]


def by_pillow(data, frame):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return np.asarray(fitted(image, frame) if frame else image)


def decoded(files, size, frame=None):
    pixels, checksums = np.zeros((len(files), *size, 3), np.uint8), np.zeros(len(files), "u4")
    return decode_jpegs(files, pixels, checksums, frame), pixels, checksums


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("fit", "crop_pct", "top_left"),
    [
        *((fit, share, False) for fit in ("crop", "squash", "letterbox") for share in (None, 0.85)),
        ("letterbox", None, True),
    ],
)
def test_every_fit_gives_pillows_pixels(tmp_path, fit, crop_pct, top_left, interpolation):
    random = np.random.default_rng(zlib.crc32(repr((fit, crop_pct, interpolation)).encode()))
    for size in (32, 32), (21, 47):
        frame = Frame(size, fit, crop_pct, interpolation, top_left)
        sizes = [size, (size[0], 90), (1, 1), (2, 200), *random.integers(3, 300, (12, 2)).tolist()]
        contents = [jpeg(*sides, quality=95) for sides in sizes]
        left, pixels, checksums = decoded(written(tmp_path, contents), size, frame)
        assert all(sizes[row][0] > sizes[row][1] for row in left)  # Only tall ones may be.
        for row in set(range(len(sizes))) - set(left):
            assert np.array_equal(pixels[row], by_pillow(contents[row], frame)), sizes[row]
            assert checksums[row] == zlib.crc32(contents[row])


def test_every_kind_of_jpeg_gives_pillows_pixels_from_files_and_from_archives(tmp_path):
    contents = [
        *(jpeg(250, 270, subsampling=subsampling, quality=98) for subsampling in (0, 1, 2)),
        jpeg(250, 270, progressive=True),
        jpeg(250, 270, "L"),
        jpeg(250, 270) + b"a camera's notes" * 9000,
    ]
    assert len(contents[0]) > 2 << 16  # more than two reads
    (tmp_path / "archive").write_bytes(b"".join(contents))
    archive, ends = InPlace(tmp_path / "archive", ""), np.cumsum(list(map(len, contents))).tolist()
    packed = [
        Packed(archive, "", end - len(x), len(x)) for x, end in zip(contents, ends, strict=True)
    ]
    left, pixels, checksums = decoded(written(tmp_path, contents) + packed, (250, 270))
    assert left == [] and checksums.tolist() == 2 * list(map(zlib.crc32, contents))
    assert np.array_equal(pixels, 2 * [by_pillow(data, None) for data in contents])


def test_a_frame_without_huffman_tables_does_not_get_those_of_the_file_before(tmp_path):
    usual = jpeg(16, 16)
    video_frame = usual[: usual.index(b"\xff\xc4")] + usual[usual.index(b"\xff\xda") :]
    left, pixels, _ = decoded(
        written(tmp_path, [jpeg(16, 16, optimize=True), video_frame]), (16, 16)
    )
    assert left == [] and np.array_equal(pixels[1], by_pillow(usual, None))


def test_what_is_unusual_or_damaged_is_left_to_pillow(tmp_path):
    whole = jpeg(40, 40)
    odd = [b"", b"\xff", whole[:700], whole[:700] + whole[-2:], jpeg(40, 40, "CMYK"), jpeg(40, 41)]
    files = written(tmp_path, [whole, *odd, jpeg(40, 40, format="PNG")])
    files += [str(tmp_path), str(tmp_path / "absent"), f"{files[0]}\0", files[0]]
    assert decoded(files, (40, 40))[0] == list(range(1, 11))
    assert whole_jpeg_sizes(files)[:, 1].tolist() == [40, 0, 0, 0, 40, 0, 41, 0, 0, 0, 0, 40]


@pytest.mark.parametrize("interpolation", ["bilinear", "lanczos"])
def test_the_feed_mixes_both_ways_of_decoding(tmp_path, interpolation):
    contents = [jpeg(30, 50), jpeg(30, 50, format="PNG"), jpeg(505, 5), jpeg(24, 24, "CMYK")] * 3
    frame, files = Frame((24, 24), interpolation=interpolation), written(tmp_path, contents)
    work = [SimpleNamespace(paths=files, fit_to=frame, decoding=AS_STORED)]
    for shard in feed(work, [np.empty((12, 24, 24, 3), np.uint8)], 2):
        shard.wait_for(slice(0, 12))
        assert np.array_equal(shard.pixels, [by_pillow(data, frame) for data in contents])
        assert shard.checksum.tolist() == list(map(zlib.crc32, contents))
    written(tmp_path, [contents[0][:700] + b"\xff\xd9"])
    with pytest.raises(UserError, match=r"é0\.jpg cannot be decoded"):
        for shard in feed(work, [np.empty((12, 24, 24, 3), np.uint8)], 2):
            shard.wait_for(slice(0, 12))


def test_stamps_are_those_that_stored_runs_have(tmp_path):
    files = written(tmp_path, [b"a", b"", b"abc"])
    os.utime(files[1], ns=(0, 1_234_567_891_234_567_891))
    files.append(Packed(InPlace(tmp_path / "é2.jpg", ""), "", 1))
    assert list(map(tuple, stamps(files))) == list(map(stamp, files))
    with pytest.raises(Unreadable, match="absent cannot be read"):
        stamps([str(tmp_path / "absent")])

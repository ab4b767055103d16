"""What a function that `--fit` names must give, and what is said where it does not."""

import pickle
import sys

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from ensdiv.data.decode import read_photo
from ensdiv.data.fitting import placements
from ensdiv.data.photos import Photo
from ensdiv.data.ready_frame import frame_as_swept, ready_frame
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.options.frame import FitOptions
from examples.camera import fit, letterbox, resized

SIZE, SHARED = (48, 64), np.zeros((48, 64, 3), "u1")
CAMERA = """\
import numpy as np
def fit(photo, height, width):
    return np.resize(photo, (height, width, 3))
"""


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "camera.py").write_text(CAMERA)
    pixels = np.random.default_rng(0).integers(0, 256, (90, 200, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.jpg")
    return Photo("photo", tmp_path / "photo.jpg")


def ready(given, photo, maps=False):
    return ready_frame(Frame(SIZE), FitOptions(fit=given), maps, [photo])


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.jpg", "L"), ("a.png", "RGBA")])
def test_it_gets_pillows_pixels_and_may_write_to_them(photo, name, mode):
    def darkening(pixels, height, width):
        pixels //= 2
        return Image.fromarray(fit(pixels, height, width))

    Image.open(photo.path).convert(mode).save(name)
    expected = fit(np.asarray(Image.open(name).convert("RGB")) // 2, *SIZE)
    assert np.array_equal(read_photo(name, ready(darkening, photo)), expected)


def mapped(change):
    return lambda *given: (letterbox(*given)[0], *change(*letterbox(*given)[1:]))


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda p, h, w: fit(p, h, w) / 255, r"float64 \[48, 64, 3\].*normalises it"),
        (lambda p, h, w: fit(p, w, h), r"uint8 \[64, 48, 3\] for .*photo.jpg"),
        (lambda p, h, w: None, "returned None"),
        (lambda p: p, r"called as function\(photo, height, width\)"),
        (lambda p, h, w: sys.exit(0), "SystemExit.*See line"),
        (fit, "does not say how coordinates map"),
        (mapped(lambda scale, offset: [scale]), "after the frame"),
        (mapped(lambda scale, offset: (0, offset)), "after the frame"),
        (mapped(lambda scale, offset: (scale, offset[::-1])), "does not move pixels as it says"),
        (mapped(lambda scale, offset: (scale, (0, 0))), "does not move pixels as it says"),
        (mapped(lambda scale, offset: (1 / scale[0], offset)), "does not move pixels as it says"),
        (lambda p, h, w: (*letterbox(p, h, w)[:2], (p[5, 5, 0] / 999, 9)), "only on the photo's"),
    ],
)
def test_a_mistake_is_named_before_any_work(photo, function, said):
    with pytest.raises(UserError, match=said):
        ready(function, photo, maps=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda p, h, w: fit(p, h, w) + np.random.randint(0, 2, (h, w, 3), "u1"),
        lambda p, h, w: np.add(fit(p, h, w), 0, out=SHARED),
    ],
)
def test_calls_may_not_differ_or_share_their_frame(photo, function):
    with pytest.raises(UserError, match="a frame of its own"):
        ready(function, photo)


def test_a_true_mapping_is_accepted_at_any_size_crop_and_tone(photo):
    random = np.random.default_rng(0)
    for _ in range(40):
        size, (top, left) = random.integers(30, 400, 2), random.integers(0, 12, 2)

        def cropping(pixels, height, width, top=top, left=left):
            frame, scale, offset = letterbox(pixels[top:, left:], height, width)
            toned = (255 * (frame / frame.max()) ** 0.5).astype("u1")
            return toned, scale, np.subtract(offset, np.multiply(scale, (left, top)))

        [origin], [extent] = placements(size[None], ready(cropping, photo, maps=True))
        _, scale, offset = cropping(np.ones((*size, 3), "u1"), *SIZE)
        assert [*origin, *extent] == pytest.approx([*offset[::-1], *(size * scale[::-1])])


def test_a_stored_frame_runs_no_code_and_takes_only_the_same_function(photo, tmp_path):
    frame, adapter = ready("camera.py:fit", photo), TypeAdapter(Frame)
    text, sent = adapter.dump_json(frame).decode(), pickle.dumps(frame)
    stored = adapter.validate_json(text)
    assert stored == frame and str(tmp_path) not in text
    (tmp_path / "moved.py").write_bytes(CAMERA.replace("\n", "\r\n").encode())
    assert str(frame_as_swept(stored, "moved:fit", False)) == str(frame)

    (tmp_path / "camera.py").write_text(f"{CAMERA}open('ran', 'w').close()")
    with pytest.raises(UserError, match=r"Add --fit camera.py:fit$"):
        read_photo(photo.path, stored)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="not the one that was swept"):
        frame_as_swept(stored, "camera.py:fit", False)
    with pytest.raises(UserError, match="A worker has another"):
        read_photo(photo.path, pickle.loads(sent))


def test_a_changed_table_is_noticed_in_a_function_for_one_size_of_photo(photo):
    def vignetting(level):
        table = np.full((90, 200, 3), level, "u1")
        return lambda pixels, height, width: resized(pixels // table, height, width)

    frame = ready(vignetting(2), photo)
    assert frame_as_swept(frame, vignetting(2), False) == frame != ready(vignetting(3), photo)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"fit": "camera.py"}, "names no function"),
        ({"fit": "own"}, "letterbox"),
        ({"fit": "camera.py:fit", "crop_pct": 0.9}, "Crop in the function"),
    ],
)
def test_a_mistyped_flag(options, said):
    with pytest.raises(UserError, match=said):
        FitOptions(**options)

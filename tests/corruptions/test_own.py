"""A user's function: how it is found, called, checked and hashed."""

import pickle
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from ensdiv.conditions import Condition
from ensdiv.corruptions.own import OwnFunction, ready_functions
from ensdiv.errors import UserError
from ensdiv.options.corruptions import OwnCorruptionOptions
from examples import low_light

SHAPE = (6, 8, 3)
FRAMES = np.random.default_rng(0).integers(0, 256, (7, *SHAPE), np.uint8)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


def ready(given):
    return ready_functions({"mine": given}, [Condition("mine", 2)], 0, SHAPE, 2)["mine"]


def careless(frames, severity, generators):
    """It writes to its input, and would mix the images of a batch."""
    frames += generators[0].integers(0, 256, frames.shape, np.uint8) + np.uint8(frames.mean())
    return frames


def test_no_batch_order_or_thread_changes_an_image_and_the_clean_frames_stay():
    function, frames, keys = ready(careless), FRAMES.copy(), np.arange(7) << 60
    whole, random = function(frames, 2, keys), np.random.default_rng(0)
    for threads in (1, 2, 3, 4):
        rows = random.permutation(7)[: random.integers(1, 8)]
        assert np.array_equal(function(frames[rows], 2, keys[rows], threads), whole[rows])
    assert np.array_equal(frames, FRAMES)


def test_the_draws_follow_the_seed_the_name_the_severity_and_the_key():
    cases = [("a", 0, 1, 0), ("b", 0, 1, 0), ("a", 1, 1, 0), ("a", 0, 2, 0), ("a", 0, 1, 1)]
    pixels = {
        OwnFunction(name, careless, seed, SHAPE).loaded()(FRAMES[:1], severity, [key]).tobytes()
        for name, seed, severity, key in cases
    }
    assert len(pixels) == len(cases)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x / 2", r"mine:2 returned float64 \[1, 6, 8, 3\] for uint8"),
        ("return x[0]", r"returned uint8 \[6, 8, 3\]"),
        ("x += 1", "returned None"),
        ("return np.stack([x, 1])", r"ValueError.*line 3 of .*m.py:\n    return np.stack\(\[x, 1"),
        ("sys.exit(0)", r"SystemExit: 0\. See line 3"),
        ("return x +", r"cannot be imported: SyntaxError.*line 3 of .*m.py:\n    return x \+"),
        ("return x + np.random.randint(0, 99, x.shape, 'u1')", "other pixels when it was called"),
    ],
)
def test_a_faulty_function_is_told_its_fault(body, message):
    write("m.py", f"import sys, numpy as np\ndef f(x, severity, generators):\n    {body}\n")
    with pytest.raises(UserError, match=message):
        ready("m:f")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("m:flickr", "Did you mean 'flicker'"),
        ("m:GAIN", "is no function"),
        ("m:flicker", r"It is called as function\(frames, severity, generators\)"),
        ("absent:f", "No module named 'absent'. Modules are found"),
        ("absent.py:f", "absent.py does not exist"),
    ],
)
def test_a_wrong_address(address, message):
    write("m.py", "GAIN = 2\ndef flicker(frames): return frames")
    with pytest.raises(UserError, match=message):
        ready(address)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["m:f"], "needs a name, a module and a function"),
        (["a=m.py"], "needs a name, a module and a function"),
        (["a=m:f", "A=m:g"], "names a twice"),
        ({"weather=rain": "m:f"}, "cannot name a condition"),
        (careless, "needs a name"),
    ],
)
def test_a_wrong_option(given, message):
    with pytest.raises(UserError, match=message):
        OwnCorruptionOptions(corruptions=given)


def test_a_module_a_file_and_a_package_are_found_and_a_file_hides_no_module():
    write("own_lens/__init__.py", "")
    write("own_lens/gain.py", "STEP = 3")
    write("own_lens/dirt.py", "from .gain import STEP\ndef f(x, s, g): return x + STEP")
    write("folder/random.py", "import random\ndef f(x, s, g): return x + random.randint(3, 3)")
    for address in ("own_lens.dirt:f", "own_lens/dirt.py:f", "folder\\random.py:f"):
        assert np.array_equal(ready(address)(FRAMES, 1, range(7)), FRAMES + 3)


SENSOR = """\
import numpy as np
from own_neighbour import glare
GAIN, MASK = 2, np.loadtxt("mask.txt", "u1")[..., None]
def f(x, s, g):
    from own_late import LATE
    if s > 3:
        raise ValueError("It has three severities.")
    return glare(x, g) * GAIN + MASK + LATE[s - 1]
"""
FILES = {
    "sensor.py": SENSOR,
    "own_neighbour.py": "def glare(x, g): return x + 99 if g[0].random() < 1e-6 else x",
    "own_late.py": "LATE = 11, 12, 13",
    "mask.txt": "21 0 0 0 0 0 0 0\n" * 6,
}


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        pytest.param("= 2,", "= 3,", True, id="a constant"),
        pytest.param("+ 99", "+ 98", True, id="a neighbour's rare branch"),
        pytest.param("12, 13", "12, 14", True, id="one severity, from a late import"),
        pytest.param("21", "22", True, id="a table of the frame's size"),
        pytest.param("\n", "\r\n", False, id="line ends"),
    ],
)
def test_the_hash_follows_the_functions_files_and_pixels_and_not_where_it_is(
    old, new, matters, tmp_path, monkeypatch
):
    def source(folder, old, new):
        for name, text in FILES.items():
            write(folder / name, text.replace(old, new))
        with monkeypatch.context() as fresh:
            fresh.chdir(folder)
            fresh.setattr(sys, "path", list(sys.path))
            found = OwnFunction("mine", "sensor:f", 0, SHAPE).loaded().source
        del sys.modules["own_neighbour"], sys.modules["own_late"]
        return found

    assert (source(tmp_path / "a", "", "") != source(tmp_path / "b", old, new)) == matters


def test_the_hash_of_a_callable_holds_its_values():
    def closure(gain):
        return lambda x, s, g: x * gain

    def scaled(x, s, g, gain):
        return x * gain

    class Scale:
        def __init__(self, gain):
            self.gain = np.uint8(gain)

        def __call__(self, x, s, g):
            return x * self.gain

    def typed(gain):
        return eval(f"lambda x, s, g: x * {gain}", {})

    for make in (closure, lambda gain: partial(scaled, gain=gain), Scale, typed):
        first, again, other = (
            OwnFunction("a", make(gain), 0, SHAPE).loaded().source for gain in (2, 2, 3)
        )
        assert first == again != other


def test_a_file_that_was_edited_after_its_import_does_not_speak_for_the_old_code():
    write("m.py", "def f(x, s, g): return x + 1")
    old = ready("m:f")
    write("m.py", "def f(x, s, g): return x + 22")
    assert OwnFunction("mine", old._function, 0, SHAPE).loaded().source != ready("m:f").source
    with pytest.raises(UserError, match="A worker has another"):
        pickle.loads(pickle.dumps(old))(FRAMES, 1, range(7))


@pytest.mark.parametrize(("severity", "stops"), [(1, 5), (3, 8), (4, 9.5)])
def test_the_low_light_example_has_a_sensors_photon_transfer_curve(severity, stops):
    """In linear light, the mean is kept, and the variance is shot noise plus read noise."""
    white, level = 8000 / 2**stops, 160
    flat = np.full((2, 128, 128, 3), level, np.uint8)
    noisy = ready(low_light.low_light)(flat, severity, [0, 1])
    assert not np.array_equal(*noisy)

    def linear(pixels):  # sRGB is within 0.005 of this
        return (np.asarray(pixels) / 255) ** 2.2

    # Quartiles, as the darkest severities clip both tails.
    low, middle, high = np.quantile(white * linear(noisy), [0.25, 0.5, 0.75])
    electrons = white * linear(level)
    assert middle == pytest.approx(electrons, rel=0.04)
    assert (high - low) / 1.349 == pytest.approx(np.sqrt(electrons + 2.5**2), rel=0.06)

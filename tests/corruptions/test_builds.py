"""The one source, as each compiler and device gets it."""

import ctypes
import re
import shutil

import numpy as np
import pytest

from bench.corruptions.cost import TARGETS, compiled_code, launches_and_traffic
from ensdiv.conditions import CORRUPTIONS, SEVERITIES
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.severities import program_for
from ensdiv.errors import UserError
from ensdiv.native import build, cpu, gpu, library
from ensdiv.native.program import signatures
from tests.corruptions.pictures import pictures

KEYS = np.array([3, -1, 1 << 40])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_gpus_threads_and_every_cpu_library_give_the_same_pixels(name, fake_driver, monkeypatch):
    rng = np.random.default_rng(CORRUPTIONS.index(name))
    for severity in SEVERITIES:
        height, width = rng.integers(32, 72, 2).tolist()
        images, jpeg = pictures(3, height, width), severity % 2 == 0
        expected = corrupt(images, name, severity, KEYS, jpeg)
        work = (
            program_for(name, severity, height, width, jpeg),
            images,
            KEYS,
            salt(0, name, severity),
        )
        with monkeypatch.context() as patch:
            patch.setattr(gpu, "MOST_ROWS", 2)
            patch.setattr(cpu, "library", lambda: ctypes.CDLL(str(build.FOLDER / build.PORTABLE)))
            assert np.array_equal(gpu.run(*work, device=0), expected), severity
            assert np.array_equal(cpu.run(*work, threads=2), expected), severity


@pytest.mark.parametrize("size", [(224, 224), (32, 4096), (64, 2049)])
def test_scratch_memory_is_bounded_for_any_shape(size):
    for name in CORRUPTIONS:
        assert gpu.scratch_bytes(program_for(name, 3, *size), 1024) <= gpu.SCRATCH_BYTES, name


@pytest.mark.parametrize("capability", TARGETS)
def test_the_compiled_code_has_no_float64_and_no_spills(capability):
    pytest.importorskip("cuda.bindings")
    code = compiled_code(capability)
    assert code["registers"].keys() == signatures().keys()
    assert code["float64_instructions"] == code["spilled_bytes"] == code["stack_bytes"] == 0
    assert code["inexact_instructions"] == 0


def test_that_check_sees_float64_and_inexact_arithmetic(monkeypatch):
    pytest.importorskip("cuda.bindings")
    text = 'extern "C" __global__ void k(float* x) { x[0] = __expf(x[1]) * 0.1; }'
    monkeypatch.setattr(gpu, "source", lambda: text)
    code = compiled_code("SM87")
    assert code["float64_instructions"] and code["inexact_instructions"]


def test_an_unknown_gpu_is_named():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(UserError, match=r"(?s)kernels for SM19.*Install a CUDA"):
        gpu.compile_for("SM19")


def test_launches_and_traffic_stay_within_their_budget(fake_driver):
    cost = launches_and_traffic()
    assert cost["launches"] <= 8 and cost["megabytes"] <= 5
    # Four launches: the photo, the corrupted picture twice, two half-size ones twice, the result.
    assert cost["by_condition"]["brightness:1"] == {"launches": 4, "megabytes": 6 * 150528 / 1e6}
    gpu.run(program_for("brightness", 1, 224, 224), pictures(3), KEYS, 0, device=0)
    assert fake_driver.launches == 4


def test_it_builds_for_an_arm_board(tmp_path):
    [built] = build.build_libraries("aarch64", tmp_path)
    data = built.read_bytes()
    assert data[:4] == b"\x7fELF" and int.from_bytes(data[18:20], "little") == 183  # EM_AARCH64
    assert all(name.encode() + b"\0" in data for name in signatures())
    assert set(re.findall(rb"GLIBC_[\d.]+", data)) <= {b"GLIBC_2.17"}


def test_a_missing_or_outdated_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "FOLDER", tmp_path)
    with pytest.raises(UserError, match=r"does not load .* Install ensdiv again"):
        library.library.__wrapped__()
    shutil.copy(build.FOLDER / build.PORTABLE, tmp_path)
    monkeypatch.setattr(library, "source_digest", lambda: "edited")
    with pytest.raises(UserError, match="changed after it was compiled"):
        library.library.__wrapped__()

import gc
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from filelock import FileLock

from ensdiv.device import cuda
from ensdiv.records import Run
from ensdiv.runners import Backend
from tests.doubles.onnxruntime import RememberingSession

ROOT = Path(__file__).parents[1]

LONGEST = ("test_gpu_check.py", "test_guide.py", "test_nothing_lost.py", "test_board.py")


def pytest_configure(config):
    """Give each of xdist's workers its own cores. Their threads would spin on each other's."""
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores, place = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[place :: worker["workercount"]] or cores)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone with one."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


def pytest_sessionstart():
    gc.set_threshold(50_000)  # as the command line does
    os.fsync = lambda descriptor: None  # No test cuts the power.
    onnxruntime.InferenceSession = RememberingSession


def pytest_collection_finish():
    """Keep the exporter's table of operators, which takes it 0.5 s to make for each graph."""
    if "timm" in sys.modules:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Hide what was loaded so far from the collector, which each sweep on a GPU calls."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := cuda.why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def real_photos():
    folder = ROOT.parent / "shared" / "photos"
    if not folder.is_dir():
        pytest.skip(f"no real photos in {folder}")
    return folder


@pytest.fixture(scope="session")
def once(tmp_path_factory, request):
    """`once(name, fill)` gives a folder that all of xdist's workers share. One of them fills it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if hasattr(request.config, "workerinput") else root

    def once(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # Another worker's try has failed.
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return once


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """23 labelled photos: no batch or shard size that the tests use divides that."""
    from bench.synthetic import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"), 23, classes=5)


@pytest.fixture(scope="session")
def calibration_folder(once):
    from bench.synthetic import write_photos

    return once("calibration", lambda folder: write_photos(folder, 8, seed=1))


@pytest.fixture(scope="session")
def imagenet_c_folder(tmp_path_factory, photo_folder):
    from bench.synthetic import write_imagenet_c

    return write_imagenet_c(photo_folder, tmp_path_factory.mktemp("imagenet-c"), "fog:1,snow:5")


@pytest.fixture(scope="session")
def tiny_members(once):
    """A member of each family, with random weights, by name."""
    from bench.synthetic import TINY, random_member, saved_member

    folder = once("checkpoints", lambda to: [random_member(to, name, *TINY[name]) for name in TINY])
    return {name: saved_member(folder, name, *TINY[name]) for name in TINY}


@pytest.fixture(scope="session")
def export_tiny(tiny_members, calibration_folder):
    """Export some of the tiny members to a folder, in FP32, FP16 and plain INT8."""
    from ensdiv.export import export
    from ensdiv.options.recipe import Recipe

    def export_tiny(folder, names=("resnet", "vit"), **options):
        defaults = {"calib": calibration_folder, "recipe": Recipe("plain"), "engines": False}
        return export([tiny_members[name] for name in names], folder, **defaults | options)

    return export_tiny


@pytest.fixture(scope="session")
def pair(once, export_tiny):
    """An export of the ResNet and the ViT. Read only."""
    return once("pair", export_tiny)


@pytest.fixture(scope="session")
def families(once, export_tiny, tiny_members, pair):
    """An export of all four families. Read only."""

    def fill(folder):
        export_tiny(shutil.copytree(pair, folder, dirs_exist_ok=True), tiny_members)

    return once("families", fill)


@pytest.fixture
def own_pair(pair, tmp_path):
    return shutil.copytree(pair, tmp_path / "pair")


@pytest.fixture
def fake_gpu(monkeypatch, request):
    """A CUDA runtime on host memory. Parametrize it indirectly to choose how its streams race."""
    from tests.doubles.cuda_runtime import FakeRuntime

    fake = FakeRuntime(getattr(request, "param", 0))
    monkeypatch.setattr(cuda, "_streams", {})
    monkeypatch.setattr(cuda, "runtime", lambda: fake)
    monkeypatch.setattr(
        "ensdiv.export.calibration._device", lambda: "cpu"
    )  # PyTorch has no double.
    return fake


@pytest.fixture(scope="session")
def gpu_build(once):
    """The kernels as a GPU gets them, compiled to run one thread at a time on this CPU."""
    from tests.doubles.cuda_driver import build

    return once("threads", build) / "threads.so"


@pytest.fixture
def fake_driver(fake_gpu, gpu_build, monkeypatch):
    """Lets the imaginary GPU launch kernels. NVRTC is left out, as it has tests of its own."""
    from ensdiv.native import gpu
    from tests.doubles.cuda_driver import FakeDriver

    fake = FakeDriver(fake_gpu, gpu_build)
    monkeypatch.setattr(gpu, "driver", lambda: fake)
    monkeypatch.setattr(gpu, "compile_for", lambda capability: gpu.Compiled(b"\x7fELF", "", ""))
    monkeypatch.setattr(gpu, "_loaded", cache(gpu.Kernels))
    return fake


@pytest.fixture
def fake_tensorrt(fake_gpu, monkeypatch):
    from tests.doubles.tensorrt import FakeTensorRT

    fake = FakeTensorRT(pytest.importorskip("tensorrt_rtx"), fake_gpu)
    monkeypatch.setattr("ensdiv.runners.tensorrt.library", lambda: fake)
    return fake


@pytest.fixture(scope="session")
def ensdiv():
    """Run the command line as a user does, and expect an exit status."""

    def ensdiv(*arguments, status=0, **options):
        command = [sys.executable, "-m", "ensdiv", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return ensdiv


@pytest.fixture
def typed(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty folder. Gives what it printed."""
    from ensdiv.cli import main

    monkeypatch.chdir(tmp_path)

    def typed(line, status=0):
        monkeypatch.setattr(sys, "argv", ["ensdiv", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        said = "".join(capsys.readouterr())
        assert stopped.value.code == status, f"ensdiv {line}\n{said}"
        return said

    return typed


@pytest.fixture
def counted(monkeypatch):
    """How many images each runner on the CPU is given."""
    counts, load = Counter(), Backend._load

    def counting(self, folder, manifest, member, precision):
        runner = load(self, folder, manifest, member, precision)
        return lambda x, out: counts.update({(member, precision): len(x)}) or runner(x, out)

    monkeypatch.setattr(Backend, "_load", counting)
    return counts


@pytest.fixture(scope="session")
def assert_same_records():
    def assert_same_records(a, b, tolerance=0.0):
        a, b = Run.open(a), Run.open(b)
        assert a.images.ids == b.images.ids and a.info.conditions == b.info.conditions
        assert list(a.info.variants) == list(b.info.variants)
        for key in ((v, c) for v in a.info.variants for c in a.info.conditions):
            x, y = a.records(*key), b.records(*key)
            assert x.image.tolist() == y.image.tolist() == list(range(len(a.images)))
            assert np.array_equal(x.checksum, y.checksum)
            np.testing.assert_allclose(x.scores.log_p, y.scores.log_p, atol=tolerance, rtol=0)
            np.testing.assert_allclose(
                a.logits(*key).values, b.logits(*key).values, atol=tolerance, rtol=0
            )
            if not tolerance:
                assert np.array_equal(x.scores.rank, y.scores.rank)
                assert np.array_equal(x.scores.top, y.scores.top)

    return assert_same_records

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ensdiv.runners import cuda

ROOT = Path(__file__).parents[1]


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
def photo_folder(tmp_path_factory):
    """23 labelled photos: no batch or shard size that the tests use divides that."""
    from bench.synthetic import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"), 23, classes=5)


@pytest.fixture(scope="session")
def calibration_folder(tmp_path_factory):
    from bench.synthetic import write_photos

    return write_photos(tmp_path_factory.mktemp("calibration"), 8, seed=1)


@pytest.fixture(scope="session")
def imagenet_c_folder(tmp_path_factory, photo_folder):
    from bench.synthetic import write_imagenet_c

    return write_imagenet_c(photo_folder, tmp_path_factory.mktemp("imagenet-c"), "fog:1,snow:5")


@pytest.fixture(scope="session")
def tiny_members(tmp_path_factory):
    """A member of each family, with random weights, by name."""
    from bench.synthetic import TINY, random_member

    folder = tmp_path_factory.mktemp("checkpoints")
    return {name: random_member(folder, name, *TINY[name]) for name in TINY}


@pytest.fixture(scope="session")
def export_tiny(tiny_members, calibration_folder):
    """Export some of the tiny members to a folder, in FP32, FP16 and plain INT8."""
    from ensdiv.export import export
    from ensdiv.quantize.plan import Recipe

    def export_tiny(folder, names=("resnet", "vit"), **options):
        defaults = {"calib": calibration_folder, "recipe": Recipe("plain"), "engines": False}
        return export([tiny_members[name] for name in names], folder, **defaults | options)

    return export_tiny


@pytest.fixture(scope="session")
def families(tmp_path_factory, export_tiny, tiny_members):
    """An export of all four families. Read only."""
    folder = tmp_path_factory.mktemp("families")
    export_tiny(folder, tiny_members)
    return folder


@pytest.fixture(scope="session")
def pair(tmp_path_factory, export_tiny, families):
    """An export of the ResNet and the ViT. Read only."""
    folder = tmp_path_factory.mktemp("pair")
    skip = shutil.ignore_patterns("mixer.*", "convnext.*")
    shutil.copytree(families, folder, ignore=skip, dirs_exist_ok=True)
    export_tiny(folder)
    return folder


@pytest.fixture
def own_pair(pair, tmp_path):
    return shutil.copytree(pair, tmp_path / "pair")


@pytest.fixture
def fake_gpu(monkeypatch, request):
    """A CUDA runtime on host memory. Parametrize it indirectly to choose how its streams race."""
    from tests.doubles.cuda_runtime import FakeRuntime

    fake = FakeRuntime(getattr(request, "param", 0))
    cuda.stream.cache_clear()
    monkeypatch.setattr(cuda, "runtime", lambda: fake)
    monkeypatch.setattr("ensdiv.sweep.command.torch_has_cuda", lambda: False)
    yield fake
    cuda.stream.cache_clear()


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

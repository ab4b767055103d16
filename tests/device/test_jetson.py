"""Telling Orin modules apart, and advice that works on one."""

import sys
from functools import partial
from importlib import metadata

import pytest

from ensdiv.device import cuda
from ensdiv.doctor import doctor
from ensdiv.errors import UserError
from ensdiv.formats.hardware import Hardware
from ensdiv.runners import tensorrt
from tests.doubles.jetson import AGX, NANO, become_orin


@pytest.fixture
def orin(fake_gpu, monkeypatch, tmp_path):
    return partial(become_orin, fake_gpu, monkeypatch, tmp_path)


def test_a_module_is_named_with_its_board_and_other_gpus_as_ever(orin, fake_gpu):
    orin(AGX, mode=1)
    assert cuda.find_gpu().hardware == Hardware(16, 64, AGX[0], "15W")
    assert str(cuda.find_gpu()) == f"Orin (SM87, 16 SMs, 64 GB, {AGX[0]})"
    orin(NANO, mode=0)
    assert cuda.find_gpu().hardware == Hardware(8, 8, NANO[0], "MAXN")
    orin(NANO, mode=3)
    assert cuda.find_gpu().hardware.power_mode == "3" and not cuda.find_gpu().doubt

    fake_gpu.name, fake_gpu.capability = b"NVIDIA H100 80GB HBM3", (9, 0)
    assert str(cuda.find_gpu()) == "NVIDIA H100 80GB HBM3 (SM90)"
    assert cuda.find_gpu().hardware == Hardware(8) and not cuda.find_gpu().doubt


def test_a_container_that_hides_the_board_is_told_what_to_mount(orin, fake_driver, tmp_path):
    orin(NANO)
    outside = str(cuda.find_gpu())
    model = (tmp_path / "proc/device-tree/model").rename(tmp_path / "hidden")
    (tmp_path / "var/lib/nvpmodel/status").unlink()
    assert str(cuda.find_gpu()) == "Orin (SM87, 8 SMs, 8 GB, unknown board)"
    (warning,) = (finding.detail for finding in doctor() if finding.warning)
    assert "model and power mode could not be read" in warning
    model.rename(tmp_path / "etc/board-model")
    assert str(cuda.find_gpu()) == outside


def test_a_jetson_is_never_sent_to_pip_for_tensorrt(orin, fake_driver, monkeypatch):
    monkeypatch.setattr(tensorrt, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install tensorrt"):
        tensorrt.library()
    orin(NANO)
    for subject in ("build", "--backend tensorrt"):
        (advice,) = (finding.detail for finding in doctor() if finding.subject == subject)
        assert "--system-site-packages" in advice and "pip install" not in advice
    monkeypatch.setattr(cuda, "why_no_gpu", lambda: "cuda-python is not installed")
    with pytest.raises(UserError, match="cannot use: cuda-python is not installed"):
        tensorrt.library()


@pytest.mark.parametrize(
    ("missing", "fix"),
    [("libnvdla_compiler.so", "nvidia-l4t-dla-compiler"), ("libnvinfer.so.10", "JetPack's own")],
)
def test_a_library_that_a_jetson_lacks_is_named(orin, monkeypatch, tmp_path, missing, fix):
    orin(NANO)
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError('{missing}: cannot open')")
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=f"{missing}.*{fix}"):
        tensorrt.library()


def test_a_cuda_python_without_bindings_is_not_called_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(cuda, "runtime", cuda.runtime.__wrapped__)
    monkeypatch.setattr(metadata, "version", {"cuda-python": "12.6.0"}.get)
    assert "cuda-python 12.6.0 does not load" in cuda.why_no_gpu()
    assert "needs 12.6.2.post1 or newer" in cuda.why_no_gpu()

import sys

import pytest

from ensdiv.corruptions.folder import find_device
from ensdiv.device import cuda, diagnosis, jetson
from ensdiv.doctor import doctor
from ensdiv.errors import UserError
from ensdiv.native import gpu
from ensdiv.runners import choose_backend, tensorrt

real = pytest.importorskip("cuda.bindings.runtime")

CARD = {"sys/bus/pci/devices/0/vendor": "0x10de\n", "sys/bus/pci/devices/0/class": "0x030200\n"}
SERVER, JETSON = {"dev/nvidia0": ""}, {"etc/nv_tegra_release": ""}


@pytest.fixture
def machine(fake_gpu, monkeypatch, tmp_path):
    """One with these files and this driver, where cuda-python is for CUDA 13 and does not start."""

    def machine(files, driver, status=real.cudaError_t.cudaErrorInsufficientDriver):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(diagnosis, "drivers_cuda", lambda: driver)
        fake_gpu.CUDART_VERSION, fake_gpu.cudaGetDeviceCount = 13000, lambda: (status, None)

    for module in (diagnosis, jetson):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return machine


@pytest.mark.parametrize(
    ("files", "driver", "fix"),
    [
        (SERVER, (12, 4), r"'cuda-python\[all\]==12\.\*'.*tensorrt-cu12.*driver 580"),
        (SERVER, (11, 8), "Install NVIDIA's driver 580"),
        (SERVER, (13, 0), "nvidia-smi"),
        (CARD, None, "Install NVIDIA's driver 580"),
        (JETSON, (12, 6), r"'cuda-python==12\.6\.\*'"),
        (JETSON, (12, 2), "JetPack 6.1"),
        (JETSON, None, "--runtime nvidia"),
    ],
)
def test_a_gpu_that_cuda_cannot_use_stops_whatever_picks_a_device(machine, files, driver, fix):
    machine(files, driver)
    for pick in (choose_backend, tensorrt.library, lambda: find_device("cuda")):
        with pytest.raises(UserError, match=f"(?s){fix}.*--device cpu"):
            pick()
    assert choose_backend(device="cpu").gpu is find_device("cpu") is None


def test_an_orin_on_jetpack_7_is_sent_to_cuda_13(machine, monkeypatch):
    machine(JETSON, (13, 2))
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(cuda, "runtime", lambda: __import__("cuda.bindings"))
    (found,) = (finding for finding in doctor() if finding.subject == "GPU")
    assert not found.usable and "pip install -U 'cuda-python==13.2.*'" in found.detail


@pytest.mark.parametrize("hidden", ["", "-1"])
def test_hiding_every_gpu_asks_for_the_cpu(machine, monkeypatch, hidden):
    machine(SERVER, (13, 0), real.cudaError_t.cudaErrorNoDevice)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    assert choose_backend().gpu is None


def test_a_container_that_was_given_none_of_its_hosts_gpus_uses_the_cpu(machine):
    machine(CARD | {"sys/bus/pci/devices/0/driver/bind": ""}, None)
    assert choose_backend().gpu is None


def test_doctor_runs_a_kernel_and_checks_its_pixels(fake_driver, monkeypatch):
    def kernels():
        (found,) = (finding for finding in doctor() if finding.subject == "kernels")
        return found

    assert kernels().usable and fake_driver.launches == 1
    monkeypatch.setattr(gpu, "run", lambda program, images, *others: images)
    assert not kernels().usable and "other pixels" in kernels().detail
    for error in (UserError("NVRTC was not found."), cuda.CudaError("cuLaunchKernel failed")):

        def fail(*arguments, error=error):
            raise error

        monkeypatch.setattr(gpu, "run", fail)
        assert not kernels().usable and str(error) in kernels().detail

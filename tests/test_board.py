"""Export at home; build, bench and sweep where there is no PyTorch; compare back home."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ensdiv.compare import compare

ROOT = Path(__file__).parents[1]
BOARD_PYTHON = ROOT / ".venv/board/bin/python"

ON_AN_IMAGINARY_ORIN = """
import sys
sys.modules.update(torch=None, timm=None, torchvision=None, huggingface_hub=None)
import ensdiv.bench, ensdiv.build, ensdiv.study, ensdiv.sweep
assert not {"onnx", "onnx_ir", "onnxruntime"} & sys.modules.keys()

import tensorrt_rtx
from ensdiv.cli import app
from ensdiv.device import cuda
from ensdiv.runners import tensorrt
from tests.doubles.cuda_driver import FakeDriver
from tests.doubles.cuda_runtime import FakeRuntime
from tests.doubles.tensorrt import FakeTensorRT

gpu = FakeRuntime(1)
gpu.name, gpu.capability = b"Orin", (8, 7)
gpu.multiprocessors, gpu.capacity, gpu.integrated = 8, 8 << 30, True
trt, driver = FakeTensorRT(tensorrt_rtx, gpu), FakeDriver(gpu, sys.argv[1])
ensdiv.native.gpu.driver = lambda: driver
cuda.runtime, tensorrt.library = lambda: gpu, lambda: trt
for command in sys.argv[2:]:
    app(command.split(), standalone_mode=False)
"""


@pytest.fixture
def board(own_pair, photo_folder, tmp_path):
    (tmp_path / "board").mkdir()
    own_pair.rename(tmp_path / "board/export")
    (tmp_path / "board/photos").symlink_to(photo_folder)
    return tmp_path / "board"


def on(board, *command):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    return subprocess.run(command, cwd=board, env=environment, capture_output=True, text=True)


BENCH = "bench export --variants fp32,int8 --duration 1ms --samples 1 --batches 2"
SWEEP = "sweep export --variants fp32,int8 --data photos --limit 5 --out run"
SWEEP += " --conditions clean,frost:2,snow:5"


def test_tensorrt_needs_no_torch_and_the_timings_travel_home(board, tmp_path, gpu_build):
    pytest.importorskip("tensorrt_rtx")
    build = "build export --target orin --max-batch 2 --variants fp32,int8"
    done = on(board, sys.executable, "-c", ON_AN_IMAGINARY_ORIN, gpu_build, build, BENCH, SWEEP)
    assert done.returncode == 0, done.stdout + done.stderr

    home = shutil.move(board / "run", tmp_path / "home")
    shutil.rmtree(board)
    comparison = compare(home)
    assert comparison.speeds.timed_on == "Orin (SM87, 8 SMs, 8 GB, unknown board) (tensorrt)"
    assert comparison.verdict == "inconclusive"


@pytest.mark.skipif(not BOARD_PYTHON.exists(), reason="run `make board`, which needs python3.10")
def test_python_3_10_with_only_the_boards_packages(board):
    for command, status in [(BENCH, 0), (SWEEP, 0), ("compare run", 3), ("doctor", None)]:
        done = on(board, BOARD_PYTHON, "-m", "ensdiv", *command.split())
        assert status in (done.returncode, None) and "Traceback" not in done.stderr, done.stderr
    assert "Python 3.10" in done.stdout and "pip install torch" in done.stdout


def test_a_sweep_does_not_import_the_torch_that_is_installed(board):
    script = "import sys, ensdiv.cli as c; c.app(sys.argv[1:], standalone_mode=False)"
    script += "; sys.exit('torch' in sys.modules)"
    done = on(board, sys.executable, "-c", script, *SWEEP.split())
    assert done.returncode == 0 and "Swept 15 images" in done.stdout, done.stdout + done.stderr


def test_all_the_source_is_python_3_10():
    for path in (ROOT / "ensdiv").rglob("*.py"):
        assert ast.parse(path.read_bytes(), path, feature_version=(3, 10)).body

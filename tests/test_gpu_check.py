"""The GPU check, rehearsed on the CPU in a Python that has only what a PyTorch image has."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import venv
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from statistics import harmonic_mean

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bench.gpu_check import Worker, count_tests, groups_for, sections, targets

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / ".venv" / "wheels"
IMAGE = """cuda-bindings filelock huggingface-hub hypothesis jinja2 matplotlib nvidia-ml-py onnx
onnx-ir onnxruntime onnxruntime-gpu onnxscript pillow psutil pyarrow pytest rich safetensors
scikit-image scikit-learn scipy timm torch torchvision typer"""
ABSENT = "dask distributed ensdiv foolbox pydantic simplejpeg tensorrt_rtx tomli_w"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Run a new environment's Python. It links to `IMAGE` and their needs, except pydantic."""
    home = tmp_path_factory.mktemp("bare")
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    wanted, seen = IMAGE.split(), {"pydantic"}
    while wanted:
        if (name := canonicalize_name(wanted.pop())) in seen:
            continue
        seen.add(name)
        for found in metadata.distributions(name=name):
            needs = map(Requirement, found.requires or ())
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                with suppress(FileExistsError):
                    (site / top).symlink_to(found.locate_file(top))

    def bare(*arguments):
        environment = {"PATH": os.defpath, "HOME": str(home), "OMP_NUM_THREADS": "1"}
        command = [home / "bin" / "python", *arguments]
        return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)

    found = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
    assert bare("-c", found, "timm", *ABSENT.split()).stdout.split() == ["timm"]
    return bare


def test_without_wheels_it_names_the_make_target(bare, tmp_path):
    done = bare(ROOT / "bench/gpu_check.py", "--wheels", tmp_path / "absent")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "lacks pydantic" in done.stderr and "make gpu-wheels" in done.stderr


@pytest.mark.skipif(not WHEELS.is_dir(), reason="`make test` downloads the wheels")
def test_the_whole_check_on_a_bare_host(bare, tmp_path):
    out = tmp_path / "out.json"
    options = ["--device", "cpu", "--wheels", WHEELS, "--out", out, "--minutes", "30"]
    checkout = tmp_path / "checkout"  # as Git has it: without the compiled kernels
    unwanted = shutil.ignore_patterns(
        ".*", "runs", "*.engine", "*.*.onnx", *["*.so"] * bool(shutil.which("c++"))
    )
    shutil.copytree(ROOT, checkout, ignore=unwanted)
    done = bare(checkout / "bench/gpu_check.py", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(out.read_text())

    def near(value):
        return pytest.approx(value, rel=3e-3)  # The file has four digits.

    assert results["back ends"]["usable"] == ["onnxruntime", "torch"]
    assert "needs a GPU" in results["back ends"]["unusable"]["tensorrt"]
    marked = [f for f in ROOT.glob("tests/**/*.py") if re.search(r"mark\.gpu\b", f.read_text())]
    assert set(results["gpu tests"]["files"]) == {str(f.relative_to(ROOT)) for f in marked}
    assert list(results["gpu tests"]["outcomes"]) == ["skipped"]

    rates = results["corruptions"]["by_condition"]
    expected = {"corruptions over the 95 conditions, images/s": harmonic_mean(rates.values())}
    assert len(rates) == 95
    for backend in ("onnxruntime", "torch"):
        alone, name = results[f"{backend}: vit"], f"{backend}: toys"
        both, loop = results[name], results["timm-style loop: toys"]["images_per_second"]
        assert (alone["images"], both["images"]) == (2 * 95, 8 * 4)
        assert both["gigamacs"] == pytest.approx(0.299 + 0.117, rel=0.01)  # layer by layer
        teraflops = 2 * both["gigamacs"] * both["from files"] / 1e3
        peak = results["matrix products"]["teraflop_per_second"]
        for task in ("detector", "segmenters"):
            found = results[f"{backend}: {task}"]
            ratio = found["from files"] / found["resident"]
            expected[f"{backend}: {task}, from files / resident"] = ratio
        expected |= {
            f"{backend}: vit alone, 95 generated conditions / resident": (
                alone["generated"] / alone["resident"]
            ),
            f"{name} / timm-style loop": both["from files"] / loop,
            f"{name}, from files / resident": both["from files"] / both["resident"],
            f"{name}, generated / resident": both["generated"] / both["resident"],
            f"{name} / matrix products": teraflops / peak,
        }
        timed = {timing["subject"] for timing in results[f"{backend}: latency"]["timings"]}
        assert timed == {"resnet", "vit", "resnet+vit"}
    assert {name: row["measured"] for name, row in results["targets"].items()} == near(expected)
    assert all(name in done.stdout for name in expected)
    assert results["host"].keys() >= {"feed / bare decoding", "idle runner"}


def test_the_plan_for_a_gpu_has_the_targets_and_sweeps_that_last():
    groups = groups_for(gpu=True)
    assert len(groups["paper"].members) == 6 and groups["resnet50"].members == ("resnet50",)
    assert 4 * groups["paper"].images / 1440 > 8  # seconds, at an H100's matrix-product peak
    measured = {name for name, *_ in sections(Path(), "cuda", groups, ["torch"])}
    keys = "images_per_second,generated / resident,from files,from files / resident"
    figures = dict.fromkeys([*keys.split(","), "teraflop_per_second"], 1)
    rows = targets(dict.fromkeys(measured, figures), groups, ["torch"])
    assert all(row["measured"] == 1 for row in rows.values())
    assert rows["corruptions over the 95 conditions, images/s"]["target"] == 100_000
    assert rows["torch: resnet50 alone, 95 generated conditions / resident"]["target"] == 0.85
    for name in ("resnets", "detector"):
        assert rows[f"torch: {name}, from files / resident"]["target"] == 0.85
    assert all(row["measured"] is None for row in targets({}, groups, ["torch"]).values())


def process_id():
    return {"pid": os.getpid()}


@pytest.mark.parametrize(
    ("call", "seconds", "error"),
    [
        (("builtins:int", "x"), 300, "ValueError: invalid literal"),
        (("os:_exit", 7), 300, "crashed with status 7"),
        (("time:sleep", 1000), 0.1, "ran out of time"),
    ],
)
def test_a_section_that_goes_wrong_costs_its_process_and_no_more(call, seconds, error):
    with closing(Worker()) as worker:

        def pid():
            worker.start("tests.test_gpu_check:process_id")
            return worker.finish(300)["pid"]

        first = pid()
        assert pid() == first
        worker.start(*call)
        result = worker.finish(seconds)
        assert result["failed"] and error in result["error"]
        assert not psutil.pid_exists(first) and pid() != first


def test_gpu_tests_that_did_not_run_are_a_failure():
    skipped = "tests/a.py::test_x[a b] SKIPPED (no GPU) [ 50%]\n"
    passed = skipped + "tests/b.py::test_y PASSED [100%]\ntests/b.py::test_that_hangs "
    assert count_tests(skipped, gpu=True)["failed"] and count_tests("", gpu=False)["failed"]
    assert count_tests(passed, gpu=True) == {
        "outcomes": {"skipped": 1, "passed": 1},
        "files": ["tests/a.py", "tests/b.py"],
    }

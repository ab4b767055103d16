"""Classifiers with a fit of the user's own, through every command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ensdiv.conditions import CLEAN
from ensdiv.corruptions.folder import write_folder
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.graph.probe import read_probe
from ensdiv.records import Run
from ensdiv.report.photos import THUMBNAIL_SIZE, _jpeg
from ensdiv.select import select
from ensdiv.study import read_study
from ensdiv.sweep import sweep
from tests.compare.synthetic import timing, write_timings
from tests.repair.conftest import WIDE

CAMERA = """\
open("ran", "w").close()
def fit(photo, height, width):
    return photo[:16, 8:24].repeat(2, 0).repeat(2, 1) // 8 * 7
"""
FLAG = "--fit camera.py:fit"
SWEEP = "sweep export --data photos --conditions clean --independent --device cpu"


def by_hand(path):
    return np.asarray(Image.open(path))[:16, 8:24].repeat(2, 0).repeat(2, 1) // 8 * 7


@pytest.fixture(scope="module")
def swept(colours, tmp_path_factory):
    folder, (source, members, how) = tmp_path_factory.mktemp("fitted"), colours
    shutil.copytree(source / "photos", folder / "photos")
    (folder / "camera.py").write_text(CAMERA)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        export(members[:1], "export", engines=False, fit="camera.py:fit", **how)
        how_swept = {"conditions": "clean", "independent": True, "limits": WIDE, "device": "cpu"}
        sweep("export", "photos", "run", fit="camera.py:fit", **how_swept)
    (folder / "ran").unlink()
    return folder


@pytest.fixture(autouse=True)
def fitted(swept, tmp_path, monkeypatch):
    shutil.copytree(swept, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_fp32_is_the_users_own_loop_and_calibration_has_its_frames(colours):
    run = Run.open("run")
    frames = np.stack([by_hand(f"photos/{id}.png") for id in run.images.ids])
    x = frames.transpose(0, 3, 1, 2).astype("f4") / 255
    theirs = onnxruntime.InferenceSession(colours[1][0].model).run(None, {"x": x})
    np.testing.assert_array_equal(run.logits("fp32", CLEAN).values, theirs)
    calibration = {by_hand(path).tobytes() for path in (colours[0] / "calib").rglob("*.png")}
    probes = read_probe(Path("export/frail.int8-plain.onnx"))[0]
    assert {frame.tobytes() for frame in probes} <= calibration


def test_no_command_runs_a_stored_path_or_takes_another_fit(typed, colours):
    before = Run.open("run").info
    for command in (
        f"{SWEEP} --out run",
        f"{SWEEP} --out new --fit squash",
        f"{SWEEP.replace('export', str(colours[0] / 'export'))} --out run",
        f"export {colours[1][0].model} --mean 0 --std 1 --out export",
        "bench export --data photos",
        "ship export --variant fp16 --run run --out ship",
        "repair run",
    ):
        assert FLAG in " ".join(typed(command, status=2).split()), command
    typed("compare run", status=1)
    page = Path("run/report.html").read_text("utf-8")
    assert "before your own fit" in page and FLAG in page and "report-photos/" in page
    assert Run.open("run").info == before and not Path("ran").exists()


def test_given_the_function_it_is_pictured_timed_shipped_and_repaired(typed):
    typed(f"compare run {FLAG}", status=1)
    assert "before your own fit" not in Path("run/report.html").read_text("utf-8")
    frames = (Image.fromarray(by_hand(path)) for path in Path("photos").rglob("*.png"))
    pictures = {path.read_bytes() for path in Path("run/report-photos").glob("*.jpg")}
    assert pictures and pictures <= {_jpeg(frame, THUMBNAIL_SIZE) for frame in frames}
    assert json.loads(Path("run/verdict.json").read_text())["harmful_layers"][0]["layers"]
    quick = "--variants fp16 --duration 1ms --samples 1 --batches none --no-one-engine"
    typed(f"bench export --data photos --out timed.json {quick} {FLAG}")
    assert "your own fit" in Path("timed.json").read_text()
    typed(f"ship export --variant fp16 --run run --out ship {FLAG}")
    card = json.loads(Path("ship/card.json").read_text())
    assert card["input"]["fit"] == "own" and "camera.py:fit" in card["input"]["preprocessing"]
    assert FLAG in " ".join(typed("sweep ship --data photos --out shipped", status=2).split())
    typed(f"sweep ship --data photos --out shipped --device cpu {FLAG}")
    typed("card ship run shipped")
    assert "PASS for int8-plain-repaired" in typed(f"repair run {FLAG}")
    plan = json.loads(Path("export/frail.int8-plain-repaired.plan.json").read_text())
    assert plan["preprocessing"] == str(Manifest.open(Path("export")).frame)


def test_doctor_and_corrupt_take_it(typed):
    assert FLAG in " ".join(typed("doctor export --data photos", status=2).split())
    assert "your own fit" in typed(f"doctor export --data photos --independent {FLAG}")
    write_folder(
        "photos/0-red",
        "same",
        "same:1",
        input_size=32,
        fit="camera.py:fit",
        corruptions={"same": lambda frames, *_: frames},
    )
    [written] = Path("same").rglob("0-0-7.png")
    assert np.array_equal(Image.open(written), by_hand("photos/0-red/0-0-7.png"))


def test_a_change_is_noticed_and_a_move_is_none(typed, counted):
    shutil.copy("camera.py", "moved.py")
    typed(f"{SWEEP} --out run --fit moved.py:fit")
    assert not counted
    shutil.copytree("run", "earlier")
    Path("camera.py").write_text(CAMERA.replace("* 7", "* 6"))
    for command in ("ship export --variant fp16 --run run --out ship --force", "repair run"):
        assert "is not the one that was swept" in typed(f"{command} {FLAG}", status=2)
    said = " ".join(typed(f"{SWEEP} --out run {FLAG}").split())
    assert "is swept again" in said and "the calibration photos had" in said
    assert set(counted.values()) == {60}
    assert "The preprocessing differs" in typed("compare earlier run", status=2)


def test_a_study_finds_the_function_beside_it_and_select_names_it(typed, colours):
    Path("study").mkdir()
    camera = Path("camera.py").rename("study/camera.py").resolve()
    Path("study/mine.toml").write_text(f"""
        members = [{{ model = '{colours[1][1].model}', mean = [0], std = [1] }}]
        data = '../photos'
        fit = 'camera.py:fit'
        conditions = 'clean'
        device = 'cpu'
    """)
    typed("run study/mine.toml --out mine --engines mine-export", status=3)
    assert Run.open("mine").info.frame == Run.open("run").info.frame
    typed("ship study/mine.toml --run mine --out ship --force")
    assert json.loads(Path("ship/card.json").read_text())["checked"]["equal"] == 60
    write_timings(Path("mine"), [timing("fp32", "sound", 2), timing("fp16", "sound", 1)])
    select("mine", "9ms", "choice.toml")
    assert read_study("choice.toml").fit == f"{camera}:fit"


def test_a_board_without_pytorch_and_its_cluster_give_the_same_records(assert_same_records):
    Path("absent").mkdir()
    for name in ("torch", "timm", "torchvision"):
        Path(f"absent/{name}.py").write_text("raise ImportError")
    command = f"{SWEEP} --out board {FLAG}".replace("--device", "--devices").split()
    paths = f"absent:{Path(__file__).parents[2]}"
    done = subprocess.run(
        ["env", f"PYTHONPATH={paths}", sys.executable, "-m", "ensdiv", *command],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert_same_records("run", "board")

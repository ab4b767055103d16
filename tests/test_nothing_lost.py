"""Crashes, full disks and changed files: the next command recovers or explains."""

import errno
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from bench.synthetic import TINY, random_member
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest, verified
from ensdiv.records import Run
from ensdiv.storage import exclusive
from ensdiv.sweep import sweep

SMALL = {"device": "cpu", "batch": 4, "shard_size": 6}

KILLED_AT_RANDOM = """
import gc, os, random, signal, sys, threading
gc.set_threshold(50_000)
{imports}
gc.freeze()

class Dies:
    '''Within moments of a random one of its first renames.'''
    def __call__(self, event, arguments):
        if event == "os.rename" and str(arguments[0]).endswith(".part"):
            self.left -= 1
            if self.left == 0:
                kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
                threading.Timer(self.delay, kill).start() if self.delay else kill()

chance, dies = random.Random(0), Dies()
for _ in range({times}):  # Forks, as imports take longer than the work.
    dies.left, dies.delay = chance.randint(1, {renames}), chance.choice([0, chance.random() / 50])
    if not (child := os.fork()):
        sys.addaudithook(dies)
        {command}
        os._exit(0)
    print("status", os.waitpid(child, 0)[1], flush=True)
"""


def kill_repeatedly(**script):
    command = [sys.executable, "-c", KILLED_AT_RANDOM.format(**script)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    statuses = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("status")]
    assert set(statuses) <= {"0", "9"} and statuses.count("9") >= 3, done.stderr


@pytest.fixture(scope="module")
def job(pair, photo_folder, imagenet_c_folder):
    paths = {"folder": pair, "data": photo_folder, "imagenet_c": imagenet_c_folder}
    return {key: str(path) for key, path in paths.items()} | SMALL | {"variants": "fp32,int8"}


@pytest.fixture(scope="module")
def undisturbed(job, tmp_path_factory):
    return sweep(out=tmp_path_factory.mktemp("undisturbed"), **job).folder


def test_a_sweep_that_is_killed_again_and_again(job, undisturbed, tmp_path, assert_same_records):
    command = f"sweep(out={str(tmp_path)!r}, **{job!r})"
    imports = "from ensdiv.sweep import sweep\nimport ensdiv.graph.simulation, onnxruntime"
    kill_repeatedly(imports=imports, command=command, times=6, renames=12)
    sweep(out=tmp_path, **job)
    assert_same_records(undisturbed, tmp_path)


def test_an_export_that_is_killed_again_and_again(pair, export_tiny, calibration_folder, tmp_path):
    source = Manifest.open(pair).members["resnet"].source
    imports = "from ensdiv.export import export\nfrom ensdiv.formats.manifest import Recipe, Source"
    imports += "\nimport timm, onnxscript.function_libs.torch_lib.ops"
    options = f"calib={str(calibration_folder)!r}, recipe=Recipe('plain'), engines=False"
    command = f"export([{source!r}], {str(tmp_path)!r}, {options})"
    kill_repeatedly(imports=imports, command=command, times=3, renames=6)
    with pytest.raises(UserError, match="cut short"):
        Manifest.open(tmp_path)

    manifest = export_tiny(tmp_path, ["resnet"])
    for key in manifest.used():
        graph, whole = manifest.graph(*key), Manifest.open(pair).graph(*key)
        assert verified(tmp_path, graph) and graph.error == pytest.approx(whole.error, abs=1e-4)


@pytest.mark.parametrize("room", [1, 5, 20])
def test_a_full_disk(job, undisturbed, tmp_path, assert_same_records, monkeypatch, room):
    files = iter(range(room))

    def fsync(descriptor):
        if next(files, None) is None:
            os.truncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        sweep(out=tmp_path, **job)
    assert not list(tmp_path.rglob("*.part"))
    sweep(out=tmp_path, **job)
    assert_same_records(undisturbed, tmp_path)


def test_a_damaged_graph_is_refused_and_exported_again(own_pair, export_tiny, job, tmp_path):
    path = own_pair / "resnet.int8.onnx"
    damaged = bytearray(path.read_bytes())
    damaged[random.Random(0).randrange(len(damaged))] ^= 1
    path.write_bytes(damaged)
    options = job | {"folder": own_pair, "out": tmp_path / "run", "limit": 2}
    with pytest.raises(UserError, match=r"resnet\.int8\.onnx is missing, or is not the file"):
        sweep(**options)
    with pytest.raises(UserError, match=r"resnet\.int8\.onnx is in the way"):  # It may be theirs.
        export_tiny(own_pair)
    path.unlink()
    export_tiny(own_pair)
    assert sweep(**options).records("int8", CLEAN)


def test_a_checkpoint_replaced_under_its_name(own_pair, photo_folder, tmp_path):
    def logits(seed):
        source = random_member(tmp_path, "resnet", *TINY["resnet"], seed=seed)
        export([source], own_pair, precision="fp32", engines=False)
        run = sweep(own_pair, photo_folder, tmp_path / "run", conditions="clean", limit=3, **SMALL)
        return run.logits("fp32", CLEAN).values

    before, after = logits(0), logits(1)
    assert np.abs(before - after).mean() > before.std() / 2
    assert list(Manifest.open(own_pair).members["resnet"].graphs) == ["fp32"]


def test_two_exports_into_one_folder(own_pair, export_tiny):
    with exclusive(own_pair), pytest.raises(UserError, match="Another ensdiv command"):
        export_tiny(own_pair, ["resnet"])
    assert len(Manifest.open(own_pair).members) == 2


@pytest.mark.parametrize("how", ["a higher limit", "more files"])
def test_more_images_reuse_all_that_is_finished(pair, photo_folder, tmp_path, counted, how):
    data = shutil.copytree(photo_folder, tmp_path / "data")
    options = {"conditions": "clean,gaussian_noise:2", "variants": "fp32", **SMALL}
    if how == "more files":
        for path in sorted(data.glob("*/*"))[::2][:10]:
            path.unlink()
    sweep(pair, data, tmp_path / "grown", limit=13, **options)
    shutil.copytree(photo_folder, data, dirs_exist_ok=True)
    counted.clear()

    grown = sweep(pair, data, tmp_path / "grown", **options)

    assert counted["vit", "fp32"] == 2 * 10
    fresh = sweep(pair, data, tmp_path / "fresh", **options)
    rows = [fresh.images.ids.index(id) for id in grown.images.ids]
    for condition in fresh.info.conditions:
        ours, theirs = (run.logits("fp32", condition).values for run in (grown, fresh))
        np.testing.assert_allclose(ours, theirs[:, rows], atol=1e-4)
    assert Run.open(grown.folder).info == grown.info

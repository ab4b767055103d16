"""Choosing the batch size, estimating, and saying where the time went."""

import itertools
import json
import re
import shutil
import threading

import pytest

from ensdiv.conditions import parse_conditions
from ensdiv.records import Run
from ensdiv.runners import Backend, pytorch, resident
from ensdiv.sweep import clock, compute, forecast, loop, sweep, tuning

ONE = {"conditions": "clean", "variants": "fp32", "device": "cpu"}
CONTRASTS = parse_conditions("contrast:1,contrast:2")


@pytest.fixture
def paced(monkeypatch):
    """Members that take `seconds(batch)` on a clock that nothing else moves."""
    now, batches = [0.0], []
    monkeypatch.setattr(resident, "perf_counter", lambda: now[0])
    for module in (clock, compute, forecast):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])

    def paced(seconds):
        def run(images, logits):
            now[0] += seconds(len(images))
            batches.append(len(images))
            logits[:] = 0

        monkeypatch.setattr(Backend, "_load", lambda *arguments: run)
        return batches

    return paced


def test_the_fastest_batch_is_found_and_kept(pair, photo_folder, tmp_path, paced, monkeypatch):
    monkeypatch.setattr(tuning, "REPAYS", 0)
    batches = paced(lambda batch: batch * {2: 0.49, 4: 0.5}.get(batch, 1))
    sweep(pair, photo_folder, tmp_path, **ONE)
    assert batches[-12:] == [4] * 10 + [3] * 2

    batches.clear()
    paced(lambda batch: 1)
    shutil.rmtree(tmp_path / "records")
    sweep(pair, photo_folder, tmp_path, **ONE)
    assert batches == [4] * 10 + [3] * 2


@pytest.mark.parametrize("busy", [range(100, 105), range(80, 130), range(114, 150)])
def test_a_busy_moment_does_not_choose_a_small_batch(
    pair, photo_folder, tmp_path, paced, monkeypatch, busy
):
    monkeypatch.setattr(tuning, "REPAYS", 0)
    batches = paced(lambda batch: batch * (3 if len(batches) + 60 in busy else 1))
    sweep(pair, photo_folder, tmp_path, **ONE)
    assert batches[-4:] == [16, 16, 7, 7]


def test_a_trial_that_misled_is_made_again(
    pair, photo_folder, tmp_path, paced, monkeypatch, capsys
):
    monkeypatch.setattr(tuning, "REPAYS", 0)

    def seconds(batch):  # Another program has the other cores until the first trial is over.
        return 1 + batch if (tmp_path / tuning.FILE).exists() else 10 * batch**2

    batches, conditions = paced(seconds), {"conditions": "contrast:1,contrast:2"}
    sweep(pair, photo_folder, tmp_path, **ONE | conditions)
    assert "timed again" in capsys.readouterr().out
    assert batches[-4:] == [16, 16, 7, 7]
    assert json.loads((tmp_path / tuning.FILE).read_text())["batch"] == 16
    assert all(len(Run.open(tmp_path).finished("fp32", c)) == 23 for c in CONTRASTS)

    shutil.rmtree(tmp_path / "records")
    sweep(pair, photo_folder, tmp_path, **ONE | conditions)
    assert "batch size" not in capsys.readouterr().out


def test_a_dry_run_foretells_time_and_disk(pair, photo_folder, tmp_path, paced, capsys):
    paced(lambda batch: 2.0 * batch)
    options = ONE | {"conditions": "clean,contrast:1,contrast:2", "variants": "fp32,int8"}
    sweep(pair, photo_folder, tmp_path / "run", dry_run=True, **options)
    said = capsys.readouterr().out
    assert "69 images are left. They would take about 0:09:12" in said
    assert not (tmp_path / "run").exists()

    sweep(pair, photo_folder, tmp_path / "run", **options)
    assert "in 552.0 s" in capsys.readouterr().out
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*.parquet"))
    assert float(re.search(r"([\d.]+) MB of", said)[1]) == pytest.approx(stored / 1e6, rel=0.2)


@pytest.mark.parametrize(
    ("seconds", "limit"),
    [
        ({"members": 95}, "members 95%, waiting 5%. Running the members sets the pace"),
        ({"members": 30, "corruptions": 65}, "Generating corruptions"),
        ({"members": 40, "decoding": 55}, "Reading and decoding"),
        ({"members": 40, "checking": 55}, "Listing and checking"),
        ({"members": 40, "finishing": 50, "scoring": 20, "writing": 200}, "Storing results"),
        ({"members": 40, "finishing": 50, "scoring": 200, "writing": 20}, "Scoring the members"),
        ({"members": 40, "decoding": 5}, "Starting and queueing"),
    ],
)
def test_the_limit_is_named(seconds, limit):
    timed = clock.Clock()
    timed.seconds.update(seconds)
    assert limit in timed.describe(100)


@pytest.mark.parametrize(("slow", "phase"), [("score", "scoring"), ("store", "writing")])
def test_scoring_is_not_taken_for_writing(
    pair, photo_folder, tmp_path, paced, monkeypatch, slow, phase
):
    paced(lambda batch: 0)
    module, local = {"score": loop, "store": compute}[slow], threading.local()
    function, spent = getattr(module, slow), {}

    def slowly(*arguments):
        local.now = 9
        return function(*arguments)

    monkeypatch.setattr(clock, "perf_counter", lambda: getattr(local, "now", 0))
    monkeypatch.setattr(
        clock.Clock, "describe", lambda self, total: spent.update(self.seconds) or ""
    )
    monkeypatch.setattr(compute, "perf_counter", itertools.count().__next__)
    monkeypatch.setattr(module, slow, slowly)
    sweep(pair, photo_folder, tmp_path, **ONE)
    assert {name for name, seconds in spent.items() if seconds} == {phase}


def test_compiled_members_give_the_same_records(
    pair, photo_folder, tmp_path, monkeypatch, assert_same_records
):
    graphs, compile = [], pytorch.torch.compile

    def backend(graph, inputs):  # Inductor would take a minute.
        graphs.append(graph)
        return graph

    monkeypatch.setattr(pytorch.torch, "compile", lambda *a, **k: compile(*a, **k, backend=backend))
    for name in (False, True):
        sweep(
            pair, photo_folder, tmp_path / str(name), backend="torch", compile=name, limit=4, **ONE
        )
    assert len(graphs) == 2  # one for each member, with no break in it
    assert_same_records(tmp_path / "False", tmp_path / "True", tolerance=1e-4)
    assert Run.open(tmp_path / "True").info.variants["fp32"]["vit"].version.endswith("compiled")

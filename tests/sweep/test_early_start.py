"""A new run starts before its files are checked. Events, and no clocks, order the threads."""

import shutil
from pathlib import Path
from threading import Event

import pytest

from ensdiv.data import feed
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.runners import Backend
from ensdiv.sweep import sweep, work

PATIENCE = 120


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the batches that members get. They answer with their images' first pixels."""
    sizes = []

    def runner(images, logits):
        sizes.append(len(images))
        logits[:] = images.reshape(len(images), -1)[:, :1000]

    monkeypatch.setattr(Backend, "_load", lambda *arguments: runner)
    return sizes


@pytest.fixture
def job(pair, photo_folder, imagenet_c_folder, tmp_path):
    root = shutil.copytree(imagenet_c_folder, tmp_path / "c")
    usual = {"imagenet_c": root, "variants": "fp32", "device": "cpu", "batch": 1, "shard_size": 4}
    return lambda out, **options: sweep(pair, photo_folder, tmp_path / out, **usual | options)


def stored_files(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


@pytest.mark.parametrize(("damage", "message"), [("missing", "lacks 1 of"), ("cut", "cut short")])
def test_a_mistake_in_the_last_folder_stops_the_first_and_loses_nothing(
    job, batches, tmp_path, monkeypatch, assert_same_records, capsys, damage, message
):
    job("whole")
    file = next((tmp_path / "c/fog/1").glob("*/*"))
    shutil.move(file, tmp_path / "aside")
    if damage == "cut":
        file.write_bytes((tmp_path / "aside").read_bytes()[:1000])
    written, checks = Event(), []
    write, refuse_damaged_cropped, load = Run.write, work.refuse_damaged_cropped, Backend._load

    class Watched(work.ThreadPoolExecutor):
        def submit(self, function):
            checks.append(super().submit(function))
            return checks[-1]

    def once_a_unit_is_stored(*arguments):
        assert written.wait(PATIENCE), "the sweep waited for the check"
        refuse_damaged_cropped(*arguments)

    def slow_in_the_second_shard(images, logits):
        if len(batches) == 2 * 4:
            checks[-1].exception(PATIENCE)
        load()(images, logits)

    batches.clear()
    with monkeypatch.context() as patch, pytest.raises(UserError, match=message):
        patch.setattr(work, "ThreadPoolExecutor", Watched)
        patch.setattr(work, "refuse_damaged_cropped", once_a_unit_is_stored)
        patch.setattr(Run, "write", lambda *arguments: write(*arguments) or written.set())
        patch.setattr(Backend, "_load", lambda *arguments: slow_in_the_second_shard)
        job("stopped")
    assert len(batches) == 2 * 5  # Two members: one shard, and the batch that was running.
    assert not (tmp_path / "stopped/run.json").exists()

    shutil.move(tmp_path / "aside", file)
    capsys.readouterr()
    job("stopped")
    assert "1 of 18 units" in capsys.readouterr().out
    assert_same_records(tmp_path / "whole", tmp_path / "stopped")


def test_a_stored_run_is_not_touched_until_all_files_are_checked(job, batches, tmp_path):
    run = job("run", conditions="clean")
    before = stored_files(run.folder)
    next((tmp_path / "c/fog/1").glob("*/*")).unlink()
    batches.clear()
    with pytest.raises(UserError, match="lacks 1 of"):
        job("run", seed=1)
    assert not batches and stored_files(run.folder) == before


def test_a_file_that_changes_once_it_is_read_is_noticed(job, batches, monkeypatch):
    decode, changed = feed.decode_jpegs, []

    def change_one(files, *arguments):
        left = decode(files, *arguments)
        if "fog" in files[0] and not changed:
            changed.append(file := Path(files[0]))
            file.write_bytes(file.read_bytes() + b"\xff\xd9")
        return left

    monkeypatch.setattr(feed, "decode_jpegs", change_one)
    job("run", limit=8)
    for redone in (4, 0):
        batches.clear()
        job("run", limit=8)
        assert sum(batches) == 2 * redone

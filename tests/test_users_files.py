"""No command touches a file that it did not write, and none gives away where the files are."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensdiv.bench import bench
from ensdiv.compare import compare
from ensdiv.corruptions.folder import write_folder
from ensdiv.corruptions.sheet import write_sheet
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.report_files import FILES
from ensdiv.graph import files
from ensdiv.options.timing import Settings
from ensdiv.records import Images, Run
from ensdiv.select import select
from ensdiv.storage import exclusive, write_text
from ensdiv.storage.ownership import JOURNAL, is_ours
from ensdiv.storage.paths import shown
from ensdiv.study import read_study
from ensdiv.sweep import sweep
from tests.compare.synthetic import make_images, make_logits, perturb, write_run
from tests.format1.make import write_photos

RELEASED = Path(__file__).parent / "format1" / "released"
SMALL = {"device": "cpu", "conditions": "clean", "variants": "fp32", "limit": 3}
MINE = "mine,0\n"


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(MINE)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(name):
    return pytest.raises(UserError, match=f"{name} is in the way: .* Move or delete it")


def small_run(folder, images=None, **fields):
    images = images or make_images(40)
    fp32 = make_logits(images, 2)
    variants = {"fp32": fp32, "int8": perturb(fp32, 3)}
    return write_run(folder, images, variants, {"a": "CNN", "b": "ViT"}, **fields)


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def sweep_into(out):
    return sweep(RELEASED / "export", RELEASED / "photos", out, **SMALL)


def test_a_sweep_leaves_files_that_it_has_no_need_to_write(tmp_path):
    names = (*FILES, "selection.json", "figures/a/b.svg", "figures/latency.svg", ".lock-notes")
    put(tmp_path, *names)
    (tmp_path / "classes.csv").write_text("0-red\n1-green\n2-blue\n")
    before = contents(tmp_path)
    sweep(
        RELEASED / "export",
        RELEASED / "photos",
        tmp_path,
        class_map=tmp_path / "classes.csv",
        **SMALL,
    )
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize(
    "name", ["run.json", "images.parquet", "bench.json", "tuning.json", ".lock"]
)
def test_a_sweep_stops_before_a_file_in_its_way(tmp_path, name):
    put(tmp_path, name)
    with refused(name):
        sweep_into(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: MINE.encode()}


@pytest.mark.parametrize("name", ["images.parquet", "records/fp32/clean/00000.parquet"])
def test_a_table_of_the_users_in_place_of_ours(tmp_path, name):
    sweep_into(tmp_path)
    pq.write_table(pa.table({"id": ["mine"], "label": [0]}), tmp_path / name)
    with pytest.raises(UserError, match=f"{name} is "):
        sweep_into(tmp_path)
    assert pq.read_table(tmp_path / name)["id"].to_pylist() == ["mine"]


@pytest.mark.parametrize("name", FILES)
def test_compare_stops_before_a_file_in_its_way(released, tmp_path, name):
    put(out := tmp_path / "out", name)
    with refused(name):
        compare(released / "run", out)
    assert contents(out) == {out / name: MINE.encode()}


def test_an_edited_summary_is_the_users_and_no_old_verdict_stays_beside_it(tmp_path):
    compare(run := small_run(tmp_path), svg=True)
    put(run, "figures/int8/mine.svg", "previous-verdict/metrics.csv", "report-photos/mine.jpg")
    kept = shutil.copy(run / "figures/int8/heat-map.svg", run / "figures/int8/retention-final.svg")
    (run / "summary.md").write_text((run / "summary.md").read_text() + "Signed off.")
    with refused("summary.md"):
        compare(run)
    assert not (run / "verdict.json").exists() and not (run / "metrics.csv").exists()

    (run / "summary.md").rename(run / "signed.md")
    compare(run)
    left = {str(path.relative_to(run)) for path in run.glob("[fp]*/**/[!.]*.*")}
    assert left == {
        "figures/int8/mine.svg",
        str(kept.relative_to(run)),
        "previous-verdict/metrics.csv",
    }
    assert (run / "report-photos/mine.jpg").read_text() == MINE


@pytest.mark.parametrize("name", ["summary.md", "classes.csv"])
def test_a_released_run_resumes_around_a_file_of_the_users(released, name):
    put(run := released / "run", name)
    sweep(released / "export", released / "photos", run, **SMALL | {"limit": 12})
    assert not (run / "verdict.json").exists() and not (run / "metrics.csv").exists()
    with refused(name):
        compare(run)
    assert (run / name).read_text() == MINE
    put(run, "limits.json")
    with refused("limits.json"):
        sweep(released / "export", released / "photos", run, **SMALL | {"limit": 12})


def test_a_folder_that_was_copied_without_its_hidden_files(tmp_path):
    compare(small_run(tmp_path / "run"), svg=True)
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    compare(copy)
    assert not (copy / "figures").exists() and not (copy / "previous-verdict").exists()


@pytest.mark.parametrize("ending", ["fp16.onnx", "fp32.onnx.data", "fp32.probe.npz"])
def test_an_export_beside_the_users_model(tmp_path, monkeypatch, ending):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED / "members/a.onnx", "net.onnx")
    put(tmp_path, f"net.{ending}")
    before = contents(tmp_path)
    with refused(f"net.{ending}"):
        export(["net.onnx"], ".", engines=False)
    assert contents(tmp_path) == before


def test_weights_in_a_side_file_are_ours_too(tmp_path, monkeypatch):
    weight = ir.Value(name="w", const_value=ir.tensor(np.ones(1000, "f4"), name="w"))
    model = ir.Model(ir.Graph([], [weight], nodes=[], initializers=[weight]), ir_version=10)
    with monkeypatch.context() as patch:
        patch.setattr(files, "_PROTOBUF_LIMIT", 100)
        files.save(model, path := tmp_path / "a.onnx")
    assert ir.load(path).graph.initializers["w"].const_value.numpy().sum() == 1000
    assert (tmp_path / "a.onnx.data").exists()
    files.save(model, path)
    assert {file.name for file in tmp_path.iterdir()} == {"a.onnx", JOURNAL}


def test_a_released_export_keeps_the_graphs_that_its_manifest_drops(released):
    folder = released / "export"
    put(folder, "b.fp32.onnx")
    export([str(released / "members/a.onnx")], folder, precision="fp32", engines=False)
    assert is_ours(folder / "b.int8.onnx") and not is_ours(folder / "b.fp32.onnx")


def test_timings_and_corrupted_photos(released):
    put(released, "times.json", "sheet.png", theirs := "corrupted/contrast/4/2-blue/002.JPEG")
    before = contents(released)
    for name in ("times.json", "export/manifest.json"):
        with pytest.raises(UserError, match=f"{name} is in the way"):
            bench(released / "export", out=released / name, device="cpu")
    with refused("sheet.png"):
        write_sheet(released / "photos/0-red/000.png", released / "sheet.png", "contrast:4")
    with refused(theirs):
        write_folder(released / "few-photos", released / "corrupted", "contrast:4")
    assert contents(released) == before
    (released / theirs).unlink()
    assert write_folder(released / "few-photos", released / "corrupted", "contrast:4") == 3


def test_a_kill_between_the_journal_and_the_rename_or_inside_a_line(tmp_path, monkeypatch):
    write_text(path := tmp_path / "a.txt", "old")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *_: 1 / 0)
        write_text(path, "new")
    with (tmp_path / JOURNAL).open("a") as journal:
        journal.write("\n12ab")
    with exclusive(tmp_path):
        write_text(path, "newer")
    assert is_ours(shutil.copytree(tmp_path, tmp_path / "copy") / "a.txt")


def test_a_project_moves_and_no_result_says_where_it_was(tmp_path):
    here, run = tmp_path / "secret one" / "project", "runs/a"
    for name in ("members", "calibration"):
        shutil.copytree(RELEASED / name, here / name)
    write_photos(here / "photos", 24, seed=9)
    (here / "classes.txt").write_text("0-red\n1-green\n2-blue\n")
    members = [str(here / "members" / name) for name in ("a.onnx", "b.onnx")]
    export(members, here / "export", precision="fp16", calib=here / "calibration", engines=False)
    timing = Settings(samples=3, batches=(), duration="10ms", one_engine=False)
    bench(here / "export", here / "photos", settings=timing, device="cpu")

    def sweep_in(root):
        options = {"conditions": "clean", "class_map": root / "classes.txt", "device": "cpu"}
        return sweep(root / "export", root / "photos", root / run, **options)

    sweep_in(here)
    select(here / run, "10s", here / "choice.toml")
    compare(here / run, svg=True)
    written = contents(here / run) | {"study": (here / "choice.toml").read_bytes()}
    assert len(written) > 15
    assert not [name for name, data in written.items() if b"secret" in data or b"pytest-" in data]

    there = here.rename(tmp_path / "moved")
    info, study = Run.open(there / run).info, read_study(there / "choice.toml")
    assert (info.data, info.export) == (str(there / "photos"), str(there / "export"))
    assert info.options["class_map"] == str(there / "classes.txt")
    assert study.data.samefile(info.data) and Path(study.members[0].model).is_file()
    assert compare(there / run).selection is not None


def test_a_released_run_gives_none_of_its_absolute_paths_away(released):
    info = json.loads((path := released / "run" / "run.json").read_text())
    info |= {"data": "/home/secret one/photos", "notes": ["/home/secret one/a.csv lacks rows."]}
    path.write_text(json.dumps(info))
    compare(path.parent)
    assert Run.open(path.parent).info.data == "/home/secret one/photos"
    for name in FILES:
        text = path.with_name(name).read_text()
        assert "secret" not in text and "pytest-" not in text, name
    assert "a.csv lacks rows." in json.loads(path.with_name("verdict.json").read_text())["notes"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Set aside {tmp}/a b/bench.json: and/or", "Set aside bench.json: and/or"),
        ("fp32@{tmp}/old ('/gone/for/good.csv')", "fp32@old ('good.csv')"),
        ("in {tmp}/work/runs/a.", "in runs/a."),
        *((text, text) for text in ("/m/01g317", "a / b", "https://a.org/b/c", "runs/a/b", "/2")),
    ],
)
def test_paths_in_a_sentence(tmp_path, text, expected):
    (tmp_path / "a b").mkdir()
    assert shown(text.format(tmp=tmp_path), tmp_path / "work") == expected


def test_control_characters_in_a_class_name_are_spelled_out(tmp_path):
    images = make_images(40)
    ids = [id.replace("class", "cl\x1b[2J\0ass") for id in images.ids]
    compare(small_run(tmp_path, Images(ids, np.array(images.labels))))
    for name in ("classes.csv", "report.html"):
        text = (tmp_path / name).read_text()
        assert r"cl\x1b[2J\x00ass" in text and "\x1b" not in text and "\0" not in text

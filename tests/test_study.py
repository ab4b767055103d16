import csv
import shutil
from pathlib import Path

import pytest
import timm

from ensdiv.conditions import parse_conditions
from ensdiv.errors import UserError
from ensdiv.formats.manifest import ensembles_of
from ensdiv.study import read_study, run


def test_the_papers_study():
    study = read_study("paper")
    names = [source.member for source in study.members]
    assert (len(names), len(ensembles_of(names)), len(parse_conditions(study.conditions))) == (
        6,
        15,
        96,
    )
    assert all(timm.is_model_pretrained(name) for name in names)


def test_a_study_runs_every_step_and_then_skips_them(
    own_pair, tiny_members, photo_folder, calibration_folder, tmp_path, typed
):
    shutil.copytree(photo_folder, tmp_path / "studies" / "photos")
    text = f"data = 'photos'\ncalib = '{calibration_folder}'\n"
    text += "conditions = 'clean, Contrast:4'\nrecipe.name = 'plain'\n"
    text += "bench = {duration = '1ms', samples = 2, batches = []}\n"
    for name in ("resnet", "vit"):
        source = tiny_members[name]
        options = ", ".join(
            f"{k} = {list(v) if isinstance(v, tuple) else v}" for k, v in source.options.items()
        )
        text += f"[[members]]\nmodel = '{source.model}'\ncheckpoint = '{source.checkpoint}'\n"
        text += f"options = {{{options}}}\ninput_size = 224\n"
        text += f"mean = {list(source.mean)}\nstd = {list(source.std)}\n"
    (tmp_path / "studies" / "mine.toml").write_text(text, "utf-8-sig", newline="\r\n")
    command = f"run studies/mine.toml --engines '{own_pair}' --limit 10 --device cpu"

    first, again = (typed(command, status=3) for _ in range(2))

    assert "Swept 20 images" in first
    assert "The timings are in" in first and "The timings are in" not in again
    assert (
        "Swept" not in again and "6 of 6 units" in again and again.count(".onnx: up to date") == 6
    )
    with (tmp_path / "runs/mine/metrics.csv").open() as file:
        rows = {
            (r["variant"], r["subject"], r["condition"], r["images"]) for r in csv.DictReader(file)
        }
    assert ("int8", "resnet+vit", "contrast:4", "10") in rows
    shutil.copytree(tmp_path / "runs/mine", tmp_path / "v1")
    said = " ".join(typed(f"{command} --reference v1", status=3).split())
    assert "against fp32, and in fp32 against fp32@v1" in said and "against int8@v1" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('members = ["a"]\nlimt = 5', "Did you mean 'limit'"),
        ('members = ["a"]\n[limits]\nkappa_shft = 1', "Did you mean 'kappa_shift'"),
        ('[[members]]\nmodel = "a"\nfamliy = "CNN"', "Did you mean 'family'"),
        ('members = ["a"]\nlimit = "many"', "limit: .*integer"),
        ('members = ["a"]\nlimit = 50.000', "limit: .*integer"),
        ('members = ["a"]\ndata = "C:\\Users\\me"', "single quotes"),
        ("limit = 5", "members: Field required"),
        ('members = ["a"]', "has no photos"),
    ],
)
def test_mistakes_name_the_key(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        run(tmp_path / "study.toml")


def test_the_scales_reach_the_export(photo_folder, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from ensdiv.cli import app
    from ensdiv.options.export import ExportOptions

    def export(*_, **given):
        seen.append(given.get("scales", ExportOptions.scales))
        raise SystemExit

    seen, study = [], tmp_path / "study.toml"
    monkeypatch.setattr("ensdiv.export.export", export)
    study.write_text(f"members = ['a']\ndata = '{photo_folder}'\nscales = 'fp32'")
    for command in (["run", str(study)], ["export", "a", "--out", str(tmp_path)]):
        for flags in ([], ["--scales", "fp16"], ["--scales", "fp32"]):
            CliRunner().invoke(app, command + flags)
    assert seen == ["fp32", "fp16", "fp32", "fp16", "fp16", "fp32"]


def test_a_mistake_in_the_sweep_is_found_before_the_export(photo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="Did you mean 'fog'"):
        run("paper", data=photo_folder, conditions="fogg")
    assert not Path("engines").exists()

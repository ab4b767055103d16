"""Test photos that were calibration photos, under other names."""

import shutil

import pytest

from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.sweep import sweep

USUAL = {"conditions": "clean", "variants": "fp32,int8", "device": "cpu"}
BOX = "x1,y1,x2,y2"


@pytest.mark.parametrize("crops", [False, True])
def test_they_rule_out_a_pass_until_they_are_left_out(
    pair, photo_folder, calibration_folder, tmp_path, capsys, crops
):
    data, run = shutil.copytree(photo_folder, tmp_path / "data"), tmp_path / "run"
    photo = next(path for path in calibration_folder.rglob("*") if path.is_file())
    shutil.copy(photo, next(data.iterdir()) / f"renamed{photo.suffix}")
    options = dict(USUAL)
    if crops:
        rows = [f"{p.relative_to(data)},{p.parent.name},0,0,20,20" for p in data.glob("*/*")]
        (tmp_path / "boxes.csv").write_text("\n".join([f"file,label,{BOX}", *rows]))
        options |= {"labels": tmp_path / "boxes.csv", "box": BOX}

    sweep(pair, data, run, dry_run=True, **options)
    said = " ".join(capsys.readouterr().out.split())
    assert "--skip-calibration" in said and "--independent" in said

    sweep(pair, data, run, independent=True, **options)
    (doubt,) = (doubt for doubt in compare(run).doubts if "calibration" in doubt.text)
    assert doubt.variant == "int8" and "renamed" in doubt.text

    assert len(sweep(pair, data, run, skip_calibration=True, **options).images) == 23
    assert not any("calibration" in doubt.text for doubt in compare(run).doubts)


def test_a_sweep_of_nothing_else_is_refused(pair, calibration_folder, tmp_path):
    with pytest.raises(UserError, match="--skip-calibration leaves out all 8"):
        sweep(pair, calibration_folder, tmp_path, skip_calibration=True, unlabelled=True, **USUAL)

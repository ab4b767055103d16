import shutil
from dataclasses import replace

from ensdiv.formats.manifest import Manifest


def test_stored_boxes_are_fused_as_fresh_ones_are(detectors, sweep_scenes, tmp_path, counted):
    export, manifest = shutil.copytree(detectors, tmp_path / "export"), Manifest.open(detectors)
    mix = manifest.variants["int8"] | {"own": "fp32"}
    replace(manifest, variants=manifest.variants | {"mix": mix}).save(export)
    sweep_scenes(tmp_path / "run", export, variants="int8")
    counted.clear()

    run = sweep_scenes(tmp_path / "run", export, variants="int8,mix")

    assert counted == {("own", "fp32"): 24}
    fresh = sweep_scenes(tmp_path / "fresh", export, variants="mix")
    for condition in run.info.conditions:
        ours, theirs = (r.records("mix", condition).scores.boxes.ravel() for r in (run, fresh))
        assert sum(map(len, ours)) > 100
        assert [cell.tobytes() for cell in ours] == [cell.tobytes() for cell in theirs]

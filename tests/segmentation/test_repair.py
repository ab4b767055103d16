import json

import numpy as np

from ensdiv.conditions import CLEAN
from ensdiv.export import export
from ensdiv.options.recipe import Recipe
from ensdiv.repair import repair
from tests.segmentation import world


def test_a_segmenter_with_a_spoilt_layer_is_repaired(street, swept, tmp_path):
    world.write_scenes(tmp_path / "other", 4, sizes=((50, 60),))
    names, engines = str(street / "classes.txt"), tmp_path / "engines"
    members = [world.source(street / f"{name}.onnx", class_names=names) for name in "ab"]
    how = {"calib": tmp_path / "other" / "photos", "recipe": Recipe("plain", ("clean",))}
    export(members, engines, precision="int8", engines=False, **how)
    plan = json.loads((engines / "a.int8.plan.json").read_text())
    [(layer, entry)] = plan["layers"].items()
    entry["scale"] *= 1000
    (engines / "a.int8.plan.json").write_text(json.dumps(plan))
    export(members, engines, precision="int8", engines=False, **how)

    repaired = repair(swept(tmp_path / "run", engines).folder)

    comparison = repaired.comparison
    assert [loss.member for loss in repaired.losses] == ["a"] and repaired.verdict != "fail"
    assert comparison.harms[0].layers[0].name == layer
    before, after = (comparison.row(v, "a", "clean", "miou") for v in ("int8", repaired.variant))
    assert before.change.estimate < -0.3 and abs(after.change.estimate) < 0.01
    runs = comparison.joined.runs[0], swept(tmp_path / "fresh", engines, variants=repaired.variant)
    ours, theirs = (vars(run.records(repaired.variant, CLEAN).scores).values() for run in runs)
    for x, y in zip(ours, theirs, strict=True):
        assert x.shape == y.shape and all(map(np.array_equal, x.ravel(), y.ravel()))

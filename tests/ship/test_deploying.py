"""The commands and scripts of docs/deploying.md, as far as they go without a GPU."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from ensdiv.build.compile import Profile, compile_graph
from ensdiv.device import cuda
from ensdiv.records import Combiner, Run
from ensdiv.runners import tensorrt
from ensdiv.ship import ship
from ensdiv.sweep import sweep
from tests.ship.oracle import CASCADE, ODD, frames, mean_of, outputs_of

PAGE = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text("utf-8")
LINES = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


def test_the_page(here, judged, typed, capsys):
    pytest.importorskip("tensorrt_rtx")
    shipping, building, compiling, running, corrupting, importing, comparing = (
        shlex.split(line, comments=True)[1:] for line in LINES
    )
    answering, cascading, collecting = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    ship("export", "cascade", ensemble=f"b+{ODD}", variant="mix", run="run", check_images=2)
    Path("engines").mkdir()
    Path("export").rename("engines/mine")
    Path("VAL_DIR").symlink_to(judged / "photos")
    how = {"conditions": "clean,gaussian_noise:5", "variants": "fp32,int8", "limit": 9}
    how |= {"independent": True}
    combiners = {"a+b": Combiner({"a": 3.0})}
    run = sweep("engines/mine", "VAL_DIR", "runs/a", combiners=combiners, **how)

    typed(shlex.join(shipping) + " --check-images 2 --force")
    assert "ensemble.engine: MACs" in typed(shlex.join(building))
    script = {}
    exec(answering, script)
    assert capsys.readouterr().out.strip() in ("0-red", "1-green", "2-blue", "fall back")

    flags = dict(flag.partition("=")[::2] for flag in (*compiling, *running))
    name, sides = flags["--shapes"].split(":")
    batch, *shape = map(int, sides.split("x"))
    assert script["frames"].shape == (batch, *shape) and flags["--loadInputs"].startswith(name)
    graph, gpu = Path(flags["--onnx"]), cuda.find_gpu()
    assert compile_graph(tensorrt.library(), graph, Profile(batch), gpu, {name: shape})[0].nbytes

    script["frames"] = images = frames()
    exec(cascading, script)
    logits = outputs_of("cascade/first.onnx", images=images)["member_logits"][:, 0]
    other = outputs_of("engines/mine/b.fp32.onnx", images=images)["logits"]
    alone, mean = softmax(logits / 2, 1), mean_of({"b": other, ODD: logits}, CASCADE)
    expected = np.where(alone.max(1, keepdims=True) >= CASCADE.threshold, alone, mean)
    np.testing.assert_allclose(script["probabilities"], expected, atol=0.01)

    typed(shlex.join(corrupting))
    exec(collecting, script)
    typed(shlex.join(importing))
    typed(shlex.join(comparing), status=3)
    entries = json.loads(Path("runs/both/verdict.json").read_text())["ensembles"]
    (entry,) = (e for e in entries if (e["ensemble"], e["variant"]) == ("a+b", "int8@engine"))
    assert entry["checks"] and all("is never right on" in gap for gap in entry["missing"])
    imported = Run.open("runs/engine")
    for condition in run.info.conditions:
        ours, theirs = (
            dict(zip(r.images.ids, r.records("int8", condition).scores.p_top[row], strict=True))
            for r, row in ((run, run.info.subjects.index("a+b")), (imported, -1))
        )
        assert theirs == pytest.approx(ours, abs=0.01)

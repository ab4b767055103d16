"""The commands and scripts of the pages on shipping, as far as they go without a GPU."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from ensdiv.build.compile import Profile, compile_graph
from ensdiv.data.decode import read_photo
from ensdiv.device import cuda
from ensdiv.records import Combiner, Run
from ensdiv.runners import tensorrt
from ensdiv.ship import ship
from ensdiv.sweep import sweep
from tests.ship.oracle import CASCADE, ODD, frames, mean_of, outputs_of

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "deploying.md").read_text("utf-8")


def lines_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    return "".join(blocks).splitlines()


def test_the_page(here, judged, typed, capsys):
    pytest.importorskip("tensorrt_rtx")
    shipping, building, compiling, running = (
        shlex.split(line, comments=True)[1:] for line in lines_of("deploying.md")
    )
    answering, cascading = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    ship("export", "cascade", ensemble=f"b+{ODD}", variant="mix", run="run", check_images=2)
    Path("engines").mkdir()
    Path("export").rename("engines/mine")
    Path("VAL_DIR").symlink_to(judged / "photos")
    how = {"conditions": "clean,gaussian_noise:5", "variants": "fp32,int8", "limit": 9}
    how |= {"independent": True}
    combiners = {"a+b": Combiner({"a": 3.0})}
    sweep("engines/mine", "VAL_DIR", "runs/a", combiners=combiners, **how)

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


def test_the_page_on_judging_a_shipment(here, judged, typed):
    Path("runs").mkdir()
    Path("run").rename("runs/a")
    Path("VAL_DIR").symlink_to(judged / "photos")
    how = {"ensemble": "a+b", "variant": "int8", "data": "VAL_DIR", "check_images": 2}
    ship("export", "ship", run="runs/a", **how)
    *own, corrupting, hashing, importing, updating = lines_of("evidence.md")
    for line in (*own, corrupting):
        typed(line.removeprefix("ensdiv "))

    images = Run.open("runs/a").images
    for condition, folder, read in [
        ("clean", "VAL_DIR", read_photo),
        ("gaussian_noise-5", "frames/gaussian_noise/5", Image.open),
    ]:
        files = (next(Path(folder).glob(f"{id}.*")) for id in images.ids)
        logits = outputs_of("ship/ensemble.onnx", images=np.stack([read(f) for f in files]))
        for member, rows in zip("ab", logits["member_logits"].swapaxes(0, 1), strict=True):
            Path("logits", member).mkdir(parents=True, exist_ok=True)
            path = Path("logits", member, condition)
            np.savez(path, logits=rows, labels=images.labels, ids=images.ids)
    subprocess.run(hashing, shell=True, check=True)
    typed(importing.removeprefix("ensdiv "))
    assert "states to be of this graph" in typed(updating.removeprefix("ensdiv "))

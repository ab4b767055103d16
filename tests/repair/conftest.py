"""Two toys that name a photo's colour. One channel of `frail` drowns the others in plain INT8."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.options.limits import Limits
from ensdiv.options.recipe import Recipe
from ensdiv.sweep import sweep

WIDE = Limits(
    clean_loss_percent=20,
    mean_drop_points=20,
    worst_drop_points=20,
    kappa_shift=1,
    diversity_percent=1000,
    joint_error_points=20,
)


def toy(path, outlier, seed):
    random, nodes, weights, x = np.random.default_rng(seed), [], {}, "x"
    for i, inputs in enumerate((3, 16, 16, 16)):
        weight, bias = np.eye(16, inputs) + random.normal(0, 0.02, (16, inputs)), np.zeros(16)
        if i == 1:
            bias[15] = outlier
        if i == 2:
            weight[:, 15] = 0
        weights |= {f"w{i}": weight[..., None, None], f"b{i}": bias}
        nodes.append(helper.make_node("Conv", [x, f"w{i}", f"b{i}"], [f"c{i}"], f"/net/{i}/Conv"))
        nodes.append(helper.make_node("Relu", [f"c{i}"], [x := f"r{i}"]))
    weights |= {"head": 9 * np.eye(16, 3), "shift": np.full(3, -5)}
    nodes.append(helper.make_node("GlobalAveragePool", [x], ["pooled"]))
    nodes.append(helper.make_node("Flatten", ["pooled"], ["flat"]))
    nodes.append(helper.make_node("Gemm", ["flat", "head", "shift"], ["y"]))
    ends = (("x", ["n", 3, 32, 32]), ("y", ["n", 3]))
    given, result = ([helper.make_tensor_value_info(name, 1, shape)] for name, shape in ends)
    tensors = [numpy_helper.from_array(w.astype("f4"), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "toy", given, result, tensors)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return Source(str(path), mean=(0.0,), std=(1.0,))


def write_photos(folder, each, seed):
    random = np.random.default_rng(seed)
    for channel, name in enumerate(("0-red", "1-green", "2-blue")):
        (folder / name).mkdir(parents=True)
        for i in range(each):
            pixels = random.integers(0, 120, (32, 32, 3), np.uint8)
            pixels[..., channel] += random.integers(40, 130, dtype=np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{seed}-{channel}-{i}.png")


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A folder with the toys, photos, an export and a run in which int8-plain fails. Read only."""
    folder = tmp_path_factory.mktemp("colours")
    write_photos(folder / "photos", 20, seed=0)
    write_photos(folder / "calib", 3, seed=1)
    members = [toy(folder / "frail.onnx", 900, 0), toy(folder / "sound.onnx", 0, 1)]
    recipe = Recipe(conditions=("clean",), steps=0)
    how = {"precision": "fp16,int8-plain", "calib": folder / "calib", "recipe": recipe}
    export(members, folder / "export", engines=False, **how)
    how_swept = {"conditions": "clean,brightness:1", "independent": True, "limits": WIDE}
    sweep(folder / "export", folder / "photos", folder / "run", device="cpu", **how_swept)
    return folder, members, how


@pytest.fixture
def failed(colours, tmp_path):
    """The same in the working folder of `typed`, where it may be changed."""
    shutil.copytree(colours[0], tmp_path, dirs_exist_ok=True)
    return tmp_path

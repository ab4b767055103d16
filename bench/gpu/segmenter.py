"""Two segmenters with random weights on frames of Cityscapes' size, beside their resident rate."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

from bench.gpu.from_files import ratio_to_resident
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images

CLASSES, DISTINCT = 19, 8
SIZES, IMAGES = {"cuda": (1024, 2048), "cpu": (32, 64)}, {"cuda": 512, "cpu": 8}
WIDTHS = {"cuda": (32, 64, 128, 128, 128, 128), "cpu": (8, 8, 8)}
"""Of the 3x3 convolutions, of which three halve the size. The larger has 20 GMACs, as BiSeNetV2."""


def write_member(path: Path, size: tuple[int, int], widths: tuple[int, ...], seed: int) -> Source:
    """It ends as exported segmenters do, in a resize to the frame and an ArgMax.

    Members of two seeds differ a little, so that they agree on most pixels, as real ones do.
    """
    shared, own = np.random.default_rng(0), np.random.default_rng(seed)
    lines, weights = [], {"scales": np.array([1, 1, 8, 8])}
    for i, shape in enumerate(zip((*widths, CLASSES), (3, *widths), strict=True)):
        filters = shared.normal(size=(*shape, 3, 3)) + 0.05 * own.normal(size=(*shape, 3, 3))
        weights[f"w{i}"], stride = filters * (2 / 9 / shape[1]) ** 0.5, 2 if i < 3 else 1
        lines.append(
            f"z{i} = Conv<pads = [1, 1, 1, 1], strides = [{stride}, {stride}]>(x{i}, w{i})"
        )
        lines.append(f"x{i + 1} = Relu(z{i})")
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        segmenter (float[n, 3, {size[0]}, {size[1]}] x0) => (int64[n, 1, {size[0]}, {size[1]}] y) {{
            {" ".join(lines[:-1])}
            logits = Resize<mode = "linear">(z{len(widths)}, , scales)
            y = ArgMax<axis = 1>(logits)
        }}""")
    tensors = (numpy_helper.from_array(w.astype("f4"), name) for name, w in weights.items())
    model.graph.initializer.extend(tensors)
    onnx.save(model, path)
    return Source(str(path), mean=(0.5,), std=(0.5,), segmenter=True)


def write_street(folder: Path, size: tuple[int, int], count: int) -> None:
    """JPEGs, and masks of about 100 regions each. All but the first few are links."""
    random = np.random.default_rng(0)
    for kind in ("photos", "masks"):
        (folder / kind).mkdir(parents=True)
    for i, cloud in enumerate(synthetic_images(DISTINCT, size=size)):
        Image.fromarray(cloud).save(folder / "photos" / f"{i}.jpg", quality=90)
        heights = Image.fromarray(random.uniform(0, CLASSES, (4, 7)).astype("f4"))
        mask = np.asarray(heights.resize(size[::-1], Image.Resampling.BICUBIC)) % CLASSES
        Image.fromarray(mask.astype("u1")).save(folder / "masks" / f"{i}.png")
    for i in range(DISTINCT, count):
        for name in ("photos/{}.jpg", "masks/{}.png"):
            os.link(folder / name.format(i % DISTINCT), folder / name.format(i))


def prepare_segmenters(scratch: Path, device: str) -> dict[str, Any]:
    folder, size = scratch / "segmenters", SIZES[device]
    write_street(folder, size, IMAGES[device])
    members = [write_member(folder / f"{i}.onnx", size, WIDTHS[device], i) for i in (1, 2)]
    precision = "fp16" if device == "cuda" else "fp32"
    export(members, folder / "export", precision=precision, engines=False)
    return {}


def segmenters_ratio(scratch: Path, device: str, backend: str) -> dict[str, Any]:
    return ratio_to_resident(scratch / "segmenters", "masks", device, backend)

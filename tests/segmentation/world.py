"""Made-up scenes of coloured shapes, toy segmenters that go by colour, and a user's plain loop."""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from PIL import Image
from scipy import ndimage

from ensdiv.formats.manifest import Source

NAMES = ("road", "car", "person", "sign")
COLOURS = np.array([(90, 90, 90), (210, 50, 50), (50, 200, 60), (60, 70, 220)])


def scene(random, size):
    """A photo and its mask: rectangles on a road, a speck, and a patch that is ignored."""
    mask = np.zeros(size, "u1")
    for label in (*random.permutation([1, 2, 3]), 1):
        (top, left), (high, wide) = (
            random.integers(0, np.subtract(size, 12)),
            random.integers(9, 24, 2),
        )
        mask[top : top + high, left : left + wide] = label
    photo = COLOURS[mask] + random.normal(0, 25, (*size, 3))
    mask[-2:, :3], mask[:5, -7:] = 2, 255
    mask[:9, :9] = 1 if random.random() < 0.3 else mask[:9, :9]  # a car that no member can see
    return photo.clip(0, 255).astype("u1"), mask


def write_scenes(folder, count, sizes=((48, 64), (57, 43), (40, 70))):
    """Returns each one's photo and mask by id."""
    random, scenes = np.random.default_rng(0), {}
    for i in range(count):
        scenes[f"s{i:02}"] = scene(random, sizes[i % len(sizes)])
        for kind, pixels in zip(("photos", "masks"), scenes[f"s{i:02}"], strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"s{i:02}.png")
    return scenes


def segmenter(path, size, stride, ending="y = Identity(z)", gives="float", last=False, classes=4):
    """A CNN whose `z` is how near each cell is to each colour. It takes pixels from -1 to 1."""
    random, centres = np.random.default_rng(stride), COLOURS[-classes:] / 127.5 - 1
    inner = random.normal(0, 0.01, (32, 3, stride, stride))
    inner[:3] = np.eye(3)[..., None, None] / stride**2
    middle = np.eye(32)[..., None, None] * np.pad([[1]], 1) + random.normal(
        0, 0.002, (32, 32, 3, 3)
    )
    outer = np.pad(8 * centres, ((0, 0), (0, 29))) + random.normal(0, 0.3, (classes, 32))
    weights = {
        **{"w1": inner, "w2": middle, "w3": outer[..., None, None]},
        **{"b3": -4 * np.square(centres).sum(1), "scales": np.array([1, 1, stride, stride])},
    }
    shape = f"{size[0]}, {size[1]}, 3" if last else f"3, {size[0]}, {size[1]}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        net (float[1, {shape}] x) => ({gives}[] y) {{
            first = {"Transpose<perm = [0, 3, 1, 2]>" if last else "Identity"}(x)
            cells = Conv<strides = [{stride}, {stride}]>(first, w1)
            mixed = Conv<pads = [1, 1, 1, 1]>(cells, w2)
            z = Conv(mixed, w3, b3)
            {ending}
        }}""")
    model.graph.initializer.extend(
        numpy_helper.from_array(array.astype("f4"), name) for name, array in weights.items()
    )
    onnx.save(model, path)
    return path


def enlarged(coordinates="half_pixel", mode="linear", name="big"):
    how = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    return f"{name} = Resize<{how}>(z, , scales)\n"


def source(path, **more):
    return Source(str(path), **{"mean": (0.5,), "std": (0.5,), "segmenter": True, **more})


def resized(logits, size):
    """From [class, height, width]."""
    return torch.nn.functional.interpolate(torch.as_tensor(logits)[None], size, mode="bilinear")[0]


def answers(logits, size, weights=None):
    """Each member's classes, and then those of the mean of their softmax."""
    each = [resized(own, size).double() for own in logits]
    mean = sum(w * own.softmax(0) for w, own in zip(weights or [1] * len(each), each, strict=True))
    return [own.argmax(0).numpy() for own in (*each, mean)]


def interior(mask):
    return (ndimage.maximum_filter(mask, 7) == ndimage.minimum_filter(mask, 7)) & (mask != 255)


def regions(mask):
    """Each region as bool[height, width], in the order of their first pixels."""
    parts = [ndimage.label(mask == label) for label in np.unique(mask[mask != 255])]
    found = [image == i for image, count in parts for i in range(1, count + 1)]
    return sorted((region for region in found if region.sum() >= 16), key=np.argmax)

"""However a graph ends, its member gives the classes of a user's own loop."""

import numpy as np
import onnxruntime
import pytest
import torch

from ensdiv.errors import UserError
from ensdiv.formats.grid import Grid
from ensdiv.native import cpu
from ensdiv.tasks.segmentation.members import Members, pixel_distance
from ensdiv.tasks.segmentation.scores.pixels import one_frame
from tests.segmentation import world
from tests.segmentation.world import enlarged

SIZE, SAME = (32, 48), "y = Identity(big)"
TURNED = "y = Transpose<perm = [0, 2, 3, 1]>(big)"
DECIDED = "p = Softmax<axis = 1>(big)\n c = ArgMax<axis = 1, keepdims = 0>(p)\n y = Cast<to = 6>(c)"


def loaded(path, *ending, classes=4, **more):
    world.segmenter(path, SIZE, 4, *ending, classes=classes)
    return Members().load(world.source(path, **more))


@pytest.mark.parametrize(
    ("resize", "ending", "gives", "grid"),
    [
        (enlarged(), SAME, "float", Grid(4, (8, 12), SIZE, "half_pixel", 114)),
        (enlarged("asymmetric"), TURNED, "float", Grid(4, (8, 12), SIZE, "asymmetric", 114)),
        (enlarged("align_corners"), DECIDED, "int32", Grid(4, (8, 12), SIZE, "align_corners", 114)),
        (enlarged(mode="nearest"), TURNED, "float", Grid(4, SIZE, pad=114)),
        (enlarged(mode="cubic"), DECIDED, "int32", Grid(4, SIZE, pad=114)),
    ],
)
def test_only_a_bilinear_enlargement_is_left_to_the_kernels(tmp_path, resize, ending, gives, grid):
    member = loaded(tmp_path / "m.onnx", resize + ending, gives)
    assert member.card.grid == grid
    photo = world.scene(np.random.default_rng(0), SIZE)[0][None]
    own = onnxruntime.InferenceSession(world.segmenter(tmp_path / "o.onnx", SIZE, 4, resize + SAME))
    (logits,) = own.run(None, {"x": (photo.transpose(0, 3, 1, 2) / 127.5 - 1).astype("f4")})
    program, target = one_frame([grid], (1,), (45, 29))
    classes = cpu.run(program, [target, member(torch.from_numpy(photo)).numpy()])
    assert np.array_equal(classes.reshape(45, 29), world.resized(logits[0], (45, 29)).argmax(0))


def test_a_quantized_graph_is_cut_alike_or_refused(tmp_path):
    rounding = """step = Constant<value = float {0.05}>()
        zero = Constant<value = int8 {0}>()
        q = QuantizeLinear(big, step, zero)
        y = DequantizeLinear(q, step, zero)"""
    source = world.source(world.segmenter(tmp_path / "m.onnx", SIZE, 4, enlarged() + SAME))
    for name, resize in ("same", enlarged()), ("other", enlarged("asymmetric")):
        world.segmenter(tmp_path / f"{name}.onnx", SIZE, 4, resize + rounding)
    assert Members().load_graph(str(tmp_path / "same.onnx"), source).grid.size == (8, 12)
    with pytest.raises(UserError, match="does not end as"):
        Members().load_graph(str(tmp_path / "other.onnx"), source)


def test_one_score_is_that_of_the_second_class(tmp_path):
    member = loaded(tmp_path / "m.onnx", "y = Sigmoid(z)", classes=1)
    photo = np.broadcast_to(world.COLOURS[-1].astype("u1"), (1, *SIZE, 3)).copy()
    first, second = member(torch.from_numpy(photo)).reshape(2, -1)
    assert member.classes == 2 and not first.any() and (second > 1).all()


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("y = Sigmoid(z)", "multi-label"),
        ("p = Softmax<axis = 1>(z)\n y = Relu(p)", "gives probabilities"),
        ("y = ReduceMax<axes = [2, 3], keepdims = 0>(z)", "leave out --segmenter"),
    ],
)
def test_what_gives_no_logits_for_each_pixel_is_refused(tmp_path, ending, message):
    with pytest.raises(UserError, match=message):
        loaded(tmp_path / "m.onnx", ending)


def test_the_names_must_be_as_many_as_the_classes(tmp_path):
    (tmp_path / "names.txt").write_text("road\ncar\nperson")
    with pytest.raises(UserError, match=r"names 3 different classes, and .* has 4"):
        loaded(tmp_path / "m.onnx", class_names=str(tmp_path / "names.txt"))


def test_the_distance_weighs_a_small_class_above_its_area():
    logits = torch.full((1, 2, 100), -4.0)
    logits[0, 0, 4:] = logits[0, 1, :4] = 4

    def distance(pixels):
        moved = logits.clone()
        moved[..., pixels] *= -1
        return pixel_distance(Grid(2, (10, 10)), [logits.flatten(1)], [moved.flatten(1)]).item()

    assert distance(slice(0)) == 0 and distance(slice(4)) > 3 * distance(slice(4, 8)) > 0

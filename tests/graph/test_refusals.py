"""The lint must refuse a node exactly where the real TensorRT does."""

import onnx
import onnx_ir as ir
import pytest

from ensdiv.build.compile import Profile, compile_graph
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.graph.lint import problems
from ensdiv.graph.tensorrt_support import MISSING
from ensdiv.runners.tensorrt import logger

trt = pytest.importorskip("tensorrt_rtx")

GRAPH = """<ir_version: 9, opset_import: ["": 20]> g (float[batch, 3, 64, 64] x) => (float[] out)
<float[4] half = {1, 1, 0.5, 0.5}, int64[4] sizes = {1, 3, 4, 4}, float[3] c = {1, 1, 1},
 float[8] roi = {0, 0, 0, 0, 1, 1, 1, 1}, int64[1] most = {3840}, int64[1] more = {3841},
 int64[1, 4] place = {0, 0, 0, 0}, float[1] one = {1}, int64[1, 1, 1, 1] i = {0},
 float[1, 1, 1, 1] update = {1}, float ratio = {0.5}, bool yes = {1}, bool no = {0}>
{ NODES out = Cast <to = 1> (y) }"""

TF = 'coordinate_transformation_mode = "tf_half_pixel_for_nn"'
REFUSED = [
    'y = Resize <mode = "linear", antialias = 1> (x, , half)',
    'y = Resize <coordinate_transformation_mode = "half_pixel_symmetric"> (x, , half)',
    'y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, roi, half)',
    f'y = Resize <{TF}, nearest_mode = "floor"> (x, , half)',
    'y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , , sizes)',
    "y = MaxPool <kernel_shape = [2, 2], dilations = [1, 2]> (x)",
    "y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)",
    "y = LpPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)",
    "y = LpPool <kernel_shape = [2, 2], p = 3> (x)",
    "y = LpNormalization <p = 3> (x)",
    "y, where = MaxPool <kernel_shape = [2, 2]> (x)",
    "y, mean, spread = LayerNormalization (x, one)",
    "y, mean, spread = BatchNormalization <training_mode = 1> (x, c, c, c, c)",
    'y = ScatterND <reduction = "add"> (x, place, one)',
    'y = ScatterElements <reduction = "max"> (x, i, update)',
    'y = Einsum <equation = "abCd->abdC"> (x)',
    "y = Dropout (x, ratio, yes)",
    "row = Flatten (x) y, where = TopK (row, more)",
    *(f"y = Cast <to = {to}> (x)" for to in (4, 5, 12, 13)),
    "y = Det (x)",
]
BUILT = [
    'y = Resize <mode = "cubic", antialias = 0, exclude_outside = 1> (x, , half)',
    f"y = Resize <{TF}> (x, , half)",
    "y = MaxPool <kernel_shape = [2, 2], dilations = [1, 1], ceil_mode = 1> (x)",
    'y = ScatterND <reduction = "none"> (x, place, one)',
    'y = Einsum <equation = "...cd->...dc"> (x)',
    "y = Dropout (x, ratio, no)",
    "row = Flatten (x) y, where = TopK (row, most)",
]


@pytest.mark.parametrize("nodes", REFUSED + BUILT)
def test_the_lint_and_tensorrt_agree(nodes, tmp_path):
    model, path = onnx.parser.parse_model(GRAPH.replace("NODES", nodes)), tmp_path / "graph.onnx"
    onnx.save(model, path)
    found = problems(ir.load(path).graph)
    assert ["TensorRT rejects" in line for line in found] == ([True] if nodes in REFUSED else [])
    try:
        compile_graph(trt, path, Profile(1), cuda.find_gpu(), {"x": (3, 64, 64)})
    except UserError:
        assert found
    else:
        assert not found


def test_the_parser_has_none_of_the_missing_operators():
    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    assert parser.supports_operator("Conv") and not any(map(parser.supports_operator, MISSING))

"""Real engines, compiled by TensorRT, or by TensorRT-RTX where there is no GPU."""

import shutil
from dataclasses import replace

import onnx_ir as ir
import pytest

from bench.synthetic import random_member, write_photos
from ensdiv.build import build
from ensdiv.build.compile import Profile, compile_graph
from ensdiv.build.layers import from_log
from ensdiv.device import cuda
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest, artefact_digest
from ensdiv.options.recipe import Recipe
from ensdiv.runners import tensorrt


@pytest.fixture(scope="module", autouse=True)
def compiler():
    try:
        return tensorrt.library()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def built(families, tmp_path_factory):
    return build(
        shutil.copytree(families, tmp_path_factory.mktemp("built"), dirs_exist_ok=True), max_batch=8
    )


@pytest.mark.parametrize("name", ["resnet", "vit", "convnext", "mixer"])
def test_engines_run_the_macs_in_the_precision_that_was_asked_for(built, name):
    graphs, macs = built.members[name].graphs, built.graph(name, "fp32").macs
    assert graphs["fp32"].engine.mac_shares == {"fp32": 1}
    assert graphs["fp16"].engine.mac_shares == {"fp16": 1}

    first, *inner, head = macs
    attention = [layer for layer in inner if layer.endswith(("attn", "attn_1"))]
    in_fp16 = sum(macs[layer] for layer in (first, head, *attention)) / sum(macs.values())
    assert graphs["int8"].engine.mac_shares == pytest.approx({"int8": 1 - in_fp16, "fp16": in_fp16})
    assert in_fp16 < 0.5


@pytest.mark.gpu
def test_tensorrt_fuses_each_int8_convolution_with_its_sum_and_activation(built, compiler):
    if compiler.__name__ == "tensorrt_rtx":
        pytest.skip("TensorRT-RTX gives INT8 activations kernels of their own")
    graph = built.graph("resnet", "int8")
    # Besides the products: preprocessing, two poolings, and changes of format at both ends.
    assert graph.engine.layers <= len(graph.macs) + 8


def rewrite(folder, change):
    manifest = Manifest.open(folder)
    graph = manifest.graph("resnet", "int8")
    model = ir.load(folder / graph.file)
    change(model.graph)
    ir.save(model, folder / graph.file)
    manifest.with_graph(
        "resnet", "int8", replace(graph, sha256=artefact_digest(folder / graph.file))
    ).save(folder)


def test_an_int8_graph_that_builds_in_fp16_is_an_error(own_pair):
    def weights_only(graph):
        for node in graph:
            if node.op_type == "DequantizeLinear" and "axis" not in node.attributes:
                node.outputs[0].replace_all_uses_with(node.inputs[0].producer().inputs[0])

    rewrite(own_pair, weights_only)
    with pytest.raises(UserError, match=r"built no int8 layer for resnet\.int8"):
        build(own_pair, variants="int8", max_batch=2)
    assert [path.name for path in own_pair.glob("*.engine")] == ["vit.int8.engine"]


def test_a_graph_that_does_not_parse_is_reported_with_its_node(own_pair):
    def unknown_operator(graph):
        next(node for node in graph if node.op_type == "Relu").op_type = "Imaginary"

    rewrite(own_pair, unknown_operator)
    with pytest.raises(UserError, match=r"(?s)rejects .*Imaginary"):
        build(own_pair, variants="int8")


@pytest.mark.parametrize("model", ["vit_base_patch16_224", "vit_base_patch8_224"])
def test_attention_stays_one_fused_kernel(tmp_path, compiler, model):
    if cuda.find_gpu():
        pytest.skip("reads the log of a build without a GPU")
    member = random_member(tmp_path, "vit", model, {"depth": 1})
    calib = write_photos(tmp_path / "photos", 2)
    export([member], tmp_path, calib=calib, recipe=Recipe("plain", ("clean",)), engines=False)
    for precision in ("fp16", "int8"):
        log = compile_graph(compiler, tmp_path / f"vit.{precision}.onnx", Profile(8, 1, 512), None)[
            1
        ]
        (kernel,) = (
            layer
            for layer in from_log(log)
            if "blocks.0.attn_1" in layer.nodes and layer.multiplies
        )
        assert "mha" in kernel.name and "blocks.0.attn" in kernel.nodes

"""Distillation, on a network small enough to learn in a second."""

import json
from dataclasses import replace
from statistics import fmean

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from bench.synthetic import write_photos
from ensdiv.conditions import parse_conditions
from ensdiv.data.photos import find_photos
from ensdiv.device.torch_flags import exact_fp32
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.plan import Learned, Plan
from ensdiv.graph.half import widen
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.macs import count_macs
from ensdiv.options.recipe import Recipe
from ensdiv.quantize import search
from ensdiv.quantize.distance import kl
from ensdiv.quantize.learning import learned
from ensdiv.quantize.rewrite import quantized
from ensdiv.quantize.search import robust_plan
from ensdiv.quantize.sites import quantizable
from ensdiv.quantize.student import Student, _Rounded
from ensdiv.quantize.views import Views
from ensdiv.quantize.weights import with_learned_rounding
from ensdiv.storage import read_json, write_json

BLANK = Plan("", "int8", "", {}, {})
CONDITIONS = ("clean", "contrast:5")
LOOSE = Recipe(conditions=CONDITIONS, max_kl=10, max_worst_kl=10)
WEIGHTS = {
    "stem": (16, 3, 4, 4),
    "inner": (16, 16, 3, 3),
    "outer": (16, 16, 1, 1),
    "dense": (16, 24),
    "head": (24, 10),
    "bias": (24,),
    "gain": (16,),
}


@pytest.fixture(scope="module")
def model():
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        g (uint8[N, 32, 32, 3] images) => (float[N, 10] logits) <int64[2] axes = {1, 2}> {
            x = Cast<to = 1>(images)  t = Transpose<perm = [0, 3, 1, 2]>(x)
            [stem] a = Conv<strides = [4, 4]>(t, stem)  b = Relu(a)
            [inner] c = Conv<pads = [1, 1, 1, 1]>(b, inner)  d = Add(c, b)  e = Relu(d)
            [outer] f = Conv(e, outer)  h = Transpose<perm = [0, 2, 3, 1]>(f)
            n = LayerNormalization(h, gain)
            [dense] i = MatMul(n, dense)  j = Add(i, bias)  k = Gelu(j)
            m = ReduceMean<keepdims = 0>(k, axes)  [head] logits = MatMul(m, head) }""")
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weight = random.normal(0, 0.3, shape) / (500 if name == "stem" else 1) + (name == "gain")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f4"), name))
    for index, node in enumerate(proto.graph.node):
        node.name = node.name or f"node{index}"
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto))


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    photos = find_photos(write_photos(tmp_path_factory.mktemp("learning"), 32))
    return Views(photos, parse_conditions(CONDITIONS), "cpu", Frame((32, 32)))


def plan_of(model, views, recipe=LOOSE, **changes):
    return robust_plan(model, BLANK, views, replace(recipe, **changes), count_macs(model))


@pytest.fixture(scope="module")
def start(model, views):
    return plan_of(model, views, steps=0)


def outputs(model, plan, images):
    graph = quantized(model, plan)
    widen(graph)
    return Interpreter(graph).outputs(images)


@pytest.mark.parametrize("offset", [0, 100])
def test_the_rounding_has_the_gradients_of_pytorchs_learned_step_size(offset):
    random = torch.Generator().manual_seed(0)
    x, gradient = (30 * torch.randn(2, 1000, generator=random)).requires_grad_()
    scale = torch.tensor(-1.5, requires_grad=True)
    step, zero = scale.exp()[None], torch.tensor([128.0 - offset])
    theirs = torch._fake_quantize_learnable_per_tensor_affine(x, step, zero, 0, 255)
    ours = _Rounded.apply(x, scale, offset)

    torch.testing.assert_close(ours, theirs)
    for a, b in zip(
        *(torch.autograd.grad(y, (x, scale), gradient) for y in (ours, theirs)), strict=True
    ):
        torch.testing.assert_close(a, b, rtol=1e-3, atol=0)


def test_the_stored_plan_gives_the_graph_that_was_learned(model, views, start, tmp_path):
    images = torch.cat([*views.crops(4, (32, 32))])
    rounded = with_learned_rounding(model, start, images.split(4), "cpu")
    assert rounded.learned.keys() == start.layers.keys() and start.layers["outer"].offset
    student, random = Student(model, rounded, images), torch.Generator()
    for values, size in ((student.scales, 0.3), (student.biases, 0.1)):
        for value in values.values():
            value.data += size * torch.randn(value.shape, generator=random)
    write_json(tmp_path / "plan.json", student.plan())

    written = outputs(model, read_json(tmp_path / "plan.json", Plan), images)

    moved = kl(outputs(model, start, images), written).mean()
    assert kl(student.outputs(images), written).mean() < moved / 100


def test_an_output_before_a_norm_is_rounded_only_while_its_layer_is_int8(model, start):
    in_fp16 = search._leave_in_fp16(quantizable(model.graph), start, ["outer"])
    assert start.layers["outer"].output_scale and not in_fp16.layers["outer"].output_scale


def test_learning_mends_scales_that_clip_and_repeats_exactly(model, views, start):
    seen, unseen = views.split(8)
    entries = {name: replace(e, scale=e.scale / 2) for name, e in start.layers.items()}
    clipped, recipe = replace(start, layers=entries), replace(LOOSE, steps=40)
    images = torch.cat([batch for _, batch in unseen.sample(8)])

    plan, again = (learned(model, clipped, seen, recipe, 1, kl) for _ in range(2))

    reference = Interpreter(model).outputs(images)
    before, after = (kl(reference, outputs(model, p, images)).mean() for p in (clipped, plan))
    assert after < before / 3 and plan == again


def test_the_budget_is_kept_on_photos_that_nothing_else_saw(model, views, start, monkeypatch):
    held, read, load = {photo.id for photo in views.photos[-8:]}, [], Views._load

    def noting(self, photos, *arguments):
        read.append({photo.id for photo in photos})
        return load(self, photos, *arguments)

    monkeypatch.setattr(Views, "_load", noting)
    budget = fmean(start.kl.values()) / 2

    plan = plan_of(model, views, steps=5, max_kl=budget)

    assert plan.held_back == 8 and sum(len(ids & held) for ids in read) == 8 * len(CONDITIONS)
    for condition in views.conditions:
        sample = replace(views.split(8)[1], conditions=[condition]).sample(8)
        images = torch.cat([batch for _, batch in sample])
        found = kl(Interpreter(model).outputs(images), outputs(model, plan, images)).mean()
        assert plan.kl[str(condition)] == pytest.approx(float(found), rel=0.01)
    assert fmean(plan.kl.values()) <= budget


def test_learning_that_does_harm_is_undone(model, views, start, monkeypatch):
    harmful = {"inner": Learned([1.0] * 16)}
    monkeypatch.setattr(search, "learned", lambda _, plan, **more: replace(plan, learned=harmful))
    plan = plan_of(model, views, steps=5)
    assert plan.layers == start.layers and fmean(plan.kl.values()) <= fmean(start.kl.values())
    assert not any(entry.bias for entry in plan.learned.values())


@pytest.mark.parametrize(
    ("of_scales", "of_biases", "in_int8", "keeps_biases"),
    [
        (2, [2.5], 3, True),
        (2, [1.2], 2, False),
        (1.2, [2, 1.5], 2, True),
        (1.2, [2, 1.1], 1, False),
        (1, [0.9], 1, False),
    ],
)
def test_no_layer_leaves_a_plan_that_has_learned_biases(
    start, model, of_scales, of_biases, in_int8, keeps_biases
):
    """Each layer costs what `costs` says, divided by what the scales and the biases gain."""
    layers, taught = quantizable(model.graph), []
    costs = {"inner": 2.5, "outer": 0.8, "dense": 0.7}

    def meter(plan):
        cost = sum(costs[name] for name, e in plan.layers.items() if e.precision == "int8")
        cost /= start.layers["dense"].scale / plan.layers["dense"].scale
        return {"clean": cost / (plan.learned["inner"].bias[0] if plan.learned else 1)}

    def teach(plan, again=False):
        dense = replace(plan.layers["dense"], scale=start.layers["dense"].scale / of_scales)
        biases = {"inner": Learned([of_biases[len(taught)]])}
        taught.append(replace(plan, layers=plan.layers | {"dense": dense}, learned=biases))
        return taught[-1]

    meter.conditions, meter.unit = (), "KL"
    risks = costs | {layer.side_name: 0 for layer in layers}
    searcher = search._Search(layers, risks, count_macs(model), replace(LOOSE, max_kl=1), meter)
    first = searcher.measured(start)

    plan = search._learned_within_budget(searcher, first, first, teach, lambda _: risks)

    assert plan.kl == meter(plan) and plan.kl["clean"] <= 1 and len(taught) == len(of_biases)
    assert bool(plan.learned) == keeps_biases
    if keeps_biases:
        assert plan.layers == taught[-1].layers
    assert sum(e.precision == "int8" for e in plan.layers.values()) == in_int8


def test_nothing_is_learned_from_few_photos_or_far_within_the_budget(model, views, monkeypatch):
    monkeypatch.setattr(search, "learned", lambda *_, **more: pytest.fail("It learned."))
    assert plan_of(model, views).held_back == 8
    few = plan_of(model, views.split(24)[0])
    assert not plan_of(model, views.split(24)[0], max_kl=fmean(few.kl.values())).held_back


def test_a_focus_gets_half_of_the_images_and_the_mean_budget(model, views, start):
    worst = max(start.kl, key=start.kl.get)
    budget = (start.kl[worst] + fmean(start.kl.values())) / 2
    assert plan_of(model, views, steps=0, max_kl=budget, focus=(worst,)).kl[worst] <= budget

    clean, contrast = views.conditions
    crops = torch.cat([*replace(views, conditions=[clean]).crops(25, (24, 24), [contrast])])
    assert 0.35 < (crops.float().std((1, 2)).amax(1) < 6).float().mean() < 0.65
    assert Recipe(conditions=("clean",), focus=("fog:2",)).conditions == ("clean", "fog:2")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"inner": {"rounding": "AAAA"}}, "rounding of inner is damaged"),
        ({"inner": {"bias": [1.0]}}, "bias does not fit inner"),
        ({"inne": {}}, "Did you mean 'inner'"),
    ],
)
def test_damaged_learned_values_are_named(model, start, tmp_path, entry, cause):
    write_json(path := tmp_path / "plan.json", start)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"learned": entry}))
    with pytest.raises(UserError, match=cause):
        quantized(model, read_json(path, Plan))


@pytest.mark.gpu
def test_a_gpu_learns_as_a_cpu_does(model, views, start):
    recipe, on_gpu = replace(LOOSE, steps=20), replace(views, device="cuda")
    with exact_fp32():
        start = with_learned_rounding(model, start, on_gpu.shown(8, "Rounding"), "cuda")
        cpu, gpu, again = (learned(model, start, v, recipe, 1, kl) for v in (views, on_gpu, on_gpu))
    assert gpu == again and gpu.learned["inner"].rounding
    for name, entry in cpu.layers.items():
        assert gpu.layers[name].scale == pytest.approx(entry.scale, rel=0.2)

"""Checkpoints as training code saves them."""

import json
from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file

from bench.synthetic import randomise
from ensdiv.cli.members import by_member, named
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images
from ensdiv.tasks.classification.members.classifier import load


def trained(seed, model="test_resnet", **options):
    torch.manual_seed(seed)
    return randomise(timm.create_model(model, num_classes=5, **options)).state_dict()


PLAIN, EMA = trained(0), trained(1)


def under(prefix, tensors=PLAIN):
    return {prefix + key: tensor for key, tensor in tensors.items()}


@pytest.fixture
def loaded(tmp_path):
    def loaded(saved, model="test_resnet", **source):
        torch.save(saved, tmp_path / "best.pth")
        return load(Source(model, str(tmp_path / "best.pth"), **source))

    return loaded


FED = {"mean": [0.5] * 3, "std": [0.25] * 3, "input_size": [3, 64, 32]}
ARGS = {"model": "test_resnet", "gp": "max", "model_kwargs": {"act_layer": "gelu"}, **FED}
BUILT = {"global_pool": "max", "act_layer": "gelu"}
LIGHTNING = {"state_dict": under("model.") | {"loss.weight": torch.ones(5)}, "epoch": 3}
TIMMS = {"state_dict": PLAIN, "state_dict_ema": EMA, "args": Namespace(lr=0.1)}
BESIDE = {"state_dict": under("net.") | under("ema.module.", EMA)}
TWO = {"student": PLAIN, "teacher": EMA}
LANES = under("backbone.") | {"lanes.weight": torch.ones(4, 4)}


@pytest.mark.parametrize(
    ("saved", "wanted", "expected", "said"),
    [
        (PLAIN, None, PLAIN, "best.pth"),
        (LIGHTNING, None, PLAIN, "['state_dict'], under the prefix 'model.', leaving out loss.w"),
        ({"model_state_dict": PLAIN, "best": np.float64(0.9)}, None, PLAIN, "['model_state_dict']"),
        ({"a": {"net": under("module._orig_mod.")}}, None, PLAIN, "['a']['net'], under"),
        ({k: v for k, v in PLAIN.items() if "num_batches" not in k}, None, PLAIN, "best.pth"),
        (TIMMS, None, EMA, "EMA weights in best.pth['state_dict_ema']; --weights plain takes"),
        (TIMMS, "plain", PLAIN, "best.pth['state_dict']"),
        (BESIDE, None, PLAIN, "'net.'; --weights ema takes state_dict.ema.module"),
        (BESIDE, "EMA", EMA, "the EMA weights"),
        (TWO, "teacher", EMA, "['teacher']"),
        (LANES, "backbone", PLAIN, "leaving out lanes.weight"),
        ({"last": PLAIN, "best": PLAIN}, None, PLAIN, "['last']"),
    ],
)
def test_the_weights_that_fit_are_found_and_named(loaded, saved, wanted, expected, said):
    member = loaded(saved, weights=wanted)
    assert member.classes == 5 and said in member.card.weights
    assert all(torch.equal(tensor, expected[k]) for k, tensor in member.net.state_dict().items())


def test_safetensors_may_have_a_prefix(tmp_path):
    save_file(under("model."), tmp_path / "a.safetensors")
    member = load(Source("test_resnet", str(tmp_path / "a.safetensors")))
    assert torch.equal(member.net.fc.weight, PLAIN["fc.weight"])


def test_a_mismatch_shows_the_keys_or_the_shapes(loaded):
    renamed = {key.replace("fc.", "fc.1."): tensor for key, tensor in PLAIN.items()}
    segmenter = under("backbone.", renamed) | {"decode_head.conv.weight": torch.ones(1)}
    vit = trained(0, "test_vit", img_size=96)
    for saved, source, message in [
        (under("model.", renamed), {}, r"lacks fc.weight, fc.bias, and has fc.1.weight, fc.1.bias"),
        (PLAIN | {"bn1.bias": torch.ones(2)}, {}, r"bn1.bias is \[2\], not \[32\]"),
        (vit, {"model": "test_vit"}, "--input-size, which is 96 if it is square"),
        (segmenter, {}, "a segmenter's keys"),
        ({"features.0.0.weight": torch.ones(1)}, {}, "torchvision's version"),
        (TWO, {}, "several networks that fit. Give --weights one of: student, teacher"),
        (LIGHTNING, {"weights": "ema"}, "has no ema weights"),
        (LANES, {}, "lanes.weight would not be judged. .* --weights backbone"),
        (PLAIN | {"fc.weight": PLAIN["fc.weight"].char()}, {}, "already quantized"),
        (PLAIN | {"fc.zero_point": torch.ones(1)}, {}, "already quantized"),
        ({"model": PLAIN, "args": ARGS | {"model": "resnet18"}}, {}, "trained as resnet18"),
        ({"epoch": 3}, {}, "holds no tensors"),
        (torch.nn.Linear(2, 2), {}, r"Python object \(torch.nn.modules.linear.Linear\)"),
        (trained(0, in_chans=1), {"mean": (0, 0, 1), "std": (1,)}, "takes one channel"),
        (trained(0, in_chans=4), {}, "takes 4 channels"),
        (PLAIN, {"model": "mobilenet_v3_small"}, "torchvision's, which timm lacks"),
        (PLAIN, {"model": "deeplabv3_resnet50"}, "is a segmenter"),
        (vit, {"model": "test_vit", "input_size": 64, "options": {"img_size": 96}}, "differ"),
    ]:
        with pytest.raises(UserError, match=message) as refusal:
            loaded(saved, **source)
        assert "--num-classes" not in str(refusal.value)


@pytest.mark.parametrize("where", ["the checkpoint", "args.yaml", "config.json"])
def test_the_network_is_built_and_fed_as_its_training_says(loaded, tmp_path, where):
    saved = {"state_dict": PLAIN}
    if where == "args.yaml":
        (tmp_path / where).write_text(yaml.safe_dump(ARGS))
    elif where == "config.json":
        config = {"architecture": "test_resnet", "model_args": BUILT, "pretrained_cfg": FED}
        (tmp_path / where).write_text(json.dumps(config))
    else:
        saved["args"] = Namespace(**ARGS)
    net = timm.create_model("test_resnet", num_classes=5, **BUILT).eval()
    net.load_state_dict(PLAIN)
    images = torch.from_numpy(synthetic_images(2, size=(64, 32)))

    member = loaded(saved)

    torch.testing.assert_close(member(images), net((images.permute(0, 3, 1, 2) / 255 - 0.5) / 0.25))
    assert not member.card.missing_flags
    assert loaded(saved, input_size=48, mean=(0,), std=(1,)).card.input == "48x48 RGB"


def test_what_timms_arguments_leave_unset_is_that_of_the_model_they_name(loaded):
    unset = dict.fromkeys(["mean", "std", "input_size", "gp"]) | {"model": "test_resnet.r160_in1k"}
    card = loaded({"state_dict": PLAIN, "args": Namespace(**unset, img_size=96)}).card
    assert (card.size, card.mean, card.missing_flags) == ((96, 96), (0.5, 0.5, 0.5), [])


def test_an_export_never_guesses_the_input(tmp_path):
    file = str(tmp_path / "model.safetensors")
    save_file(PLAIN, file)
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(ARGS | {"model": "resnet18"}))
    config = {"architecture": "test_resnet", "num_classes": 5, "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for source, flags in [
        (Source("test_resnet", file), "--input-size, --mean, --std"),
        (Source("test_resnet", file, input_size=32), "--mean, --std"),
        (Source("test_resnet", file, mean=(0.5,), std=(0.5,)), "--input-size"),
        (Source(str(tmp_path)), "--input-size, --mean, --std"),
    ]:
        with pytest.raises(UserError, match=rf"Give its {flags}\."):
            export([source], tmp_path / "out")


def test_an_engine_is_told_what_it_is():
    for text in ("mine.engine", "resnet18=mine.TRT"):
        with pytest.raises(UserError, match="is a TensorRT engine"):
            load(Source.parse(text))


def test_names_and_values_find_their_members():
    sources = [Source.parse(text) for text in ("resnet18=a/best.pth", "vit", "resnet18=b/best.pth")]
    for typed in (["x", "y"], ["x,vit,y"], ["b/best.pth=y", "resnet18=a/best.pth=x"]):
        assert [source.member for source in named(sources, typed)] == ["x", "vit", "y"]
    for typed in (["x"], ["best=x"]):
        with pytest.raises(UserError, match="--name"):
            named(sources, typed)
    assert by_member(["b=64", "96"], "--input-size", "", "ab", "ab") == {"a": "96", "b": "64"}

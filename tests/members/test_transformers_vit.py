import json

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from ensdiv.errors import UserError
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images
from ensdiv.tasks.classification.members.classifier import load

WIDTH, HEADS, EPSILON = 32, 4, 1e-2
LAYER = "vit.encoder.layer.0."
MEAN, STD = [0.1, 0.5, 0.7], [0.2, 0.3, 0.4]


@pytest.fixture
def weights():
    torch.manual_seed(0)
    shapes = {
        "vit.embeddings.patch_embeddings.projection": (WIDTH, 3, 32, 32),
        **{
            f"{LAYER}attention.attention.{part}": (WIDTH, WIDTH)
            for part in ("query", "key", "value")
        },
        f"{LAYER}attention.output.dense": (WIDTH, WIDTH),
        f"{LAYER}intermediate.dense": (50, WIDTH),
        f"{LAYER}output.dense": (WIDTH, 50),
        **dict.fromkeys(
            [f"{LAYER}layernorm_before", f"{LAYER}layernorm_after", "vit.layernorm"], (WIDTH,)
        ),
        "classifier": (3, WIDTH),
    }
    weights = {
        "vit.embeddings.cls_token": torch.randn(1, 1, WIDTH),
        "vit.embeddings.position_embeddings": torch.randn(1, 50, WIDTH),
    }
    for name, shape in shapes.items():
        weight = torch.randn(shape)
        weights |= {
            f"{name}.weight": weight / weight[0].numel() ** 0.5,
            f"{name}.bias": torch.randn(shape[0]),
        }
    return weights


def by_the_book(weights, images):
    """The ViT paper's equations, on the checkpoint's own names."""

    def pair(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, [WIDTH], *pair(name), EPSILON)

    x = ((images / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    x = F.conv2d(x, *pair("vit.embeddings.patch_embeddings.projection"), stride=32).flatten(2).mT
    x = torch.cat([weights["vit.embeddings.cls_token"].expand(len(x), -1, -1), x], 1)
    x = x + weights["vit.embeddings.position_embeddings"]
    q, k, v = (
        F.linear(norm(x, f"{LAYER}layernorm_before"), *pair(f"{LAYER}attention.attention.{part}"))
        .unflatten(2, (HEADS, -1))
        .transpose(1, 2)
        for part in ("query", "key", "value")
    )
    mixed = ((q @ k.mT / (WIDTH / HEADS) ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)
    x = x + F.linear(mixed, *pair(f"{LAYER}attention.output.dense"))
    hidden = F.linear(norm(x, f"{LAYER}layernorm_after"), *pair(f"{LAYER}intermediate.dense"))
    x = x + F.linear(F.gelu(hidden), *pair(f"{LAYER}output.dense"))
    return F.linear(norm(x, "vit.layernorm")[:, 0], *pair("classifier"))


def write_configs(folder, **changes):
    config = {"model_type": "vit", "num_hidden_layers": 1, "num_attention_heads": HEADS}
    config |= {"layer_norm_eps": EPSILON, "id2label": {"0": "van", "1": "bus", "2": "car"}}
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": MEAN, "image_std": STD})
    )


@pytest.mark.parametrize(
    ("file", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)]
)
def test_a_saved_folder_computes_the_papers_equations(weights, tmp_path, file, save):
    write_configs(tmp_path)
    save(weights, tmp_path / file)
    images = torch.from_numpy(synthetic_images(3))

    member = load(Source(str(tmp_path)))

    torch.testing.assert_close(member(images), by_the_book(weights, images), atol=1e-4, rtol=1e-4)
    assert member.class_names == ("van", "bus", "car")


def test_other_architectures_and_missing_heads_are_refused(weights, tmp_path):
    write_configs(tmp_path, model_type="swin")
    with pytest.raises(UserError, match="'swin'"):
        load(Source(str(tmp_path)))
    write_configs(tmp_path, problem_type="multi_label_classification")
    with pytest.raises(UserError, match="multi-label"):
        load(Source(str(tmp_path)))
    write_configs(tmp_path)
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "preprocessor_config.json").unlink()
    assert load(Source(str(tmp_path))).card.missing_flags == ["--mean", "--std"]
    save_file(
        {k: v for k, v in weights.items() if "classifier" not in k}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UserError, match="no classification head"):
        load(Source(str(tmp_path)))

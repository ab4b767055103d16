"""Read a ViT that the `transformers` library saved, into timm's class, without that library."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer

from ensdiv.errors import UserError

_RENAMES = {
    "vit.embeddings.cls_token": "cls_token",
    "vit.embeddings.position_embeddings": "pos_embed",
    "vit.embeddings.patch_embeddings.projection.": "patch_embed.proj.",
    "vit.encoder.layer.": "blocks.",
    "vit.layernorm.": "norm.",
    "classifier.": "head.",
    ".layernorm_before.": ".norm1.",
    ".layernorm_after.": ".norm2.",
    ".attention.attention.": ".attn.",
    ".attention.output.dense.": ".attn.proj.",
    ".intermediate.dense.": ".mlp.fc1.",
    ".output.dense.": ".mlp.fc2.",
}
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_BICUBIC = 3  # Pillow's number for it, which `transformers` stores


def load_vit(
    config: dict[str, Any], fetch: Callable[[str], Path]
) -> tuple[VisionTransformer, list[str] | None]:
    """The network, and its class names where they are its own. `fetch` finds a file by name."""
    weights = _to_timm(_read_weights(fetch))
    if "head.weight" not in weights:
        raise UserError("This ViT has no classification head. Choose a fine-tuned model.")
    activation = config.get("hidden_act", "gelu")
    if activation not in _ACTIVATIONS:
        raise UserError(f"This ViT uses {activation}. Supported: {', '.join(_ACTIVATIONS)}.")
    hidden, width = weights["blocks.0.mlp.fc1.weight"].shape
    size = config.get("image_size", 224)
    net = VisionTransformer(
        img_size=size,
        patch_size=weights["patch_embed.proj.weight"].shape[-1],
        num_classes=len(weights["head.weight"]),
        embed_dim=width,
        depth=config.get("num_hidden_layers", 12),
        num_heads=config.get("num_attention_heads", 12),
        mlp_ratio=(hidden + 0.5) / width,  # timm truncates the product
        qkv_bias=config.get("qkv_bias", True),
        act_layer=_ACTIVATIONS[activation],
        # The default here is 1e-12 and timm's is 1e-6: enough to move the logits.
        norm_layer=partial(torch.nn.LayerNorm, eps=config.get("layer_norm_eps", 1e-12)),
        weight_init="skip",
    )
    net.load_state_dict(weights)
    try:
        preprocessing = _preprocessing(json.loads(fetch("preprocessor_config.json").read_bytes()))
    except (EntryNotFoundError, FileNotFoundError):
        preprocessing = {"interpolation": "bilinear"}  # The user states the rest.
    net.pretrained_cfg = {**preprocessing, "input_size": (3, size, size)}  # type: ignore[assignment]

    names = [config.get("id2label", {}).get(str(i), "LABEL_") for i in range(net.num_classes)]
    unnamed = names[0].startswith("LABEL_")
    imagenet = len(names) == 1000 and names[0].startswith("tench")
    return net, None if unnamed or imagenet else names


def _read_weights(fetch: Callable[[str], Path]) -> dict[str, torch.Tensor]:
    try:
        return load_file(fetch("model.safetensors"))
    except (EntryNotFoundError, FileNotFoundError):
        return torch.load(fetch("pytorch_model.bin"), map_location="cpu", weights_only=True)


def _to_timm(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    renamed = {}
    for key, tensor in weights.items():
        for old, new in _RENAMES.items():
            key = key.replace(old, new)
        if not key.startswith("vit.pooler."):  # saved by some releases, unused by the classifier
            renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed


def _preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """The preprocessing in timm's terms: a mean and a deviation of pixels divided by 255."""
    normalise = config.get("do_normalize", True)
    mean = torch.tensor(config.get("image_mean", 0.5) if normalise else 0.0).expand(3)
    std = torch.tensor(config.get("image_std", 0.5) if normalise else 1.0).expand(3)
    gain = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    return {
        "mean": (mean / gain).tolist(),
        "std": (std / gain).tolist(),
        "interpolation": "bicubic" if config.get("resample") == _BICUBIC else "bilinear",
    }

"""Read a DETR that the `transformers` library saved, without that library (Carion et al., 2020)."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from math import pi
from pathlib import Path
from typing import Any

import onnx_ir as ir
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from ensdiv.errors import UserError
from ensdiv.formats.manifest import Source
from ensdiv.members.trace import traced
from ensdiv.options.frame import Size

SIZE = 800
"""The side of the input of a DETR from the hub: the shorter one in its makers' evaluation."""

_USUAL = {"model_type": "detr", "activation_function": "relu", "position_embedding_type": "sine"}
_RENAMES = {
    "conv_encoder.": "",
    "model.backbone.model.": "backbone.",
    ".o_proj.": ".out_proj.",
    ".mlp.": ".",
    "model.decoder.layernorm.": "norm.",
    "model.": "",
    ".layers.": ".",
}


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.heads = heads

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected)
        weights = (q * q.shape[-1] ** -0.5 @ k.transpose(2, 3)).softmax(-1)
        return self.out_proj((weights @ v).transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """A transformer layer. One of the decoder also attends to the encoder's memory."""

    def __init__(self, config: dict[str, Any], part: str) -> None:
        super().__init__()
        width, heads = config["d_model"], config[f"{part}_attention_heads"]
        self.self_attn, self.self_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        if part == "decoder":
            self.encoder_attn = Attention(width, heads)
            self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, config[f"{part}_ffn_dim"])
        self.fc2 = nn.Linear(config[f"{part}_ffn_dim"], width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, places: Tensor, *memory: Tensor) -> Tensor:
        placed = x + places
        x = self.self_attn_layer_norm(x + self.self_attn(placed, placed, x))
        if memory:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + places, *memory))
        return self.final_layer_norm(x + self.fc2(self.fc1(x).relu()))


class Detr(nn.Module):
    """DETR without its padding mask, which is not needed when the photo fills the input."""

    def __init__(self, config: dict[str, Any], classes: int) -> None:
        super().__init__()
        width, self.backbone = config["d_model"], _backbone(config)
        channels = self.backbone.feature_info.channels()[-1]  # type: ignore[operator, union-attr]
        self.input_projection = nn.Conv2d(channels, width, 1)
        self.query_position_embeddings = nn.Embedding(config["num_queries"], width)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(config, part) for _ in range(config[f"{part}_layers"]))
            for part in ("encoder", "decoder")
        )
        self.norm, self.class_labels_classifier = nn.LayerNorm(width), nn.Linear(width, classes)
        self.bbox_predictor = nn.ModuleList(nn.Linear(width, n) for n in (width, width, 4))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.input_projection(self.backbone(pixels)[0])
        memory, places = features.flatten(2).transpose(1, 2), _sine_places(*features.shape[1:])
        for layer in self.encoder:
            memory = layer(memory, places)
        queries = self.query_position_embeddings.weight
        x, keys = torch.zeros_like(queries).expand(pixels.shape[0], -1, -1), memory + places
        for layer in self.decoder:
            x = layer(x, queries, keys, memory)
        first, second, last = self.bbox_predictor
        x = self.norm(x)
        return self.class_labels_classifier(x), last(second(first(x).relu()).relu()).sigmoid()


def _backbone(config: dict[str, Any]) -> nn.Module:
    """Since version 5, `transformers` describes even timm's in a `backbone_config`."""
    described = config.get("backbone_config") or config | (config.get("backbone_kwargs") or {})
    name = _timm_resnet(described) if _has_own_resnet(config) else described["backbone"]
    stride = described.get("output_stride") or (16 if described.get("dilation") else None)
    last = (described.get("out_indices") or [4])[-1]
    return timm.create_model(name, features_only=True, out_indices=[last], output_stride=stride)


def _has_own_resnet(config: dict[str, Any]) -> bool:
    """Whether the backbone is `transformers`' own ResNet, which is timm's under other names."""
    return (config.get("backbone_config") or {}).get("model_type") == "resnet"


def _timm_resnet(config: dict[str, Any]) -> str:
    if config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck"):
        raise ValueError("its ResNet has its strides in unusual places")
    if config.get("hidden_act", "relu") != "relu":
        raise ValueError("its ResNet has another activation than ReLU")
    convolutions = 3 if config["layer_type"] == "bottleneck" else 2
    return f"resnet{convolutions * sum(config['depths']) + 2}"


def _as_timms(key: str) -> str:
    """The name in timm's ResNet of a weight in `transformers`'."""
    key = key.replace("embedder.embedder.", "layer.0.")
    key = re.sub(r"encoder\.stages\.(\d)", lambda found: f"layer{int(found[1]) + 1}", key)
    for old, new, place in ("convolution", "conv", 0), ("normalization", "bn", 1):
        key = key.replace(f"shortcut.{old}", f"downsample.{place}")
        if found := re.search(rf"layer\.(\d)\.{old}", key):
            key = key.replace(found[0], f"{new}{int(found[1]) + 1}")
    return key


def _sine_places(channels: int, height: int, width: int) -> Tensor:
    """[height x width, channels]: the row's sines and cosines in turn, and then the column's."""
    periods = 10_000 ** (torch.arange(0, channels // 2, 2) / (channels // 2))

    def waves(count: int) -> Tensor:
        angles = torch.arange(1, count + 1)[:, None] * (2 * pi / count) / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    rows, columns = waves(height)[:, None], waves(width)[None]
    return torch.cat(torch.broadcast_tensors(rows, columns), -1).flatten(0, 1)


def is_detr(folder: str) -> bool:
    config = Path(folder, "config.json")
    return config.is_file() and json.loads(config.read_bytes()).get("model_type") == "detr"


def find_detr(model: str) -> tuple[Path, Path]:
    """The paths of a DETR's config and weights, in a folder or from the hub."""
    try:
        config, weights = (
            Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))
            for name in ("config.json", "model.safetensors")
        )
        kind = json.loads(config.read_bytes())
    except Exception as error:  # the hub's own kinds
        raise UserError(
            f"Cannot load {model}: {' '.join(str(error).split())[:400]}\nGive an ONNX file, or a "
            "DETR with a config.json and a model.safetensors."
        ) from error
    odd = [f"{key} is {kind[key]!r}" for key in _USUAL if kind.get(key, _USUAL[key]) != _USUAL[key]]
    if odd:
        raise UserError(f"{model} is not a plain DETR: its {odd[0]}. Export it as ONNX.")
    return config, weights


def as_preprocessed(source: Source) -> Source:
    """The `source`, with what the user left out taken from a folder's preprocessor's config."""
    if not Path(source.model).is_dir():
        return replace(source, input_size=source.size or SIZE)
    file = Path(source.model, "preprocessor_config.json")
    try:
        config = json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError as error:
        raise UserError(f"{file} is not JSON ({error}). Repair it, or move it away.") from error
    size: Any = config.get("size")
    if isinstance(size, dict):
        sides = size.get("height"), size.get("width")
        size = sides if all(sides) else size.get("shortest_edge")
    size = source.size or size
    if not size:
        raise UserError(f"Nothing says at what size {source.model} was trained. Give --input-size.")
    mean, std = (tuple(config.get(key) or ()) or None for key in ("image_mean", "image_std"))
    return replace(source, input_size=size, mean=source.mean or mean, std=source.std or std)


def load_detr(config: Path, weights: Path) -> Detr:
    try:
        tensors, settings = {}, json.loads(config.read_bytes())
        for key, tensor in load_file(weights).items():
            for old, new in _RENAMES.items():
                key = key.replace(old, new)
            tensors[_as_timms(key) if _has_own_resnet(settings) else key] = tensor
        net = Detr(settings, len(tensors["class_labels_classifier.bias"]))
        counters = {k: v for k, v in net.state_dict().items() if k.endswith("num_batches_tracked")}
        net.load_state_dict(counters | tensors)
    except Exception as error:  # timm, torch and safetensors each raise their own kinds
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{weights} is not a plain DETR ({cause}). Export it as ONNX.") from error
    return net.eval().requires_grad_(False)


@lru_cache(1)
def detr_graph(config: Path, weights: Path, size: Size, digest: str) -> ir.Model:
    """Trace a DETR, once for an export. `digest` is of its files, and only keys the cache."""
    model = traced(load_detr(config, weights), torch.zeros(2, 3, *size), str(weights))
    model.graph.inputs[0].shape = ir.Shape(["batch", 3, *size])
    names = json.loads(config.read_bytes()).get("id2label", {})
    if names and not names["0"].startswith("LABEL_"):
        model.metadata_props["names"] = repr(names)
    return model

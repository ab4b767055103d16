"""Members and photos that need no download, for benchmarks and tests."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.data import ImageNetInfo

from ensdiv.conditions import parse_conditions
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import find_photos
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images

TINY: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet": ("resnet18", {"layers": (2, 1, 1, 1), "channels": (32, 32, 64, 64)}),
    "vit": ("vit_tiny_patch16_224", {"depth": 2, "embed_dim": 128, "num_heads": 2}),
    "convnext": (
        "convnext_atto",
        {"depths": (1, 1, 1, 1), "dims": (32, 32, 64, 64), "conv_mlp": False},
    ),
    "mixer": ("mixer_s32_224", {"mlp_ratio": 0.25}),
}
"""A small model of each family, with the same kinds of layer as the large ones."""


def randomise(net: torch.nn.Module) -> torch.nn.Module:
    """timm starts some heads and layer scales at or near zero, which would hide any fault."""
    for name, weight in net.named_parameters():
        if weight.ndim == 1 and name.endswith(("weight", "gamma", "gamma_1", "gamma_2", "scale")):
            weight.data.uniform_(0.4, 1.0)
        elif weight.ndim == 1:
            weight.data.normal_(0, 0.05)
        elif not weight.any():
            weight.data.normal_(0, weight.shape[-1] ** -0.5)
    return net.eval()


def random_member(
    folder: Path, name: str, model: str, options: dict[str, Any] | None = None, seed: int = 0
) -> Source:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        net = randomise(timm.create_model(model, **(options or {})))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(net.state_dict(), folder / f"{name}.safetensors")
    return saved_member(folder, name, model, options)


def saved_member(folder: Path, name: str, model: str, options: dict[str, Any] | None) -> Source:
    return as_timm_feeds(Source(model, str(folder / f"{name}.safetensors"), options=options or {}))


def as_timm_feeds(source: Source) -> Source:
    """With the normalisation and the size of the architecture's ImageNet weights."""
    config = timm.models.get_pretrained_cfg(source.model)
    size = source.size or config.input_size[1:]
    return replace(source, mean=config.mean, std=config.std, input_size=size)


def write_photos(folder: Path, count: int, classes: int = 10, seed: int = 0) -> Path:
    """`<wnid>/<file>` JPEGs of 300x256, with arbitrary labels."""
    wnids = ImageNetInfo("imagenet-1k").label_names()[:: 1000 // classes]
    random = np.random.default_rng(seed)
    clouds = [Image.fromarray(x).resize((300, 256)) for x in synthetic_images(min(count, 32), seed)]
    for i in range(count):
        pixels = np.roll(np.asarray(clouds[i % len(clouds)]), random.integers(256, size=2), (0, 1))
        path = folder / wnids[i % classes] / f"photo_{i:05}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, "JPEG", quality=90)
    return folder


def write_imagenet_c(photos: Path, folder: Path, conditions: str | Iterable[str]) -> Path:
    """ImageNet-C's layout and encoding. Each condition is the crop with noise of its own."""
    chosen = parse_conditions(conditions)
    noises = [np.random.default_rng(i).integers(-6, 7, (224, 224, 3)) for i in range(len(chosen))]
    for photo in find_photos(photos):
        pixels = read_photo(photo.path)
        for condition, noise in zip(chosen, noises, strict=True):
            path = folder / condition.corruption / str(condition.severity) / f"{photo.id}.JPEG"
            path.parent.mkdir(parents=True, exist_ok=True)
            noisy = (pixels + noise).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(path, "JPEG", quality=85, optimize=True)
    return folder

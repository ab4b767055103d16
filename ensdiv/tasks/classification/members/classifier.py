"""Load a member as a PyTorch module that takes the shared uint8 batch."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from timm.data import resolve_model_data_config
from torch import nn

from ensdiv.errors import UserError
from ensdiv.formats.card import NO_NORMALISATION, Card
from ensdiv.formats.frame import Frame, shrinks
from ensdiv.formats.manifest import Source
from ensdiv.members.channels import LUMA, channels_of
from ensdiv.members.head import MULTI_LABEL, ONE_SCORE
from ensdiv.members.shrinking import Shrink
from ensdiv.members.sources import JAX, check_source
from ensdiv.members.wrong_kind import ONE_ROW
from ensdiv.options.frame import Size, parse_size, spell
from ensdiv.storage import digest
from ensdiv.tasks.classification.members.checkpoint import (
    Tensors,
    find_weights,
    read_checkpoint,
    require_fit,
)
from ensdiv.tasks.classification.members.onnx_classifier import default_names
from ensdiv.tasks.classification.members.reparameterize import (
    count_layers,
    had_branches,
    merged,
    require_same,
)
from ensdiv.tasks.classification.members.training_config import as_trained
from ensdiv.tasks.classification.members.transformers_vit import load_vit


class Classifier(nn.Module):
    """uint8[N, height, width, 3] -> float32[N, classes], with the network's own preprocessing."""

    mean: torch.Tensor
    scale: torch.Tensor
    luma: torch.Tensor
    backwards: torch.Tensor

    def __init__(
        self,
        net: nn.Module,
        names: Sequence[str] | None = None,
        architecture: object = None,
        card: Card | None = None,
    ) -> None:
        """`architecture` is JSON for what the weights do not show, such as the number of heads."""
        super().__init__()
        self.architecture, self.net = architecture, net
        self.card = card = card or _card(net, Source(""), "")
        self.size = card.size
        bicubic = resolve_model_data_config(net)["interpolation"] == "bicubic"
        self.interpolation = "bicubic" if bicubic else "bilinear"
        self.register_buffer("mean", 255 * torch.tensor(card.mean))
        self.register_buffer("scale", 1 / (255 * torch.tensor(card.std)))
        self.register_buffer("luma", torch.tensor(LUMA), persistent=False)
        self.register_buffer("backwards", torch.tensor([2, 1, 0]), persistent=False)
        self.shrink: Shrink | None = None
        self._one_score = net.num_classes == 1
        self.classes: int = 2 if self._one_score else net.num_classes  # type: ignore[assignment]
        self._unmerged: str | None = None
        self.is_merged = False
        """Whether its checkpoint was in the deployed form."""
        self.class_names = (
            tuple(names) if names and not self._one_score else default_names(self.classes)
        )
        self.eval().requires_grad_(False)

    def fit_to(self, frame: Frame) -> None:
        smaller = shrinks(frame.size, self.size)
        self.shrink = Shrink(frame.size, self.size, frame.resampling) if smaller else None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # TensorRT takes uint8 only into a cast, so the cast comes before the transpose.
        x = images.float()
        if self.card.channels == "grey":
            x = ((x * self.luma).sum(3, keepdim=True) + 0.5).floor()
        elif self.card.channels == "BGR":
            x = x.index_select(3, self.backwards)
        if self.shrink:
            x = self.shrink(x)
        x = ((x - self.mean) * self.scale).permute(0, 3, 1, 2)
        if x.shape[2:] != self.size:
            x = nn.functional.interpolate(x, self.size, mode=self.interpolation)
        logits = self.net(x.to(next(self.net.parameters()).dtype)).float()
        return nn.functional.pad(logits, (1, 0)) if self._one_score else logits

    def merge_branches(self) -> None:
        deployed = None if self.is_merged else merged(self.net)
        if deployed and had_branches(self.net, deployed):
            require_same(self.net, deployed, len(self.mean), self.size)
            before, after = count_layers(self.net), count_layers(deployed)
            change = f"{before} layers merged into {after}" if after < before else "branches merged"
            self.card = replace(self.card, weights=f"{self.card.weights}, with {change} to deploy")
            self._unmerged, self.net = self.digest(), deployed.requires_grad_(False)

    def digest(self) -> str:
        if self._unmerged:  # Another CPU may round the merged weights differently.
            return digest(self._unmerged, "merged")
        order = ["BGR"] if self.card.channels == "BGR" else []
        sha = hashlib.sha256(
            digest(self.architecture, self.size, self.interpolation, *order).encode()
        )
        for name, tensor in sorted(self.state_dict().items()):
            sha.update(name.encode())
            sha.update(tensor.contiguous().reshape(-1).numpy().data)
        return sha.hexdigest()


def load(source: Source, merge: bool = True) -> Classifier:
    check_source(source)
    try:
        member = _load(source)
    except UserError:
        raise
    except Exception as error:  # timm, torch, safetensors and the hub each raise their own kinds
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        fix = (
            "Check that the file is whole, and that it holds weights of this architecture."
            if source.checkpoint
            else "Check the name, and that huggingface.co can be reached."
        )
        raise UserError(
            f"Cannot load {source.checkpoint or source.model}: {cause}\n{fix}"
        ) from error
    if source.num_classes not in (None, member.classes, member.net.num_classes):
        raise UserError(
            f"{source.member} has {member.classes:,} classes, not {source.num_classes:,}. "
            "--num-classes cannot change a trained head: leave it out."
        )
    if member.classes < 2:
        raise UserError(f"{source.member} has no classification head. Choose a fine-tuned model.")
    if source.size:
        try:
            member(torch.zeros(1, *source.size, 3, dtype=torch.uint8))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{source.member} cannot run at {spell(source.size)}: {error}\nGive the size that "
                "it was trained at."
            ) from error
    if merge:
        member.merge_branches()
    return member


def _load(source: Source) -> Classifier:
    # timm would replace a pretrained head of another size with a random one, without a word.
    if "num_classes" in source.options:
        raise UserError(f"Set num_classes beside the model of {source.member}, not in its options.")
    file = source.checkpoint
    if file:
        saved = None if file.lower().endswith(JAX) else read_checkpoint(file)
        source = as_trained(source, Path(file), saved)
        check_source(source)
        net, taken, is_merged = _from_checkpoint(source, file, saved)
        # A position embedding fits one size only, and so states it.
        stated = () if getattr(net, "pos_embed", None) is None else ("input_size",)
        member = Classifier(net, None, _architecture(source), _card(net, source, taken, stated))
        member.is_merged = is_merged
        return member
    local = source.is_local
    if source.is_timms:
        net = _create(source, pretrained=True)
        return Classifier(
            net, None, _architecture(source), _card(net, source, f"timm's {source.model}")
        )

    repository = source.model.removeprefix("hf-hub:").removeprefix("hf_hub:")

    def fetch(name: str) -> Path:
        return Path(repository, name) if local else Path(hf_hub_download(repository, name))

    config = json.loads(fetch("config.json").read_bytes())
    if "architecture" in config:
        net = timm.create_model(
            f"{'local-dir' if local else 'hf-hub'}:{repository}", pretrained=True
        )
        names, arguments = config.get("label_names"), config.get("model_args", {})
        stated = config.get("pretrained_cfg", config)
        card = _card(net, source, source.model, stated, names, arguments.get("img_size"))
        return Classifier(net, names, (config["architecture"], arguments), card)
    if any("Segmentation" in name for name in config.get("architectures") or ()):
        raise UserError(f"{source.model} is a segmenter. {ONE_ROW}")
    if config.get("problem_type") == "multi_label_classification":
        raise UserError(f"The config of {source.model} says that it is multi-label. {MULTI_LABEL}")
    if config.get("model_type") != "vit":
        raise UserError(
            f"{source.model} is a transformers model of type {config.get('model_type')!r}, and "
            "only 'vit' can be read, and 'detr' with --detector detr. Use the timm version of this "
            "model."
        )
    unseen = [config.get(key) for key in ("num_attention_heads", "hidden_act", "layer_norm_eps")]
    net, names = load_vit(config, fetch)
    card = _card(net, source, source.model, net.pretrained_cfg, names)  # type: ignore[arg-type]
    return Classifier(net, names, unseen, card)


def _architecture(source: Source) -> object:
    return source.model.partition(".")[0], source.options


def _create(source: Source, **arguments: Any) -> Any:
    config = timm.models.get_pretrained_cfg(source.model)
    size = source.size
    if size and config and config.fixed_input_size:
        arguments["img_size"] = size[0] if size[0] == size[1] else size
    return timm.create_model(source.model, **arguments | source.options)


def _from_checkpoint(source: Source, file: str, saved: object) -> tuple[nn.Module, str, bool]:
    """Load a checkpoint. Return the network, which weights were taken, and whether it is merged.

    The numbers of classes and channels are read from the weights' shapes.
    """
    if file.lower().endswith(JAX):
        net = _create(source, num_classes=_jax_classes(file))
        timm.models.load_checkpoint(net, file)
        return net, Path(file).name, False
    # An architecture such as DINOv2 has no head unless it is given a number of classes.
    config = timm.models.get_pretrained_cfg(source.model)
    classes = source.num_classes or (2 if config and not config.num_classes else None)
    net = _create(source, num_classes=classes)
    net, tensors, taken, is_merged = _in_either_form(source, file, saved, net)
    own, seen = net.state_dict(), {}
    for argument, role, axis in ("num_classes", "classifier", 0), ("in_chans", "first_conv", 1):
        layers = net.pretrained_cfg.get(role) or ""
        key = f"{layers if isinstance(layers, str) else layers[0]}.weight"
        if is_merged and role == "classifier" and key not in own:  # Merging renamed it.
            key = [name for name in own if name.endswith(".weight")][-1]
        comparable = key in own and tensors[key].ndim == own[key].ndim
        if comparable and tensors[key].shape[axis] != own[key].shape[axis]:
            seen[argument] = tensors[key].shape[axis]
    channels_of(source, seen.get("in_chans", 3))
    if seen:
        net = _create(source, **{"num_classes": classes} | seen)
        net = merged(net) if is_merged else net
    require_fit(file, source.model, tensors, net)
    net.load_state_dict(tensors)
    return net, taken, is_merged


def _in_either_form(
    source: Source, file: str, saved: object, net: nn.Module
) -> tuple[Any, Tensors, str, bool]:
    """Fit the weights to `net`, or else to its merged form.

    Returns that network, its tensors, which weights they are, and whether it is the merged one.
    """
    find = partial(find_weights, file, saved, model=source.model, wanted=source.weights)
    try:
        return net, *find(net), False
    except UserError:
        if deployed := merged(net):
            with suppress(UserError):
                return deployed, *find(deployed), True
        raise


def _jax_classes(file: str) -> int:
    """The size of a JAX file's head. timm would silently keep a random head of another size."""
    with np.load(file) as arrays:
        for key in arrays.files:
            if re.search(r"head/(conv2d/)?bias$", key):
                return len(arrays[key])
    raise UserError(f"{file} has no head. Use a fine-tuned checkpoint.")


def _card(
    net: Any,
    source: Source,
    weights: str,
    stated: Collection[str] = ("mean", "std", "input_size"),
    names: Sequence[str] | None = None,
    built_for: Size | int | None = None,
) -> Card:
    """The card, from the user's flags or else the config, where all but `stated` is a guess."""
    config = resolve_model_data_config(net)
    first = next((m for m in net.modules() if isinstance(m, nn.Conv2d)), None)
    count = source.options.get("in_chans") or (1 if first and first.in_channels == 1 else 3)
    channels, assumed = channels_of(source, count), []
    mean, std = source.mean or config["mean"], source.std or config["std"]
    if channels == "grey" and len({*mean}) + len({*std}) > 2:
        raise UserError(
            f"{source.member} takes one channel, and timm's normalisation is for three. Give your "
            "own, as in --mean 0.5 --std 0.25."
        )
    if not (source.mean or ("mean" in stated and "std" in stated)):
        assumed.append(NO_NORMALISATION)
    if source.checkpoint and channels == "RGB":
        assumed.append("red first (--bgr)")
    if net.num_classes == 1:
        assumed.append(ONE_SCORE)
    given = source.size or built_for
    size = parse_size(given or config["input_size"][1:], f"The size of {source.member}")
    wnids = default_names(net.num_classes)
    imagenet = not source.size and (
        source.is_timms or bool(wnids and tuple(names or wnids) == wnids)
    )
    guessed = not given and "input_size" not in stated
    return Card(
        size, channels, (*mean[:count],), (*std[:count],), weights, (*assumed,), imagenet, guessed
    )

"""Find a network's weights in a checkpoint, however the training code wrapped them."""

import argparse
import math
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from ensdiv.console import first_few
from ensdiv.errors import UserError
from ensdiv.members.wrong_kind import AS_ONNX, AS_QUANTIZED, about_keys

Tensors = dict[str, torch.Tensor]

USUAL = ("state_dict_ema", "model_ema", "state_dict", "model")
"""What timm's own loader takes, in its order of preference."""

DEEPEST = 4
"""How deep nested dictionaries are searched. A pickle can hold one that contains itself."""

_AVERAGED = re.compile(r"(?<![A-Za-z])(ema|swa|averaged)(?![a-z])|EMA|Ema")
_FOR_TRAINING = re.compile("loss|criterion|metric", re.IGNORECASE)
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    *((_NUMPY_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, *(type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8"))),
]
"""What training scripts save beside the weights: their arguments, and a best accuracy."""


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix of one dictionary in the file."""

    path: tuple[str, ...]
    prefix: str
    tensors: Tensors
    """The tensors, keyed without the prefix."""
    others: Tensors
    """The tensors of that dictionary that lack the prefix."""

    @property
    def key(self) -> str:
        return ".".join(filter(None, (*self.path, self.prefix.removesuffix("."))))

    @property
    def is_ema(self) -> bool:
        return bool(_AVERAGED.search(self.key))

    def __str__(self) -> str:
        where = "".join(f"[{key!r}]" for key in self.path)
        return f"{where}, under the prefix {self.prefix!r}" if self.prefix else where


def find_weights(
    file: str, saved: object, net: nn.Module, model: str, wanted: str | None
) -> tuple[Tensors, str]:
    """Return the tensors whose names match `net`'s, and a phrase that says which were taken.

    `saved` is what `file` holds. `wanted` is `ema`, `plain`, or a `Weights.key`.
    """
    needed = _counted(net.state_dict())
    found = [w for part in _dictionaries(saved) for w in _by_prefix(*part, needed)]
    if not found:
        raise UserError(f"{file} holds no tensors by name. Save the model's state_dict() in it.")
    fitting = [weights for weights in found if _counted(weights.tensors) == needed]
    if not fitting:
        nearest = min(found, key=lambda weights: len(needed ^ _counted(weights.tensors)))
        raise _other_keys(file, model, nearest, list(net.state_dict()))
    taken = _choose(file, fitting, wanted)
    said = f"{Path(file).name}{taken}"
    if taken.is_ema:
        said = f"the EMA weights in {said}"
    if unused := [k for k in taken.others if not any(k.startswith(w.prefix) for w in fitting)]:
        layers = [k for k in unused if taken.others[k].ndim and not _FOR_TRAINING.search(k)]
        if layers and wanted != taken.key:
            raise UserError(
                f"{file} holds more than {model}: {_some(layers)} would not be judged. To judge "
                f"that part alone, give --weights {taken.key}. For the whole model: {AS_ONNX}"
            )
        said += f", leaving out {_some(unused)}"
    if other := next((w for w in fitting if w.is_ema != taken.is_ema), None):
        said += (
            f"; --weights {'ema' if other.is_ema else 'plain'} takes {other.key or 'the others'}"
        )
    return taken.tensors, said


def require_fit(file: str, model: str, tensors: Tensors, net: nn.Module) -> None:
    own = net.state_dict()
    floats = (key for key in own if key in tensors and own[key].is_floating_point())
    if narrow := [key for key in floats if tensors[key].element_size() == 1]:
        raise UserError(f"{file} is already quantized, as in {_some(narrow)}. {AS_QUANTIZED}")
    odd = [key for key in own if key in tensors and tensors[key].shape != own[key].shape]
    if not odd:
        return
    shapes = (f"{k} is {list(tensors[k].shape)}, not {list(own[k].shape)}" for k in odd[:3])
    fix = "Give the architecture and the options that it was trained with."
    if own[odd[0]].ndim == 3 and odd == ["pos_embed"] and hasattr(net, "patch_embed"):
        fix = _size_advice(tensors["pos_embed"].shape[1], net)
    elif all(re.search("pos_|position|token|attention_bias", key) for key in odd):
        fix = "It was trained at another size: give that as --input-size."
    raise UserError(
        f"{file} does not fit {model}. {len(odd):,} of its tensors have another shape: "
        f"{'; '.join(shapes)}. {fix}"
    )


def _size_advice(positions: int, net: Any) -> str:
    patches = positions - net.pos_embed.shape[1] + net.patch_embed.num_patches
    side, patch = math.isqrt(max(patches, 0)), net.patch_embed.patch_size[0]
    guess = f", which is {side * patch} if it is square" if side**2 == patches else ""
    return f"It was trained on {patches} patches. Give that size as --input-size{guess}."


def read_checkpoint(file: str) -> object:
    if file.lower().endswith(".safetensors"):
        return load_file(file)
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise UserError(f"{file} is a TorchScript program, not a checkpoint. {AS_ONNX}")
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        if not named:
            raise UserError(
                f"Cannot load {file}: it is not a file of tensors that torch.save wrote. Copy it "
                "again, or save the model's state_dict() alone."
            ) from error
        raise UserError(
            f"Cannot load {file}: it holds a Python object ({named[1]}), and loading that could "
            "run any code. Save the weights alone, with torch.save(model.state_dict(), FILE)."
        ) from error


def _dictionaries(
    saved: object, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Tensors]]:
    if not isinstance(saved, Mapping) or len(path) > DEEPEST:
        return
    named = {key: value for key, value in saved.items() if isinstance(key, str)}
    tensors = {key: value for key, value in named.items() if torch.is_tensor(value)}
    if tensors:
        yield path, tensors
    for key, value in named.items():
        yield from _dictionaries(value, (*path, key))


def _by_prefix(path: tuple[str, ...], tensors: Tensors, needed: set[str]) -> Iterator[Weights]:
    """Yield the tensors as they are, and under each prefix that has half of the needed keys."""
    prefixes = Counter(
        key[: dot.end()]
        for key in tensors
        for dot in re.finditer(r"\.", key)
        if key[dot.end() :] in needed
    )
    for prefix in ("", *(p for p, count in prefixes.items() if 2 * count >= len(needed))):
        inside = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        others = {k: v for k, v in tensors.items() if not k.startswith(prefix)}
        yield Weights(path, prefix, inside, others)


def _counted(keys: Collection[str]) -> set[str]:
    """The keys without batch norms' counters, which inference does not read and files may lack."""
    return {key for key in keys if not key.endswith("num_batches_tracked")}


def _choose(file: str, fitting: Sequence[Weights], wanted: str | None) -> Weights:
    kinds = {"ema": True, "plain": False}
    choices = [
        weights
        for weights in fitting
        if not wanted or weights.key == wanted or weights.is_ema == kinds.get(wanted.lower())
    ]
    keys = ", ".join(weights.key or "plain" for weights in choices or fitting)
    if not choices:
        raise UserError(f"{file} has no {wanted} weights. Give --weights one of: {keys}.")
    under_usual_keys = ([w for w in choices if w.path == (key,)] for key in USUAL)
    usual = next(filter(None, under_usual_keys), choices)
    first, *others = [weights for weights in usual if not weights.is_ema] or usual
    names = _counted(first.tensors)
    if all(torch.equal(first.tensors[k], other.tensors[k]) for other in others for k in names):
        return first
    raise UserError(f"{file} holds several networks that fit. Give --weights one of: {keys}.")


def _other_keys(file: str, model: str, nearest: Weights, own: Sequence[str]) -> UserError:
    needed, held = _counted(own), _counted(nearest.tensors)
    lacking = [key for key in own if key in needed and key not in held]
    extra = [key for key in nearest.tensors if key in held and key not in needed]
    faults = []
    if lacking:
        faults.append(f"lacks {_some(lacking)}")
    if extra:
        faults.append(f"has {_some(extra)}, which {model} lacks")
    fix = about_keys([*extra, *nearest.others])
    return UserError(
        f"{file} does not fit {model}. {Path(file).name}{nearest} {', and '.join(faults)}. {fix}"
    )


def _some(keys: Sequence[str]) -> str:
    return first_few(keys, 3)

"""Read a network's options and preprocessing from its checkpoint, or from a config beside it."""

import json
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import yaml

from ensdiv.errors import UserError
from ensdiv.formats.manifest import Source

Config = tuple[dict[str, Any], dict[str, Any]]
"""Arguments of `timm.create_model`, and `mean`, `std` and `input_size` as timm spells them."""

_FROM_THE_WEIGHTS = (
    *("num_classes", "in_chans", "checkpoint_path", "cache_dir"),
    *("pretrained", "pretrained_cfg", "pretrained_cfg_overlay"),
)
"""Arguments that the checkpoint settles, or that would load other weights."""


def as_trained(source: Source, file: Path, saved: object) -> Source:
    """`source`, with what the user left out filled in. `saved` is what `file` holds."""
    options, data = _in_checkpoint(source, saved) or _beside(source, file) or ({}, {})
    options = {k: v for k, v in options.items() if v is not None and k not in _FROM_THE_WEIGHTS}
    size = options.get("img_size") or (data.get("input_size") or ())[1:] or None
    return replace(
        source,
        options=options | source.options,
        input_size=source.size or size,
        mean=source.mean or tuple(data.get("mean") or ()) or None,
        std=source.std or tuple(data.get("std") or ()) or None,
    )


def _in_checkpoint(source: Source, saved: object) -> Config | None:
    args = saved.get("args") if isinstance(saved, Mapping) else None
    args = vars(args) if isinstance(args, Namespace) else args
    if not isinstance(args, Mapping) or not _are_timms(args):
        return None
    trained = args["model"]
    if timm.is_model(trained) and not _same_architecture(trained, source.model):
        raise UserError(
            f"{source.checkpoint} was trained as {trained}, not as {source.model}. Give "
            f"{trained}={source.checkpoint}."
        )
    return _from_args(args)


def _beside(source: Source, file: Path) -> Config | None:
    """timm's training script writes args.yaml, and its `save_for_hf` writes config.json."""
    args = _read(file.with_name("args.yaml"))
    if _are_timms(args) and _same_architecture(args["model"], source.model):
        return _from_args(args)
    config = _read(file.with_name("config.json"))
    if _same_architecture(str(config.get("architecture")), source.model):
        return config.get("model_args", {}), config.get("pretrained_cfg", config)
    return None


def _are_timms(args: Mapping[str, Any]) -> bool:
    """Whether timm's script saved these arguments. Another script's unset ones are ambiguous."""
    return args.keys() >= {"mean", "std", "gp"} and isinstance(args.get("model"), str)


def _from_args(args: Mapping[str, Any]) -> Config:
    """The config in timm's training arguments. Unset ones default to the named model's own."""
    options = {"global_pool": args["gp"], "bn_eps": args.get("bn_eps")}
    options |= args.get("model_kwargs") or {}
    usual = timm.models.get_pretrained_cfg(args["model"]) if timm.is_model(args["model"]) else None
    data = (usual.to_dict() if usual else {}) | (options.get("pretrained_cfg_overlay") or {})
    if side := args.get("img_size"):
        data["input_size"] = 3, side, side
    return options, data | {k: args[k] for k in ("mean", "std", "input_size") if args.get(k)}


def _same_architecture(a: str, b: str) -> bool:
    return a.partition(".")[0] == b.partition(".")[0]


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        return {}
    try:
        found = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(
            f"{path} may say how the checkpoint beside it was trained, and cannot be read: "
            f"{' '.join(str(error).split())}. Repair it, or move it away."
        ) from error
    return found if isinstance(found, Mapping) else {}

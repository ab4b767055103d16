"""Take the smallest classifier of each timm family through FP32, FP16, INT8 and a TensorRT build.

    python -m bench.export.families [FAMILY ...]

Weights are random. A family that is already recorded is skipped, unless it is named.
"""

import gc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import timm
import torch
import typer
from safetensors.torch import save_file

from bench.record import RESULTS, record, recorded
from bench.synthetic import as_timm_feeds, randomise, write_photos
from ensdiv.build import build
from ensdiv.console import quiet
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.graph.probe import synthetic_images
from ensdiv.options.recipe import Recipe

FILE = RESULTS / "families.json"

SHORTENED = {"deepseek_vit_412m": {"depth": 2}, "gemma4_vit_167m": {"depth": 2}}
"""Whole, these take a CPU too long. Their blocks are all alike."""

DAMPED, EXACT = 0.9, 1.0
"""The share of a batch norm's statistics that is from the images. Where the first lets the input
fade away, so that the export is refused for it, the second is tried."""


def smallest(family: str) -> str:
    """By parameters, leaving out the toys that timm has for its own tests."""

    def parameters(name: str) -> float:
        try:
            with torch.device("meta"):
                return sum(p.numel() for p in timm.create_model(name).parameters())
        except (RuntimeError, NotImplementedError):
            return float("inf")

    return min(timm.list_models(module=family, exclude_filters="test_*"), key=parameters)


def plausible(name: str, momentum: float) -> torch.nn.Module:
    """Batch norms get their statistics from images, or a deep network would lose its input.

    Their biases leave most ReLUs open. Otherwise each layer would multiply any rounding error, as
    those of a trained network do not.
    """
    torch.manual_seed(0)
    net = randomise(timm.create_model(name, num_classes=1000, **SHORTENED.get(name, {})))
    size = timm.data.resolve_model_data_config(net)["input_size"][1:]
    norms = [m for m in net.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    if norms:
        for norm in norms:
            norm.train().momentum = momentum
            if norm.affine:
                norm.bias.data += 1.25 * norm.weight.data
        with torch.no_grad():
            net(torch.from_numpy(synthetic_images(4, size=size)).permute(0, 3, 1, 2) / 64 - 2)
    return net.eval()


def attempt(family: str, folder: Path, momentum: float = DAMPED) -> dict[str, Any]:
    gc.collect()
    name, file = smallest(family), folder / "member.safetensors"
    weights = plausible(name, momentum).state_dict()
    save_file({key: tensor.contiguous().clone() for key, tensor in weights.items()}, file)
    del weights
    options = {"calib": write_photos(folder / "photos", 4), "recipe": Recipe("plain")}
    try:
        with quiet():
            source = as_timm_feeds(Source(name, str(file), options=SHORTENED.get(name, {})))
            export([source], folder, engines=False, **options)
            member = build(folder, variants="int8", max_batch=1).members["member"]
    except UserError as error:
        if momentum == DAMPED and "hardly depend on the image" in str(error):
            return attempt(family, folder, EXACT) | {"exact_statistics": True}
        return {"architecture": name, "refused": str(error).replace(f"{folder}/", "")}
    graph = member.graphs["int8"]
    return {
        "architecture": name,
        "kind": member.family,
        "int8_in_graph": graph.mac_shares["int8"],
        "int8_in_engine": graph.engine.mac_shares.get("int8", 0),
    }


def worker() -> ProcessPoolExecutor:
    """A crash in native code ends only this process. Tracing is quicker with few collections."""
    return ProcessPoolExecutor(1, get_context("spawn"), gc.set_threshold, (200_000, 20, 20))


def main(families: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    pool = worker()
    for family in families or timm.list_modules():
        if families or family not in recorded(FILE, "families"):
            with TemporaryDirectory() as scratch:
                try:
                    result = pool.submit(attempt, family, Path(scratch)).result()
                except Exception as error:
                    result = {"crashed": f"{type(error).__name__}: {error}"[:400]}
                    pool.shutdown()
                    pool = worker()
            print(family, result, flush=True)
            record(FILE, {"families": recorded(FILE, "families") | {family: result}})
    pool.shutdown()


if __name__ == "__main__":
    typer.run(main)

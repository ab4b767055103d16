"""The sweep and its baselines, each as a function that returns images/s."""

import os
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from timm.data import ImageNetInfo, resolve_data_config
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from ensdiv.console import quiet
from ensdiv.corruptions.folder import write_folder
from ensdiv.data.photos import find_photos, first_pixels
from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.formats.manifest import Manifest, ensembles_of
from ensdiv.options.data import DataOptions
from ensdiv.options.sweep import SHARD_SIZE
from ensdiv.records import Execution, Member, Run, RunInfo
from ensdiv.runners import Backend, ModelId, Runner
from ensdiv.runners.resident import Resident
from ensdiv.sweep.compute import compute
from ensdiv.sweep.inputs import choose_inputs
from ensdiv.sweep.setup import Setup, Sweep
from ensdiv.sweep.work import checked_meanwhile
from ensdiv.sweep.worker import ThisProcess

CLASSES, GPU_BATCH = 1000, 64
_CPU = Backend("", None)
CONDITIONS = ("gaussian_noise:3", "gaussian_blur:3", "fog:3", "contrast:3")


@dataclass(frozen=True)
class Data:
    """Clean photos and an ImageNet-C folder of `CONDITIONS`, with `images` in each."""

    photos: Path
    imagenet_c: Path
    images: int

    @property
    def folders(self) -> list[Path]:
        return [self.imagenet_c / condition.replace(":", "/") for condition in CONDITIONS]

    def files(self) -> list[str]:
        return [str(photo.path) for folder in self.folders for photo in find_photos(folder)]


def make_data(photos: Path, folder: Path, images: int) -> Data:
    """Corrupt up to 200 photos, and repeat them under other names until there are `images`."""
    originals = find_photos(photos)[: min(images, 200)]
    for photo in originals:
        (folder / "few" / photo.class_name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo.path, folder / "few" / f"{photo.id}.JPEG")
    write_folder(folder / "few", folder / "few-c", CONDITIONS)
    data = Data(folder / "photos", folder / "imagenet-c", images)
    sources = [folder / "few", *Data(photos, folder / "few-c", 0).folders]
    for source, target in zip(sources, [data.photos, *data.folders], strict=True):
        for i in range(images):
            photo = originals[i % len(originals)]
            (target / photo.class_name).mkdir(parents=True, exist_ok=True)
            os.link(source / f"{photo.id}.JPEG", target / f"{photo.id}_{i}.JPEG")
    return data


@dataclass(frozen=True)
class _Loaded(Backend):
    """Hands the sweep runners that are made already."""

    made: Mapping[str, Runner] = field(default_factory=dict)

    def load(self, folder: Path, manifest: Manifest, keys: Iterable[ModelId]) -> dict[ModelId, Any]:
        return {key: self.made[key[0]] for key in keys}

    def runners(self, loaded: Mapping[ModelId, Any], *_: object) -> dict[ModelId, Runner]:
        return dict(loaded)


def sweep_rate(
    data: Data,
    runners: Mapping[str, Runner],
    batch: int,
    backend: Backend = _CPU,
    generate: str = "",
) -> float:
    """The product's own sweep, from listing the files to the last record on disk."""
    with TemporaryDirectory() as out, quiet():
        start = time.perf_counter()
        manifest = Manifest({}, {"timed": dict.fromkeys(runners, "")}, CLASSES, {}, _WNIDS)
        files = None if generate else data.imagenet_c
        options = DataOptions(imagenet_c=files, conditions=generate or CONDITIONS)
        inputs = choose_inputs(data.photos, manifest, options)
        info = RunInfo(
            members=dict.fromkeys(runners, Member("", None)),
            ensembles=ensembles_of(runners),
            variants={"timed": dict.fromkeys(runners, Execution("", "", "", False, ""))},
            conditions=inputs.conditions,
            corruptions=inputs.corruptions,
            preprocessing=str(inputs.frame),
            image_list=inputs.images.digest(),
            shard_size=SHARD_SIZE,
            keep_logits=1000,
            versions={},
        )
        run = Run(Path(out), info, inputs.images)
        backend = _Loaded(backend.name, backend.gpu, made=runners)
        setup = Setup(Path(), manifest, backend, info.variants, {}, batch, None, None)
        with checked_meanwhile(sweep := Sweep(setup, inputs, run)) as (items, check):
            compute(ThisProcess(), sweep, items, check)
        seconds = time.perf_counter() - start
        return sum(len(run.finished("timed", c)) for c in inputs.conditions) / seconds


def resident_rate(
    data: Data,
    runners: Mapping[str, Runner],
    batch: int,
    gpu: cuda.Gpu | None = None,
    conditions: int = len(CONDITIONS),
) -> float:
    """The same members, on one batch of real pixels that is already in their memory."""
    resident = Resident(first_pixels(data.photos, batch), batch, CLASSES, bool(gpu))
    resident.seconds(runners.values(), 1)
    batches = ceil(data.images * conditions / batch)
    return batches * batch / resident.seconds(runners.values(), batches)


def sleeper(images_per_second: float) -> Runner:
    """Takes a GPU's time and no CPU. With a rate of infinity it does nothing."""

    def run(images: np.ndarray, logits: np.ndarray) -> None:
        logits[:] = 0
        if images_per_second < np.inf:
            time.sleep(len(images) / images_per_second)

    return run


def loader_rate(
    data: Data, nets: list[torch.nn.Module | None], batch: int, device: str = "cpu"
) -> float:
    """A validation loop as timm's, once for each member. With None it only loads.

    One loader serves all conditions: at these sizes, starting one for each would flatter us.
    """
    start = time.perf_counter()
    for net in nets:
        config = resolve_data_config({"input_size": (3, 224, 224)}, model=net)
        usual = [transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])]
        folders = [ImageFolder(folder, transforms.Compose(usual)) for folder in data.folders]
        loader = DataLoader(
            ConcatDataset(folders), batch, num_workers=cores(), pin_memory=device == "cuda"
        )
        with torch.inference_mode(), torch.autocast(device, enabled=device == "cuda"):
            for images, labels in loader:
                if net is not None:
                    best = net(images.to(device, non_blocking=True)).topk(5).indices
                    (best == labels.to(device)[:, None]).sum().item()
    return data.images * len(CONDITIONS) / (time.perf_counter() - start)


_WNIDS = tuple(ImageNetInfo("imagenet-1k").label_names())

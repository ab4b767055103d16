"""Train a tiny CNN and a tiny ViT on crops of traffic lights, for docs/own-model.md.

    python -m examples.train_lights LIGHTS

LIGHTS holds train/<colour>/<file> and test/<colour>/<file>. This writes cnn.pth, vit.pth,
test.csv and calibration/, and prints each model's accuracy in an ordinary PyTorch loop.
"""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from torch import Tensor, nn
from torchvision.datasets import ImageFolder

from examples.camera import fit

SIZE, MEAN, STD, BATCH = (64, 32), 0.5, 0.25, 32

SAME_LIGHT = 14
"""Thumbnails that differ by fewer grey levels, as a root mean square, are taken for one track."""


def prepare(photo: Image.Image) -> Tensor:
    frame = torch.tensor(fit(np.asarray(photo), *SIZE))
    return (frame.permute(2, 0, 1) / 255 - MEAN) / STD


def load(folder: ImageFolder) -> tuple[Tensor, Tensor]:
    images, labels = zip(*folder, strict=True)
    return torch.stack(images), torch.tensor(labels)


def train(model: nn.Module, images: Tensor, labels: Tensor, steps: int) -> nn.Module:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    chances = labels.bincount()[labels] ** -0.5  # Yellow is rare.
    for _ in range(steps):
        rows = torch.multinomial(chances, BATCH)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    return model.eval()


def one_of_each_track(folder: ImageFolder) -> np.ndarray:
    """These crops are from videos, but do not say which, so this goes by their looks."""
    photos = (folder.loader(name) for name, _ in folder.samples)
    small = [np.ravel(photo.resize((8, 16), Image.Resampling.BILINEAR)) for photo in photos]
    _, tracks = connected_components(cdist(small, small) < SAME_LIGHT * len(small[0]) ** 0.5)
    return np.unique(tracks, return_index=True)[1]


def write_labels(folder: ImageFolder, path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label", "size"])
        for name, label in folder.samples:
            size = "small" if Image.open(name).height < SIZE[0] else "large"
            rows.writerow([Path(name).name, folder.classes[label], size])


def main(lights: Path) -> None:
    torch.manual_seed(0)
    training, test = (ImageFolder(lights / split, prepare) for split in ("train", "test"))
    test.samples = [test.samples[row] for row in one_of_each_track(test)]
    write_labels(test, Path("test.csv"))
    Path("calibration").mkdir(exist_ok=True)
    for name, _ in training.samples[::18]:
        shutil.copy(name, "calibration")
    examples, (images, labels), classes = load(training), load(test), len(training.classes)
    for name, model, steps in [
        ("cnn", timm.create_model("test_resnet", num_classes=classes), 60),
        ("vit", timm.create_model("test_vit", num_classes=classes, img_size=SIZE), 200),
    ]:
        torch.save({"model_state_dict": train(model, *examples, steps).state_dict()}, f"{name}.pth")
        with torch.no_grad():
            print(f"{name}: {(model(images).argmax(1) == labels).float().mean():.1%} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

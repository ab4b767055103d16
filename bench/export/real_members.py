"""ResNet-18, ResNet-50 and ViT-B/16 in three precisions, against a plain timm loop.

python -m bench.export.real_members PHOTOS CALIBRATION_PHOTOS
"""

from pathlib import Path

import numpy as np
import timm
import torch
import typer
from PIL import Image
from torchvision import transforms

from bench.record import RESULTS, record
from ensdiv.conditions import CLEAN
from ensdiv.data.photos import find_photos
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.sweep import sweep
from ensdiv.tasks.classification.members.classifier import load

MEMBERS = ("resnet18.a1_in1k", "resnet50.a1_in1k", "google/vit-base-patch16-224")
VARIANTS = "fp32,fp16,int8"


@torch.inference_mode()
def timm_predictions(name: str, paths: list[Path]) -> np.ndarray:
    """timm cannot read the ViT's files, so we load those. All else is timm's and torchvision's."""
    net = load(Source(name)).net if "/" in name else timm.create_model(name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(net)
    prepare = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    batches = (paths[i : i + 8] for i in range(0, len(paths), 8))
    inputs = (
        torch.stack([prepare(Image.open(p).convert("RGB")) for p in batch]) for batch in batches
    )
    return torch.cat([net(images).argmax(1) for images in inputs]).numpy()


def main(
    photos: Path,
    calibration: Path,
    engines: Path = Path("engines/real"),
    out: Path = Path("runs/real"),
) -> None:
    export(MEMBERS, engines, precision=VARIANTS, calib=calibration)
    run = sweep(engines, photos, out, conditions="clean", variants=VARIANTS)
    records = {variant: run.records(variant, CLEAN) for variant in run.info.variants}
    top1 = {
        subject: {variant: (r.scores.rank[row] == 0).mean() for variant, r in records.items()}
        for row, subject in enumerate(run.info.subjects)
    }
    paths = {photo.id: photo.path for photo in find_photos(photos)}
    ordered = [paths[id] for id in run.images.ids]
    equal = {
        name: int((timm_predictions(name, ordered) == records["fp32"].scores.top[row]).sum())
        for row, name in enumerate(run.info.members)
    }
    figures = {"images": len(ordered), "fp32_predictions_equal_to_timm": equal, "top1": top1}
    record(RESULTS / "real_members.json", figures)


if __name__ == "__main__":
    typer.run(main)

"""DeepLabv3 and DINOv2-small as a pair, in FP32 and INT8, and beside a user's plain loop.

python -m bench.segmentation.pair FOLDER DINOV2.onnx [--work DIR]

FOLDER has `detection/{eval,calibration}` and `segmentation/{masks,models,classes.txt}`.
"""

from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import typer
from PIL import Image
from scipy.stats import sem
from sklearn.metrics import jaccard_score

from bench.record import RESULTS, record
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, Condition
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest, Source
from ensdiv.metrics.estimate import Z95, Estimate, average, level, maximum
from ensdiv.metrics.figures import Figures, Roster
from ensdiv.records import Run
from ensdiv.sweep import sweep
from ensdiv.tasks import task_of
from ensdiv.tasks.segmentation.metrics.pixels import ious

DEEPLAB = "segmentation/models/deeplabv3_mnv2_voc.onnx"
CONDITIONS, PAIR = "clean,contrast:4,gaussian_noise:3", "deeplab+dinov2"


def plain_miou(folder: Path, member: Source) -> float:
    """Of the member's file as it came, with nothing of ensdiv's."""
    session, labels, given = onnxruntime.InferenceSession(member.model), [], []
    (fed,) = session.get_inputs()
    for path in sorted((folder / "segmentation" / "masks").iterdir()):
        mask = np.asarray(Image.open(path))
        photo = Image.open(folder / "detection" / "eval" / f"{path.stem}.jpg").convert("RGB")
        pixels = np.asarray(photo.resize((fed.shape[2],) * 2, Image.Resampling.BILINEAR))
        x = ((pixels / 255 - member.mean) / member.std).astype("f4")[None]
        (logits,) = session.run(None, {fed.name: np.moveaxis(x, 3, fed.shape.index(3))})
        logits = torch.from_numpy(logits).permute(0, 3, 1, 2)
        logits = torch.nn.functional.interpolate(logits, mask.shape, mode="bilinear")
        labels.append(mask[mask != 255])
        given.append(logits[0].max(0).indices.byte().numpy()[mask != 255])
    truth = np.concatenate(labels)
    return jaccard_score(truth, np.concatenate(given), labels=np.unique(truth), average="macro")


def figures_in(run: Run, variant: str, condition: Condition) -> Figures:
    """The run's own, and what the pair gains in regions and with each of the other weights."""
    task, records = task_of(run.info), run.records(variant, condition)
    assert records is not None
    roster = Roster(tuple(run.info.members), run.info.ensembles)
    answers = task.metrics.answers(roster, records.scores, run.images, records.image, lambda _: 0)
    figures = task.metrics.measure(roster, answers, None, False)
    joint, best = figures[PAIR, "joint_miss"], maximum(figures[m, "recall"] for m in roster.members)
    figures[PAIR, "joint_miss_beyond_chance"] = joint - figures[PAIR, "joint_miss_if_independent"]
    lost = joint + best
    figures[PAIR, "recall_of_either_over_best"] = replace(lost * -1, value=1 - lost.value)
    weighed = np.stack(records.scores.weighed[-1]).reshape(len(records.image), 6, 2, -1)
    for shares, counts in zip(task.scores.weighings(2), weighed.transpose(1, 2, 0, 3), strict=True):
        miou = ious(counts[0], counts[1], answers.masks.areas)[0]
        gain = miou - maximum(figures[member, "miou"] for member in roster.members)
        figures[PAIR, f"gain_miou_with_{shares[1]:.2f}_of_dinov2"] = gain
    return {key: estimate for key, estimate in figures.items() if ":" not in key[1]}


def summed_up(figure: Estimate) -> tuple[float, ...]:
    """Its value, the ends of ensdiv's interval, and half the normal one, without pseudo-images."""
    return *astuple(level(figure)), float(Z95 * sem(figure.influence))


def levels(run: Run, variant: str) -> Figures:
    """By `clean` or `corrupted`, which is the mean of the other conditions, and by figure."""
    clean = figures_in(run, variant, CLEAN)
    others = [figures_in(run, variant, c) for c in run.info.conditions if c != CLEAN]
    corrupted = {key: average(figures[key] for figures in others) for key in clean}
    places = {"clean": clean, "corrupted": corrupted}
    return {(p, " ".join(key)): figure for p in places for key, figure in places[p].items()}


def measured(folder: Path, members: list[Source], work: Path) -> dict[str, Any]:
    photos, masks = folder / "detection" / "eval", folder / "segmentation" / "masks"
    how: dict[str, Any] = {"labels": masks, "conditions": CONDITIONS, "independent": True}
    run, manifest = sweep(work / "pair", photos, work / "run", **how), Manifest.open(work / "pair")
    comparison, fp32, int8 = compare(run.folder), levels(run, "fp32"), levels(run, "int8")
    return {
        "int8_share": {m: manifest.graph(m, "int8").mac_shares["int8"] for m in manifest.members},
        "miou_of_a_plain_loop": {member.member: plain_miou(folder, member) for member in members},
        "verdict": comparison.verdict,
        "fp32": {" ".join(key): summed_up(figure) for key, figure in fp32.items()},
        "int8 - fp32": {
            " ".join(key): (change.value, float(Z95 * sem(change.influence)))
            for key, change in ((key, int8[key] - fp32[key]) for key in fp32)
        },
        "value, and change with its interval": {
            " ".join(key): [row.value, *(astuple(row.change) if row.change else ())]
            for key, row in comparison.table.items()
            if key.metric in ("miou", "gain_miou", "joint_miss", "kappa_interior")
        },
    }


def main(folder: Path, dinov2: Path, work: Path = Path("engines/segmenters")) -> None:
    names = str(folder / "segmentation" / "classes.txt")
    members = [
        Source(str(file), name=name, mean=mean, std=std, segmenter=True, class_names=names)
        for file, name, mean, std in (
            (folder / DEEPLAB, "deeplab", (0.5,), (0.5,)),
            (dinov2, "dinov2", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        )
    ]
    calibration = folder / "detection" / "calibration"
    export(members, work / "pair", precision="int8", calib=calibration, engines=False)
    record(RESULTS / "segmenters.json", measured(folder, members, work), digits=6)


if __name__ == "__main__":
    typer.run(main)

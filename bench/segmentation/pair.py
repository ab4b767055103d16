"""DeepLabv3 and DINOv2-small as a pair, in FP32 and INT8, and beside a user's plain loop.

python -m bench.segmentation.pair FOLDER DINOV2.onnx [--search-conditions LIST] [--learning-steps N]

FOLDER has `detection/{eval,calibration}` and `segmentation/{masks,models,classes.txt}`.
"""

from dataclasses import asdict, astuple
from pathlib import Path
from time import process_time

import numpy as np
import onnxruntime
import torch
import typer
from PIL import Image
from sklearn.metrics import jaccard_score

from bench.record import RESULTS, record
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.data.decode import read_photo
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.metrics.estimate import level
from ensdiv.metrics.figures import Roster
from ensdiv.options.recipe import SEARCH_CONDITIONS, Recipe
from ensdiv.records import Run
from ensdiv.runners import infer
from ensdiv.runners.onnxruntime import cpu_runner
from ensdiv.sweep import sweep
from ensdiv.tasks import task_of

DEEPLAB = "segmentation/models/deeplabv3_mnv2_voc.onnx"
CONDITIONS, PAIR, TIMED = "clean,contrast:4,gaussian_noise:3", "deeplab+dinov2", 4


def plain_miou(folder: Path) -> float:
    """Of the DeepLab file as it came, with nothing of ensdiv's."""
    session, labels, given = onnxruntime.InferenceSession(folder / DEEPLAB), [], []
    for path in sorted((folder / "segmentation" / "masks").iterdir()):
        mask = np.asarray(Image.open(path))
        photo = Image.open(folder / "detection" / "eval" / f"{path.stem}.jpg").convert("RGB")
        x = np.asarray(photo.resize((257, 257), Image.Resampling.BILINEAR), "f4") / 127.5 - 1
        (logits,) = session.run(None, {session.get_inputs()[0].name: x[None]})
        logits = torch.from_numpy(logits).permute(0, 3, 1, 2)
        logits = torch.nn.functional.interpolate(logits, mask.shape, mode="bilinear")
        labels.append(mask[mask != 255])
        given.append(logits[0].max(0).indices.byte().numpy()[mask != 255])
    truth = np.concatenate(labels)
    return jaccard_score(truth, np.concatenate(given), labels=np.unique(truth), average="macro")


def clean_levels(run: Run) -> dict[str, tuple[float, ...]]:
    """FP32's own figures, each with the ends of its interval."""
    metrics, records = task_of(run.info).metrics, run.records("fp32", CLEAN)
    assert records is not None
    roster = Roster(tuple(run.info.members), run.info.ensembles)
    answers = metrics.answers(roster, records.scores, run.images, records.image, lambda _: 0)
    figures = metrics.measure(roster, answers, None, False)
    chance = figures[PAIR, "joint_miss_if_independent"]
    figures[PAIR, "joint_miss_beyond_chance"] = figures[PAIR, "joint_miss"] - chance
    return {" ".join(key): astuple(level(e)) for key, e in figures.items() if ":" not in key[1]}


def milliseconds(run: Run, photos: Path) -> dict[str, float]:
    """Of one core, for an image: what a sweep spends on decoding, the members and counting."""
    info, engines, marks = run.info, Path(str(run.info.export)), []
    widths = [m.card.grid.width for m in info.members.values() if m.card and m.card.grid]
    runners = [cpu_runner(engines / f"{m}.fp32.onnx", "fp32", threads=1) for m in info.members]
    for _ in range(2):  # The first round warms up.
        marks = [process_time()]
        files = (photos / f"{id}.jpg" for id in run.images.ids[:TIMED])
        frames = np.stack([read_photo(file, info.frame) for file in files])
        marks.append(process_time())
        outputs = [infer(r, frames, width) for r, width in zip(runners, widths, strict=True)]
        marks.append(process_time())
        task_of(info).scores.score(info, outputs, run.images.targets[:TIMED])
        marks.append(process_time())
    return dict(zip(("decoding", "members", "counting"), np.diff(marks) * 1e3 / TIMED, strict=True))


def main(
    folder: Path,
    dinov2: Path,
    work: Path = Path("engines/segmenters"),
    search_conditions: str = ",".join(SEARCH_CONDITIONS),
    learning_steps: int | None = None,
) -> None:
    names, photos = str(folder / "segmentation" / "classes.txt"), folder / "detection" / "eval"
    members = [
        Source(str(file), name=name, mean=mean, std=std, segmenter=True, class_names=names)
        for file, name, mean, std in (
            (folder / DEEPLAB, "deeplab", (0.5,), (0.5,)),
            (dinov2, "dinov2", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        )
    ]
    recipe = Recipe(conditions=tuple(search_conditions.split(",")), steps=learning_steps)
    how = {"precision": "int8", "calib": folder / "detection" / "calibration", "engines": False}
    manifest = export(members, work / "pair", recipe=recipe, **how)
    masks = folder / "segmentation" / "masks"
    run = sweep(work / "pair", photos, work / "run", labels=masks, conditions=CONDITIONS)
    figures = {
        "recipe": asdict(recipe),
        "int8_share": {m: manifest.graph(m, "int8").mac_shares["int8"] for m in manifest.members},
        "clean_fp32": clean_levels(run),
        "deeplab_miou_of_a_plain_loop": plain_miou(folder),
        "milliseconds": milliseconds(run, photos),
        "value, and change with its interval": {
            " ".join(key): [row.value, *(astuple(row.change) if row.change else ())]
            for key, row in compare(run.folder).table.items()
            if key.metric in ("miou", "gain_miou", "joint_miss", "kappa_interior")
        },
    }
    record(RESULTS / "segmenters.json", figures, digits=6)


if __name__ == "__main__":
    typer.run(main)

"""The AP of a real detector of each form, in FP32 and in the default INT8.

    python -m bench.detection.forms FOLDER [--only NAME]

FOLDER is that of `bench.detection.pairs`. The other options shorten the recipe on a slow machine.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import typer

from bench.detection.pairs import DETR, swept
from bench.record import RESULTS, record, recorded
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.options.recipe import SEARCH_CONDITIONS, Recipe


def _first(count: int, photos: Path, work: Path) -> Path:
    copies = work / f"first-{count}"
    copies.mkdir(parents=True, exist_ok=True)
    for photo in sorted(photos.glob("*.jpg"))[:count]:
        shutil.copyfile(photo, copies / photo.name)
    return copies


def main(
    folder: Path,
    work: Path = Path("engines/forms"),
    only: str = "",
    precision: str = "fp16,int8",
    photos: int | None = None,
    conditions: str = ",".join(SEARCH_CONDITIONS),
    steps: int | None = None,
) -> None:
    models, file = folder / "models", RESULTS / "detector_forms.json"
    members = [
        Source(str(models / "yolo11n_320.onnx")),
        Source(str(models / "yolo26n.onnx")),
        Source(str(models / "deimv2_atto.onnx"), detector="rtdetr"),
        replace(DETR, name="detr", input_size=320),
    ]
    recipe = Recipe(conditions=tuple(conditions.split(",")), steps=steps)
    calib = _first(photos, folder / "calibration", work) if photos else folder / "calibration"
    for source in (member for member in members if only in member.member):
        name, out = source.member, work / source.member
        manifest = export(
            [source], out, precision=precision, calib=calib, recipe=recipe, engines=False
        )
        comparison = swept(folder, out, ("clean",))
        found = {
            "ap": {v: comparison.row(v, name, "clean", "ap").value for v in manifest.variants},
            "int8_share": manifest.graph(name, "int8").mac_shares["int8"],
            "recipe": {
                "photos": len(manifest.calibration),
                "conditions": conditions,
                "steps": steps,
            },
        }
        print(name, found)
        record(file, {"members": recorded(file, "members") | {name: found}})


if __name__ == "__main__":
    typer.run(main)

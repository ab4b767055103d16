"""The AP of a real detector of each form, in FP32, in FP16 and in the default INT8.

    python -m bench.detection.forms FOLDER [--only NAME]

FOLDER is that of `bench.detection.pairs`. A finished export in --work is reused.
"""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import typer

from bench.detection.pairs import DETR, FEW, cnns, rows, swept
from bench.record import RESULTS, record, recorded
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.formats.plan import Plan
from ensdiv.metrics.averages import MEAN_CORRUPTED
from ensdiv.storage import read_json

FILE = RESULTS / "detector_forms.json"


def main(folder: Path, work: Path = Path("engines/forms"), only: str = "") -> None:
    models = folder / "models"
    members = [
        *cnns(folder),
        Source(str(models / "yolo11n_320.onnx")),
        Source(str(models / "yolo26n.onnx")),
        Source(str(models / "deimv2_atto.onnx"), detector="rtdetr"),
        replace(DETR, name="detr", input_size=320),
    ]
    for source in (member for member in members if only in member.member):
        name, out, calib = source.member, work / source.member, folder / "calibration"
        manifest = export([source], out, precision="fp16,int8", calib=calib, engines=False)
        plan = read_json(out / f"{name}.int8.plan.json", Plan)
        found = {
            "int8_share": manifest.graph(name, "int8").mac_shares["int8"],
            "plan_distance": fmean(plan.kl.values()),
            "ap": rows(swept(folder, out, FEW), ("clean", MEAN_CORRUPTED), ("ap",)),
        }
        print(name, found)
        record(FILE, {"members": recorded(FILE, "members") | {name: found}})


if __name__ == "__main__":
    typer.run(main)

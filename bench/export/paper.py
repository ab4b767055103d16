"""Time and peak memory of exporting each of the paper's architectures, with random weights.

python -m bench.export.paper
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from bench.record import RESULTS, record
from bench.synthetic import random_member, write_photos
from bench.timing import timed
from ensdiv.formats.manifest import Manifest
from ensdiv.study import read_study

PHOTOS = 4


def measure(model: str, folder: Path) -> dict[str, object]:
    member = random_member(folder, "member", model)
    command = [sys.executable, "-m", "ensdiv", "export", f"{model}={member.checkpoint}"]
    command += ["--input-size", "224", "--mean", "0.5", "--std", "0.5"]
    command += ["--calib", str(write_photos(folder / "photos", PHOTOS)), "--recipe", "plain"]
    cost = timed([*command, "--out", folder / "out"])
    exported = Manifest.open(folder / "out").members["member"]
    return {
        **cost,
        "gigamacs": sum(exported.graphs["fp32"].macs.values()) / 1e9,
        "int8_share": exported.graphs["int8"].mac_shares["int8"],
        "distance": {precision: graph.error for precision, graph in exported.graphs.items()},
    }


def main() -> None:
    results = {}
    for source in read_study("paper").members:
        model = source.model.partition(".")[0]
        with TemporaryDirectory() as scratch:
            results[model] = measure(model, Path(scratch))
    record(RESULTS / "export_paper.json", {"calibration_photos": PHOTOS, "models": results})


if __name__ == "__main__":
    typer.run(main)

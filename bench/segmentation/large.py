"""The speed, memory and disk of a sweep of two segmenters with 19 classes at 1024x2048, on a CPU.

python -m bench.segmentation.large SCRATCH [--frames 500]
"""

from pathlib import Path

import typer

from bench.gpu.segmenter import SIZES, write_member, write_street
from bench.record import RESULTS, record
from bench.sweep.large_frames import peak_gigabytes
from ensdiv.records import Run

WIDTHS = (4, 8, 16)
"""The members are far smaller than real ones, so that the memory is the sweep's own."""


def main(scratch: Path, frames: int = 500) -> None:
    size, export, out = SIZES["cuda"], scratch / "export", scratch / "run"
    write_street(scratch, size, frames)
    files = [write_member(scratch / f"{i}.onnx", size, WIDTHS, i).model for i in (1, 2)]
    how = "--segmenter", "--mean", 0.5, "--std", 0.5, "--precision", "fp32"
    data = "--data", scratch / "photos", "--labels", scratch / "masks", "--conditions", "clean"
    peaks = {"export": peak_gigabytes("export", *files, *how, "--out", export)}
    peaks["sweep"] = peak_gigabytes("sweep", export, *data, "--device", "cpu", "--out", out)
    run = Run.open(out)
    stored = sum(file.stat().st_size for file in (out / "records").rglob("*.parquet"))
    figures = {
        "frames": frames,
        "regions_a_frame": len(run.images.units()[0]) / frames,
        "peak_gigabytes": peaks,
        "bytes_an_image_and_subject": stored / frames / len(run.info.subjects),
        "bytes_a_mask": sum(map(len, run.images.targets.packed)) / frames,
    }
    record(RESULTS / "segmenters_large.json", figures)


if __name__ == "__main__":
    typer.run(main)

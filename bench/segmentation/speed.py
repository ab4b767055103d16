"""A sweep of segmenters from files, beside its members' resident rate, on a CPU.

taskset -c 0 python -m bench.segmentation.speed EXPORT PHOTOS MASKS SCRATCH

EXPORT is a real pair, as `bench.segmentation.pair` writes it. The other pair is the GPU check's.
"""

from pathlib import Path

import typer

from bench.gpu.from_files import ratio_to_resident
from bench.gpu.segmenter import SIZES, WIDTHS, write_member, write_street
from bench.record import RESULTS, record
from ensdiv.export import export


def main(pair: Path, photos: Path, masks: Path, scratch: Path, frames: int = 8) -> None:
    real, large, size = scratch / "real", scratch / "large", SIZES["cuda"]
    write_street(large, size, frames)
    members = [write_member(large / f"{i}.onnx", size, WIDTHS["cuda"], i) for i in (1, 2)]
    export(members, large / "export", precision="fp32", engines=False)
    real.mkdir()
    for name, folder in ("export", pair), ("photos", photos), ("masks", masks):
        (real / name).symlink_to(folder.resolve())
    figures = {f.name: ratio_to_resident(f, "masks", "cpu", "onnxruntime") for f in (real, large)}
    record(RESULTS / "segmenters_speed.json", figures)


if __name__ == "__main__":
    typer.run(main)

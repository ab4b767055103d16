"""What `--train` finds between two folders, how many planted copies it finds, and its speed.

python -m bench.near_copies NAME TEST_DIR TRAIN_DIR [--sheet pairs.png]
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import typer
from PIL import Image, ImageOps

from bench.record import RESULTS, record, recorded
from ensdiv.data import copies
from ensdiv.data.calibration_copies import near_copies, patterns_of
from ensdiv.data.decode import AS_STORED
from ensdiv.data.photos import Photo, find_photos
from ensdiv.data.training import check_training
from ensdiv.options.data import DataOptions
from ensdiv.records.training import Leak
from ensdiv.tasks import DEFAULT


def scaled(photo: Image.Image, factor: float) -> Image.Image:
    return photo.resize((round(photo.width * factor), round(photo.height * factor)))


def trimmed(photo: Image.Image, share: float) -> Image.Image:
    left, top = (max(round(side * share), 1) for side in photo.size)
    return photo.crop((left, top, photo.width, photo.height))


EDITS = {
    "JPEG at quality 75": (lambda photo: photo, 75),
    "JPEG at quality 40": (lambda photo: photo, 40),
    "twice the size": (lambda photo: scaled(photo, 2), 90),
    "half the size": (lambda photo: scaled(photo, 0.5), 90),
    "squashed to 32x32": (lambda photo: photo.resize((32, 32)), 90),
    "mirrored": (ImageOps.mirror, 90),
    "30% darker": (lambda photo: photo.point(lambda level: 0.7 * level), 90),
    "2% cut off two sides": (lambda photo: trimmed(photo, 0.02), 90),
    "10% cut off two sides": (lambda photo: trimmed(photo, 0.1), 90),
}
"""Each edit, and the quality that its JPEG is saved at."""


def leaks(test: list[Photo], train: Path) -> dict[str, Leak]:
    found = check_training(test, DataOptions(train=train), DEFAULT.labels.read)
    assert found
    return found.leaks


def draw(test: list[Photo], train: list[Photo], found: dict[str, Leak], path: Path) -> None:
    """Each test image that was found, with its match to its right."""
    ours, theirs = ({photo.id: photo.path for photo in some} for some in (test, train))
    sheet = Image.new("RGB", (10 * 140, 130 * (len(found) // 10 + 1)), "white")
    for i, (id, leak) in enumerate(found.items()):
        for left, file in ((0, ours[id]), (62, theirs[leak.training])):
            sheet.paste(Image.open(file).resize((60, 120)), (i % 10 * 140 + left, i // 10 * 130))
    sheet.save(path)


def planted(
    test: list[Photo], edit: Callable[[Image.Image], Image.Image], quality: int
) -> dict[str, int]:
    with TemporaryDirectory() as scratch:
        for i, photo in enumerate(test):
            edit(Image.open(photo.path).convert("RGB")).save(f"{scratch}/{i}.jpg", quality=quality)
        alike = near_copies(test, patterns_of(find_photos(scratch), AS_STORED), AS_STORED)
        return {"train": len(leaks(test, Path(scratch))), "calibration": len(alike)}


def pairs_a_second() -> float:
    ours, theirs = (np.random.default_rng(0).random((n, 96), "f4") for n in (50_000, 256))
    start = process_time()
    copies.nearest(ours, theirs)
    return len(ours) * len(theirs) / (process_time() - start)


def main(name: str, test_dir: Path, train_dir: Path, sheet: Path | None = None) -> None:
    test, train, start = find_photos(test_dir), find_photos(train_dir), process_time()
    found, seconds = leaks(test, train_dir), process_time() - start
    if sheet:
        draw(test, train, found, sheet)
    figures = {
        "test": len(test),
        "train": len(train),
        "cpu_seconds": seconds,
        "pairs_a_cpu_second": pairs_a_second(),
        "found": Counter(leak.kind for leak in found.values()),
        "as_calibration": len(near_copies(test, patterns_of(train, AS_STORED), AS_STORED)),
        "planted": {kind: planted(test, *how) for kind, how in EDITS.items()},
    }
    path = RESULTS / "near_copies.json"
    record(path, {"sets": recorded(path, "sets") | {name: figures}})


if __name__ == "__main__":
    typer.run(main)

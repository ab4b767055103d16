"""The JPEG feed beside bare libjpeg-turbo on the same cores, from loose files and from tars.

python -m bench.sweep.feed PHOTOS
"""

import os
import tarfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import simplejpeg
import typer

from bench.record import RESULTS, record
from bench.timing import seconds, side_by_side
from ensdiv.data.decode import AS_STORED
from ensdiv.data.feed import feed
from ensdiv.data.files import File, read
from ensdiv.data.imagenet_c import find_conditions, find_files
from ensdiv.data.photos import find_photos, sample
from ensdiv.device.cpu import cores
from ensdiv.formats.frame import IMAGENET

CONDITIONS = ("gaussian_noise:3", "gaussian_blur:3", "fog:3", "contrast:3")
SHARD = 1024


@dataclass(frozen=True)
class _Files:
    paths: Sequence[File]
    fit_to, decoding = None, AS_STORED


def feed_ratio(files: Sequence[File], repeats: int = 9) -> dict[str, float]:
    """Images/s of the feed and of bare decoding on 224x224 JPEGs: medians of interleaved rounds."""
    buffers = [np.ones((SHARD, *IMAGENET.shape), np.uint8) for _ in range(2)]
    ours, bare = partial(_feed_rate, files, buffers), partial(_bare_rate, list(map(read, files)))
    return side_by_side(repeats, feed=ours, bare=bare)


def feed_ratios(photos: Path, images: int = 1024, repeats: int = 9) -> dict[str, dict[str, float]]:
    """`feed_ratio` for each form of ImageNet-C, with `images` in each of `CONDITIONS`."""
    with TemporaryDirectory() as scratch, patch.dict(os.environ, XDG_CACHE_HOME=scratch):
        unpacked = _write_imagenet_c(photos, Path(scratch), images)
        results = {"unpacked": feed_ratio(_files(unpacked), repeats)}
        for form, mode, options in (("tar", "w", {}), ("gzip tar", "w:gz", {"compresslevel": 1})):
            path = Path(scratch, f"{form}.tar")
            with tarfile.open(path, mode, format=tarfile.GNU_FORMAT, **options) as tar:
                tar.add(unpacked, ".")
            index = seconds(partial(find_conditions, path))
            files = _files(path)
            results[form] = feed_ratio(files, repeats) | {"indexed_per_second": len(files) / index}
    return results


def _write_imagenet_c(photos: Path, scratch: Path, images: int) -> Path:
    """Corrupt 64 photos, and copy the files under other names until there are `images`."""
    from ensdiv.corruptions.folder import write_folder

    (scratch / "few").mkdir()
    for i, photo in enumerate(sample(find_photos(photos), 0, 64)):
        (scratch / "few" / f"{i}{photo.path.suffix}").write_bytes(photo.path.read_bytes())
    write_folder(scratch / "few", scratch / "few-c", CONDITIONS)
    for folder in find_conditions(scratch / "few-c").values():
        contents = [photo.path.read_bytes() for photo in find_photos(folder)]
        for i in range(images):
            name = f"n{i % 100:08}/ILSVRC2012_val_{i:08}.JPEG"
            path = scratch / "imagenet-c" / folder.relative_to(scratch / "few-c") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[i % len(contents)])
    return scratch / "imagenet-c"


def _files(root: Path) -> list[File]:
    photos = sample(find_photos(root.with_name("imagenet-c") / CONDITIONS[0].replace(":", "/")))
    return [file for files in find_files(find_conditions(root).values(), photos) for file in files]


def _feed_rate(files: Sequence[File], buffers: list[np.ndarray]) -> float:
    """From files in the page cache to shards of pixels, with checksums."""
    work = [_Files(files[i : i + SHARD]) for i in range(0, len(files), SHARD)]
    start = time.perf_counter()
    with closing(feed(work, buffers, cores())) as shards:
        for shard in shards:
            shard.wait_for(slice(0, len(shard.pixels)))
    return len(files) / (time.perf_counter() - start)


def _bare_rate(contents: list[bytes]) -> float:
    """libjpeg-turbo alone, on bytes that are in memory, into one buffer for each core."""
    left = iter(contents)  # Shared, so that no core waits for a slower one.

    def decode(core: int) -> None:
        pixels = np.empty(IMAGENET.shape, np.uint8)
        for data in left:
            simplejpeg.decode_jpeg(data, buffer=pixels)

    with ThreadPoolExecutor(cores()) as pool:
        return len(contents) / seconds(lambda: list(pool.map(decode, range(cores()))))


def main(
    photos: Path, images: int = 1024, repeats: int = 5, out: Path = RESULTS / "feed.json"
) -> None:
    ratios = feed_ratios(photos, images, repeats)
    for form, figures in ratios.items():
        print(form, {name: round(value, 3) for name, value in figures.items()})
    record(out, {"conditions": CONDITIONS, "images": images, "repeats": repeats, **ratios})


if __name__ == "__main__":
    typer.run(main)

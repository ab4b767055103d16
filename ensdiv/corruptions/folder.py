"""Write corrupted copies of a folder of photos, in ImageNet-C's layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch

from ensdiv.conditions import CLEAN, Condition, parse_conditions
from ensdiv.corruptions.generate import GENERATOR_VERSION, check_size, corrupt
from ensdiv.corruptions.jpeg import IMAGENET_C_QUALITY, encode
from ensdiv.data.decode import open_rgb, read_photo
from ensdiv.data.imagenet_c import MARKER, Generated
from ensdiv.data.photos import Photo, find_photos
from ensdiv.errors import UserError
from ensdiv.storage import atomic, exclusive, read_json, write_json


def write_folder(
    photos: str | Path,
    out: str | Path,
    conditions: str | Iterable[str | Condition] = "all",
    *,
    seed: int = 0,
    keep_size: bool = False,
    device: str = "cpu",
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> int:
    """Write `out/<corruption>/<severity>/<photo id>.JPEG`, and return the number of files.

    A file decodes to the pixels that `corrupt` gives for the photo's key. `progress` hears how
    many photos are done, and of how many.
    """
    photos, out = Path(photos), Path(out)
    chosen, target = corrupted_only(conditions), find_device(device)
    found = find_photos(photos)
    if out.resolve().is_relative_to(photos.resolve()):
        raise UserError(f"{out} is inside {photos}, so its files would count as photos. Move it.")
    settings = Generated(seed, GENERATOR_VERSION, keep_size)
    _check_folder(out, settings)
    load(found[0], keep_size)  # Photos of the wrong kind should fail before anything is written.

    def write(batch: Sequence[Photo]) -> int:
        images = torch.from_numpy(np.stack([load(photo, keep_size) for photo in batch])).to(target)
        keys = [photo.key for photo in batch]
        for c in chosen:
            corrupted = corrupt(images, c.corruption, c.severity, keys, jpeg=False, seed=seed)
            for photo, pixels in zip(batch, corrupted.cpu().numpy(), strict=True):
                with atomic(out / c.corruption / str(c.severity) / f"{photo.id}.JPEG") as file:
                    file.write_bytes(encode(pixels, IMAGENET_C_QUALITY))
        return len(batch)

    step = 1 if target.type == "cpu" or keep_size else 16  # Kept sizes may differ.
    batches = [found[start : start + step] for start in range(0, len(found), step)]
    with exclusive(out), _thread_per_core() as pool:
        _check_folder(out, settings)  # Another command may have finished before we took the lock.
        write_json(out / MARKER, settings)
        done = 0
        for count in pool.map(write, batches):
            done += count
            progress(done, len(found))
    return len(found) * len(chosen)


def corrupted_only(conditions: str | Iterable[str | Condition]) -> list[Condition]:
    chosen = [condition for condition in parse_conditions(conditions) if condition != CLEAN]
    if not chosen:
        raise UserError("'clean' is no corruption. Name some, as in fog,contrast:4.")
    return chosen


def load(photo: Photo, keep_size: bool) -> np.ndarray:
    """uint8 [H, W, 3]: the photo as it is, or ImageNet-C's 224x224 crop of it."""
    if not keep_size:
        return read_photo(photo.path)
    image = open_rgb(photo.path.read_bytes(), str(photo.path))
    check_size(image.height, image.width, str(photo.path))
    return np.array(image)


def find_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in available:
        raise UserError(f"PyTorch has no device {name!r} here. Use {' or '.join(available)}.")
    return torch.device(name)


def _check_folder(out: Path, settings: Generated) -> None:
    """Only add to a folder that is empty, or was generated with the same settings."""
    if (out / MARKER).exists():
        earlier = read_json(out / MARKER, Generated)
        for field in fields(Generated):
            then, now = getattr(earlier, field.name), getattr(settings, field.name)
            if then != now:
                raise UserError(
                    f"{out} was generated with {field.name} {then}, and this command has {now}. "
                    "Use another folder."
                )
    elif out.exists() and not (out.is_dir() and all(p.name[0] == "." for p in out.iterdir())):
        raise UserError(f"{out} exists, and ensdiv did not generate it. Use a new or empty folder.")


@contextmanager
def _thread_per_core() -> Iterator[ThreadPoolExecutor]:
    """Give PyTorch's threads a photo each, which scales better than sharing every small kernel."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

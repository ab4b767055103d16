"""Write corrupted copies of a folder of photos, in ImageNet-C's layout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ensdiv.conditions import (
    ALL_CONDITIONS,
    CLEAN,
    GENERATOR_VERSION,
    Condition,
    at_each_severity,
    parse_conditions,
    pixel_version,
)
from ensdiv.console import say
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.generate import check_frame, check_size
from ensdiv.corruptions.jpeg import IMAGENET_C_QUALITY, encode
from ensdiv.corruptions.own import OwnFunction, ready_functions
from ensdiv.corruptions.severities import program_for
from ensdiv.data.decode import AS_STORED, Decoding, open_rgb, read_photo
from ensdiv.data.imagenet_c import MARKER, Generated
from ensdiv.data.photos import Photo, find_photos
from ensdiv.data.ready_frame import ready_frame
from ensdiv.data.survey import survey
from ensdiv.device import cuda
from ensdiv.device.cpu import cores
from ensdiv.errors import UserError
from ensdiv.formats.frame import IMAGENET, IMAGENET_SIZE, Frame
from ensdiv.native import cpu, gpu
from ensdiv.options.data import CorruptOptions
from ensdiv.options.declare import with_options
from ensdiv.options.frame import parse_size
from ensdiv.storage import atomic, exclusive, read_json, write_json
from ensdiv.storage.ownership import claim


@with_options
def write_folder(
    photos: str | Path,
    out: str | Path,
    conditions: str | Iterable[str | Condition] = "all",
    *,
    progress: Callable[[int, int], object] = lambda done, total: None,
    options: CorruptOptions,
) -> int:
    """Write `out/<corruption>/<severity>/<photo id>.JPEG`, and return the number of files.

    A file decodes to the pixels that `corrupt` gives for the photo's key. The user's own
    corruptions have no JPEG step, and so are PNGs. `progress` is called with the number of photos
    done, and the total.
    """
    photos, out, seed = Path(photos), Path(out), options.seed
    chosen, target = corrupted_only(conditions, options), find_device(options.device)
    found = find_photos(photos)
    frame = frame_for(options, chosen, found)
    if out.resolve().is_relative_to(photos.resolve()):
        raise UserError(f"{out} is inside {photos}, so its files would count as photos. Move it.")
    decoding = decoding_of(found, options)
    # Photos of the wrong kind, and functions that fail, should show before anything is written.
    shape = load(found[0], frame, decoding).shape
    functions = ready_functions(options.corruptions, chosen, seed, shape, cores())
    settings = Generated(
        seed,
        pixel_version(chosen),
        keep_size=frame is None,
        frame=frame or IMAGENET,
        decoding=tuple(decoding.terms),
        functions={name: function.source for name, function in functions.items()},
    )
    _marker_for(out, chosen, settings)
    for c in chosen:
        if (out / c.corruption / str(c.severity)).exists():
            claim(_file(out, c, photo) for photo in found)

    def write(batch: Sequence[Photo]) -> int:
        images = np.stack([load(photo, frame, decoding) for photo in batch])
        for c in chosen:
            copies = corrupted(batch, images, c, seed, target, functions, jpeg=False)
            for photo, pixels in zip(batch, copies, strict=True):
                with atomic(_file(out, c, photo)) as file:
                    if c.is_own:
                        Image.fromarray(pixels).save(file, "PNG", compress_level=1)
                    else:
                        file.write_bytes(encode(pixels, IMAGENET_C_QUALITY))
        return len(batch)

    step = 1 if target is None or frame is None else frame.at_most(16)  # Kept sizes may differ.
    batches = [found[start : start + step] for start in range(0, len(found), step)]
    with exclusive(out), ExitStack() as stack:
        # Another command may have finished before we took the lock.
        write_json(out / MARKER, _marker_for(out, chosen, settings))
        pool = ThreadPoolExecutor(cores())
        stack.callback(pool.shutdown, cancel_futures=True)
        done = 0
        for count in pool.map(write, batches):
            done += count
            progress(done, len(found))
    return len(found) * len(chosen)


def _file(out: Path, condition: Condition, photo: Photo) -> Path:
    name = f"{photo.id}.{'png' if condition.is_own else 'JPEG'}"
    return out / condition.corruption / str(condition.severity) / name


def corrupted_only(
    conditions: str | Iterable[str | Condition], options: CorruptOptions
) -> list[Condition]:
    own = at_each_severity(options.corruptions or ())
    chosen = [condition for condition in parse_conditions(conditions, own) if condition != CLEAN]
    if not chosen:
        raise UserError("'clean' is no corruption. Name some, as in fog,contrast:4.")
    return chosen


def decoding_of(photos: Sequence[Photo], options: CorruptOptions) -> Decoding:
    seen = survey(photos, options.bit_depth, every_header=True)
    for note in seen.notes:
        say(f"Warning: {note}")
    return seen.decoding


def frame_for(
    options: CorruptOptions, conditions: Sequence[Condition], photos: Sequence[Photo]
) -> Frame | None:
    """The frame to fit the photos to, or None with `--keep-size`."""
    frame = ready_frame(
        Frame(parse_size(options.input_size or IMAGENET_SIZE)), options, False, photos
    )
    if options.keep_size and frame != IMAGENET:
        raise UserError("--keep-size fits the photos to no frame. Leave out its size and its fit.")
    check_frame(frame.size, conditions, "Give a larger --input-size")
    return None if options.keep_size else frame


def load(photo: Photo, frame: Frame | None, decoding: Decoding = AS_STORED) -> np.ndarray:
    """uint8 [H, W, 3]: the photo fitted to the frame, or as it is."""
    if frame:
        return read_photo(photo.path, frame, decoding)
    image = open_rgb(photo.path.read_bytes(), str(photo.path), decoding)
    check_size(image.height, image.width, str(photo.path))
    return np.array(image)


def find_device(name: str) -> int | None:
    """The GPU's number, or None for the CPU."""
    count = 0 if name == "cpu" or not cuda.find_gpu() else cuda.call("cudaGetDeviceCount")
    gpus = {f"cuda:{index}": index for index in range(count)}
    available = {"cpu": None, "cuda": 0, **gpus} if gpus else {"cpu": None}
    if name not in available:
        raise UserError(f"There is no device {name!r} here. Use {' or '.join(available)}.")
    return available[name]


def corrupted(
    photos: Sequence[Photo],
    pixels: np.ndarray,
    condition: Condition,
    seed: int,
    device: int | None,
    functions: Mapping[str, OwnFunction],
    jpeg: bool,
) -> np.ndarray:
    """Corrupt a batch, on the calling thread or on GPU number `device`."""
    name, severity = condition.corruption, condition.severity
    if condition.is_own:
        return functions[name](pixels, severity, [photo.key for photo in photos])
    program = program_for(name, severity, *pixels.shape[1:3], jpeg)
    work = program, pixels, np.array([p.key for p in photos], np.int64), salt(seed, name, severity)
    return cpu.run(*work, threads=1) if device is None else gpu.run(*work, device)


def _marker_for(out: Path, chosen: Sequence[Condition], settings: Generated) -> Generated:
    """Only add to a folder that is empty, or was generated with the same settings.

    The marker names one version of the generator, which must be true of every file.
    """
    if not (out / MARKER).exists():
        if out.exists() and not (out.is_dir() and all(p.name[0] == "." for p in out.iterdir())):
            raise UserError(
                f"{out} exists, and ensdiv did not generate it. Use a new or empty folder."
            )
        return settings
    earlier = read_json(out / MARKER, Generated)
    for name in ("seed", "keep_size", "frame", "decoding"):
        then, now = str(getattr(earlier, name)), str(getattr(settings, name))
        if then != now:
            raise UserError(
                f"{out} was generated with {name} {then}, and this command has {now}. Use another "
                "folder."
            )
    for name, source in settings.functions.items():
        if earlier.functions.get(name) != source and (out / name).exists():
            raise UserError(
                f"{out / name} was not made by the code that {name} has now. Delete it, or use "
                "another folder."
            )
    version = max(earlier.generator_version, settings.generator_version)
    held = [c for c in ALL_CONDITIONS if (out / c.corruption / str(c.severity)).is_dir()]
    for conditions, made_by in (held, earlier.generator_version), (chosen, GENERATOR_VERSION):
        for c in conditions:
            if pixel_version([c], made_by) != pixel_version([c], version):
                raise UserError(
                    f"{out} was made by version {earlier.generator_version} of the generator, and "
                    f"this is version {GENERATOR_VERSION}, whose {c.corruption} has other pixels. "
                    "Use another folder."
                )
    sources = earlier.functions | settings.functions
    return replace(settings, generator_version=version, functions=sources)

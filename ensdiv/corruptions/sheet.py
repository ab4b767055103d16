"""A contact sheet of one photo: a row for each corruption, beside the clean picture."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ensdiv.conditions import Condition
from ensdiv.corruptions.folder import (
    corrupted,
    corrupted_only,
    decoding_of,
    find_device,
    frame_for,
    load,
)
from ensdiv.corruptions.own import ready_functions
from ensdiv.data.photos import Photo
from ensdiv.errors import UserError
from ensdiv.options.data import CorruptOptions
from ensdiv.options.declare import with_options
from ensdiv.storage import atomic
from ensdiv.storage.ownership import claim

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
MAX_TILE, MIN_CELL_WIDTH, CAPTION, GAP = 448, 140, 22, 6


@with_options
def write_sheet(
    photo: str | Path,
    out: str | Path,
    conditions: str | Iterable[str | Condition] = "all",
    *,
    options: CorruptOptions,
) -> None:
    """Write the sheet. The random draws are those of a sweep where the folder is the class."""
    path, out = Path(photo).absolute(), Path(out)
    chosen, target = corrupted_only(conditions, options), find_device(options.device)
    if out.suffix.lower() not in FORMATS:
        raise UserError(f"One photo gives a contact sheet, so {out} must end in .png or .jpg.")
    if out.exists() and out.samefile(path):
        raise UserError(f"The sheet would replace the photo {out}. Give it another name.")
    claim([out])
    source = Photo(unicodedata.normalize("NFC", f"{path.parent.name}/{path.stem}"), path)
    images = load(source, frame_for(options, chosen, [source]), decoding_of([source], options))[
        None
    ]
    functions = ready_functions(options.corruptions, chosen, options.seed, images.shape[1:], 1)

    clean = _tile(images)
    rows: dict[str, list[tuple[str, Image.Image]]] = {}
    for c in chosen:
        tile = _tile(corrupted([source], images, c, options.seed, target, functions, jpeg=True))
        rows.setdefault(c.corruption, [("clean", clean)]).append((str(c), tile))
    with atomic(out) as file:
        _arrange(list(rows.values())).save(file, FORMATS[out.suffix.lower()], quality=95)


def _tile(images: np.ndarray) -> Image.Image:
    image = Image.fromarray(images[0])
    return ImageOps.contain(image, (MAX_TILE, MAX_TILE)) if max(image.size) > MAX_TILE else image


def _arrange(rows: list[list[tuple[str, Image.Image]]]) -> Image.Image:
    _, first = rows[0][0]
    width, height = max(first.width, MIN_CELL_WIDTH) + GAP, first.height + CAPTION
    sheet = Image.new("RGB", (GAP + width * max(map(len, rows)), height * len(rows) + GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for y, row in enumerate(rows):
        for x, (caption, tile) in enumerate(row):
            draw.text((GAP + x * width, y * height + 8), caption, "black")
            sheet.paste(tile, (GAP + x * width, y * height + CAPTION))
    return sheet

"""`--box`: each row of a label file is one crop of its photo, and an image of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ensdiv.data.files import Box
from ensdiv.data.pairing import counterparts
from ensdiv.data.photos import Photo
from ensdiv.errors import UserError

_NUMBER = re.compile(r"[+-]?\d{1,9}([.,]\d+)?(e-\d+|e\+?0*\d)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")
_CROP = re.compile(r"(.+)@(-?\d+)_(-?\d+)_(\d+)_(\d+)")
_SIZE = re.compile(r"width|height|(?<![a-z])b?[wh](?![a-z])")
_CENTRE = re.compile(r"cent(er|re)|mid|ctr|(?<![a-z])(c[xy]|[xy]_?c)(?![a-z])")
_ACROSS = re.compile(r"left|right|width|(?<![a-z])(c?x(min|max|c)?|w)(?![a-z])")
_DOWN = re.compile(r"top|bottom|height|(?<![a-z])(c?y(min|max|c)?|h)(?![a-z])")
_CORNERS, _CENTRED = "the top left and bottom right corners", "the centre and the size"


def check_order(headings: Sequence[str]) -> None:
    """Refuse box columns in another order, such as y first. They would give valid, wrong boxes."""
    for heading, own, other in zip(
        headings, [_ACROSS, _DOWN] * 2, [_DOWN, _ACROSS] * 2, strict=True
    ):
        if other.search(heading.lower()) and not own.search(heading.lower()):
            raise UserError(
                f"--box has {heading!r} in another column's place. Name the left, top, right and "
                "bottom in that order, as in x1,y1,x2,y2, or else x,y,width,height."
            )


def form_of(headings: Sequence[str]) -> str:
    """What the four columns hold, in words. Only their headings can tell."""
    first, _, *last = (heading.lower() for heading in headings)
    if not all(map(_SIZE.search, last)):
        return _CORNERS
    return _CENTRED if _CENTRE.search(first) else "the top left corner and the size"


def read_box(cells: Mapping[str, str], place: str) -> Box:
    """Parse a box from its four cells, which are keyed by heading."""
    for heading, cell in cells.items():
        if not _NUMBER.fullmatch(cell):
            raise UserError(f"{place} has {cell!r} as its {heading}. Give a number of pixels.")
    fractions = [cell for cell in cells.values() if not cell.isdecimal()]
    if fractions and all(map(_THOUSANDS.fullmatch, fractions)):
        raise UserError(
            f"{place} has {fractions[0]} among whole numbers. It may be thousands or a fraction. "
            "Write thousands without a separator, or round the box to whole pixels."
        )
    left, top, right, bottom = numbers = [float(cell.replace(",", ".")) for cell in cells.values()]
    if max(numbers) <= 1:
        raise UserError(
            f"{place} has the box {', '.join(cells.values())}, which is in shares of the photo. "
            "Multiply the boxes by its width and height, to give pixels."
        )
    form = form_of(list(cells))
    if form == _CENTRED:
        left, top = left - right / 2, top - bottom / 2
    if form != _CORNERS:
        right, bottom = left + right, top + bottom
    box = Box(round(left), round(top), round(right), round(bottom))  # as Pillow's `crop` rounds
    if box.right <= max(box.left, 0) or box.bottom <= max(box.top, 0):
        raise UserError(
            f"{place} has the box {', '.join(cells.values())}, which holds no pixel. Correct it. "
            "If the last two are a size, head them width and height."
        )
    return box


def crop_of(photo: Photo, box: Box) -> Photo:
    """One crop as a photo. The crops of a photo form a group, unless the user gave another."""
    id = f"{photo.id}@{'_'.join(map(str, box))}"
    return replace(photo, id=id, box=box, group=photo.group or photo.id)


def box_in(id: str) -> Box | None:
    found = _CROP.fullmatch(id)
    return Box(*map(int, found.groups()[1:])) if found else None


def find_again(ids: Sequence[str], photos: Sequence[Photo], where: object) -> list[Photo | None]:
    """Find in `photos` the photo or crop that each of a run's ids refers to."""
    listed = {photo.id: photo for photo in photos}

    def crop(id: str) -> Photo | None:
        name, box = id.rpartition("@")[0], box_in(id)
        photo = listed.get(name.partition("/")[2]) or listed.get(name)
        return crop_of(photo, box) if photo and box else None

    crops = list(map(crop, ids))
    if any(crops):
        return crops
    return [listed[name] if name else None for name in counterparts(ids, listed, where)]

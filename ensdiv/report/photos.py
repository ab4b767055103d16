"""Thumbnails of the images that a variant newly gets wrong."""

import base64
import hashlib
import io
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageOps

from ensdiv.analysis.join import Joined
from ensdiv.analysis.regressions import MOST, Damage, Lost, Mistake
from ensdiv.conditions import CLEAN, Condition
from ensdiv.data.decode import open_photo
from ensdiv.data.files import checksum, read
from ensdiv.data.run_frames import decode_frame, decoding_of, locate, read_from, with_fit
from ensdiv.errors import UserError
from ensdiv.formats.frame import Frame
from ensdiv.formats.report_files import PHOTOS
from ensdiv.options.corruptions import Given
from ensdiv.records import RunInfo
from ensdiv.storage import atomic
from ensdiv.tasks.parts import OUTLINED_SIZE

THUMBNAIL_SIZE = 128
MOST_THUMBNAILS = 500
"""The most on one page, beside those of the worst conditions. They take about 3 MB."""


@dataclass(frozen=True)
class Gallery:
    lost: Lost
    mistakes: Sequence[Mistake]
    """The mistakes that the page has room for."""
    sources: dict[int, bytes]
    """A JPEG of each image that is at hand."""
    uncorrupted: bool
    """Whether they show the clean photo in place of the corrupted one that the members saw."""
    unfitted: bool
    """Whether they show the whole photo, as the user's function that fitted it was not given."""


def frame_with(fit: Given, joined: Joined) -> Frame:
    """The runs' frame, with the function that made it. Imported runs have no frame."""
    info = next((run.info for run in joined.runs if run.info.frame.is_own), joined.runs[0].info)
    return with_fit(info, fit).frame


def galleries(
    joined: Joined, damages: Sequence[Damage], fitted: Frame | None = None
) -> list[tuple[Damage, dict[Condition, Gallery]]]:
    room = MOST_THUMBNAILS // (4 if joined.task.report.outline else 1)
    each = max(room // (sum(len(d.by_condition) for d in damages) or 1), 1)
    return [(damage, _galleries(joined, damage, each, fitted)) for damage in damages]


def _galleries(
    joined: Joined, damage: Damage, each: int, fitted: Frame | None
) -> dict[Condition, Gallery]:
    info = joined.variants[damage.case.variant].sources[0].run.info
    unfitted = info.frame.is_own and not (fitted or joined.task.report.outline)
    info = replace(info, frame=fitted) if fitted and info.frame.is_own else info
    shown = {
        condition: lost.mistakes[: MOST if condition == damage.condition else each]
        for condition, lost in damage.by_condition.items()
    }
    stored = {c: read_from(info, c) for c in shown}
    sources = {
        where: _thumbnails(
            joined,
            info,
            where,
            {m for c in shown if stored[c] == where for m in shown[c]},
            unfitted,
        )
        for where in dict.fromkeys(stored.values())
    }
    return {
        c: Gallery(
            damage.by_condition[c],
            mistakes,
            {m.image: sources[stored[c]][m] for m in mistakes if m in sources[stored[c]]},
            uncorrupted=c != stored[c],
            unfitted=unfitted and stored[c] == CLEAN,
        )
        for c, mistakes in shown.items()
    }


def _thumbnails(
    joined: Joined,
    info: RunInfo,
    condition: Condition,
    mistakes: Collection[Mistake],
    unfitted: bool,
) -> dict[Mistake, bytes]:
    """A JPEG for each mistake, unless its file is gone or is no longer the one that was swept."""
    root = info.data if condition == CLEAN else info.imagenet_c
    sources = {}
    # The run may be from another machine. The page then says that its photos are not at hand.
    with suppress(OSError, UserError):
        if root and mistakes:
            ids = {mistake: joined.images.ids[mistake.image] for mistake in mistakes}
            files = locate(root, condition, sorted(set(ids.values())))
            for mistake, id in ids.items():
                data = read(files[id]) if id in files else b""
                if not (data and mistake.checksum in (0, checksum(files[id], data))):
                    continue
                outline = joined.task.report.outline
                if outline:
                    photo = open_photo(data, files[id], decoding_of(info))
                    sources[mistake] = _jpeg(outline(photo, mistake.answer), OUTLINED_SIZE)
                elif unfitted and condition == CLEAN:
                    photo = open_photo(data, files[id], decoding_of(info))
                    sources[mistake] = _jpeg(photo, THUMBNAIL_SIZE)
                else:
                    frame = decode_frame(info, condition, files[id], data)
                    sources[mistake] = _jpeg(Image.fromarray(frame), THUMBNAIL_SIZE)
    return sources


def _jpeg(image: Image.Image, side: int) -> bytes:
    square, jpeg = ImageOps.pad(image, (side, side), color="grey"), io.BytesIO()
    square.save(jpeg, "JPEG", quality=70)
    return jpeg.getvalue()


def embedded(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def saved_beside(page: Path, jpeg: bytes) -> str:
    """Save a thumbnail and return its address. Its name is a hash, and so reveals nothing."""
    address = f"{PHOTOS}/{hashlib.sha256(jpeg).hexdigest()[:16]}.jpg"
    with atomic(page.parent / address) as scratch:
        scratch.write_bytes(jpeg)
    return address

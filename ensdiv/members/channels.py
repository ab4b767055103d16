"""The colour channels that a member takes."""

from ensdiv.errors import UserError
from ensdiv.formats.card import Channels
from ensdiv.formats.manifest import Source

LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)
"""Pillow's weights of red, green and blue. Their sum over 8-bit pixels is exact in FP32."""


def channels_of(source: Source, count: int) -> Channels:
    if count not in (1, 3):
        raise UserError(f"{source.member} takes {count} channels. A member takes three, or one.")
    if count == 1 and any(len(set(values)) > 1 for values in (source.mean or (), source.std or ())):
        raise UserError(
            f"{source.member} takes one channel. Give --mean and --std one number each."
        )
    return "grey" if count == 1 else "BGR" if source.bgr else "RGB"

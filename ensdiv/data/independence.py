"""Whether the images are independent samples. Mostly only the user can say."""

import re

from ensdiv.records import Images

UNSTATED = (
    "Nothing says whether the images are independent, and frames of one video or scene are not. "
    "Say which belong together, with --group or a groups array in imported logits. If each image "
    "stands alone, give --independent."
)

_IMAGENET_VALIDATION = re.compile(r"ilsvrc2012_val_\d+(_n\d{8})?")
_IMAGENET_TRAINING = re.compile(r"n\d{8}_\d+(_n\d{8})?")
_COCO = re.compile(r"(coco_(train|val)2014_)?\d{12}")
_LAST_OF_COCO = 581_929


def is_settled(images: Images) -> bool:
    """Whether the user need not be asked: the images are grouped, or are ImageNet's or COCO's."""
    if images.grouped:
        return True
    names = _file_names(images)
    if len(set(names)) < len(names):
        return False
    if images.truth and all(map(_COCO.fullmatch, names)):
        # A video's frames are often numbered so too, but are not strewn over COCO's range.
        numbers = [int(name[-12:]) for name in names]
        return min(numbers) + _LAST_OF_COCO / 2 < max(numbers) <= _LAST_OF_COCO
    return all(_IMAGENET_VALIDATION.fullmatch(n) or _IMAGENET_TRAINING.fullmatch(n) for n in names)


def is_imagenet_validation(images: Images) -> bool:
    return all(map(_IMAGENET_VALIDATION.fullmatch, _file_names(images)))


def _file_names(images: Images) -> list[str]:
    """An imported id may have kept its extension."""
    names = (id.rpartition("/")[2].lower() for id in images.ids)
    return [name.removesuffix(".jpeg").removesuffix(".jpg") for name in names]

"""A run's images and records, from files of logits."""

from pathlib import Path

import numpy as np

from ensdiv.conditions import Condition
from ensdiv.data.arrays import GROUPS, SLICE
from ensdiv.data.columns import check_slices, slice_of
from ensdiv.data.photos import Photo, images_of, stratified_sample
from ensdiv.errors import UserError
from ensdiv.options.data import LabelOptions
from ensdiv.options.sweep import ImportOptions
from ensdiv.records import Images, Run, score
from ensdiv.tasks.classification.scores.npz import read_outputs


class LogitFiles:
    """Files of logits. All are validated first, so that nothing is written if one is bad."""

    notes: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()

    def __init__(self, paths: list[Path], options: ImportOptions) -> None:
        if options.data or any(options.part(LabelOptions).values()):
            raise UserError(
                "Files of logits hold their own labels, groups and slices. Leave out the flags "
                "for those, and --data."
            )
        self.images, self.classes = _checked_images(paths)

    def write(self, run: Run, variant: str, condition: Condition, paths: list[Path]) -> None:
        logits = [read_outputs(path).ordered(run.images.ids) for path in paths]
        info = run.info_of(variant)
        for shard, span in enumerate(run.shards):
            values = np.stack([member[span] for member in logits])
            scores = score(
                values,
                run.images.labels[span],
                info.groups,
                info.group_combiners,
                list(info.members),
            )
            run.write(variant, condition, shard, scores, np.zeros(values.shape[1], "u4"), values)


def _checked_images(paths: list[Path]) -> tuple[Images, int]:
    """Validate the files. Return the images in the seeded order, and the number of classes."""
    first = read_outputs(paths[0])
    for path in paths[1:]:
        read_outputs(path).require_same_as(first)
    groups = first.columns.get(GROUPS, {})
    sliced = {key.removeprefix(SLICE): of for key, of in first.columns.items() if key != GROUPS}

    def photo(id: str) -> Photo:
        slices = dict(slice_of(column, values[id]) for column, values in sliced.items())
        return Photo(id, "", group=groups.get(id), slices=tuple(slices.items()))

    photos = stratified_sample(list(map(photo, first.labels)))
    check_slices(photos)
    return images_of(photos, first.labels), first.logits.shape[1]

"""Read the masks of a segmenter's photos."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.regression_set import RegressionSet
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.units import size_names
from ensdiv.options.data import DataOptions
from ensdiv.records import Images
from ensdiv.tasks import parts
from ensdiv.tasks.segmentation.labels.mask_files import LabelledMasks, label_masks


class Labels(parts.Labels):
    unit = "region"
    order_flag = "--class-names to `ensdiv export`, and the present order as --class-map"

    def read(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledMasks:
        lacking = {
            "--unlabelled": (options.unlabelled, "Give masks as --labels."),
            "--box": (options.box, "Leave it out."),
        }
        for flag, (given, fix) in lacking.items():
            if given:
                raise UserError(f"{flag} does not serve segmenters. {fix}")
        check_fit(options.fit, options.crop_pct)
        if chosen := RegressionSet.at(options.labels):
            options = replace(options, labels=chosen.labels(data))
            return chosen.among(self.read(data, export, options))
        if not export:
            return label_masks(data, options, None)
        return label_masks(data, options, export.classes, export.class_names)

    def describe(self, found: LabelledPhotos, export: Manifest | None) -> str:
        assert found.truth is not None
        labels = found.truth.counted[0]["label"]
        return f"{len(labels):,} regions of {len(np.unique(labels)):,} classes"

    def kinds(self, images: Images, among: np.ndarray) -> list[np.ndarray]:
        return [size_names(images.targets[among])]


def check_fit(fit: object, crop_pct: float | None) -> None:
    if fit == "crop" or crop_pct:
        raise UserError("A crop would cut labelled pixels off. Use --fit squash or letterbox.")

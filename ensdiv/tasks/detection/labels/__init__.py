"""Read the labels of a detector's photos."""

from pathlib import Path

import numpy as np

from ensdiv.data.columns import Columns
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.units import size_names
from ensdiv.options.data import DataOptions
from ensdiv.records import Images
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels.class_order import check_classes, shared_names
from ensdiv.tasks.detection.labels.objects import LabelledObjects, label_objects


class Labels(parts.Labels):
    unit, order_flag = "object", "--class-names"

    def read(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledObjects:
        lacking = {
            "--unlabelled": (options.unlabelled, "Give --labels."),
            "--box": (options.box, "Leave it out: --labels has the boxes."),
            "--imagenet-c": (
                options.imagenet_c,
                "Let the corruptions be generated, or run the detectors on those files yourself "
                "and use `ensdiv import`.",
            ),
        }
        for flag, (given, fix) in lacking.items():
            if given:
                raise UserError(f"{flag} does not serve detectors. {fix}")
        check_fit(options.fit, options.crop_pct)
        heads = export.heads if export else {}
        found = label_objects(
            data, options.labels, options.class_map, Columns.of(options), shared_names(heads)
        )
        check_classes(heads, found.truth)
        return found

    def describe(self, found: LabelledPhotos, export: Manifest | None) -> str:
        assert found.truth is not None
        return f"{len(found.truth.counted[0]):,} objects of {len(found.truth.names):,} classes"

    def kinds(self, images: Images, among: np.ndarray) -> list[np.ndarray]:
        return [size_names(images.targets[among])]


def check_fit(fit: str | None, crop_pct: float | None) -> None:
    if fit == "crop" or crop_pct:
        raise UserError("A crop would cut labelled objects off. Use --fit letterbox or squash.")

"""Read the labels of a detector's photos."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ensdiv.data.columns import Columns
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.regression_set import RegressionSet
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.metrics.units import size_names
from ensdiv.options.data import DataOptions
from ensdiv.records import Images
from ensdiv.records.boxes import Detections, Truth
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels import model_labels
from ensdiv.tasks.detection.labels.class_order import check_classes
from ensdiv.tasks.detection.labels.objects import label_objects


class Labels(parts.Labels):
    unit, order_flag = "object", "--class-names"

    def read(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledPhotos:
        if options.box:
            raise UserError("--box does not serve detectors. Leave it out: --labels has the boxes.")
        if options.ignore:
            raise UserError("--ignore is for masks. Leave it out.")
        check_fit(options.fit, options.crop_pct)
        if chosen := RegressionSet.at(options.labels):
            options = replace(options, labels=chosen.labels(data))
            return chosen.among(self.read(data, export, options))
        heads, columns = export.heads if export else {}, Columns.of(options)
        if options.unlabelled:
            if options.labels or options.class_map:
                raise UserError(
                    "--unlabelled leaves no use for --labels or --class-map. Give one of them."
                )
            return model_labels.unlabelled(data, heads, columns)
        if options.labels and Path(options.labels, "run.json").is_file():
            found = model_labels.of_run(data, Path(options.labels), columns)
        else:
            found = label_objects(data, options.labels, options.class_map, columns, heads)
        assert isinstance(found.truth, Truth)
        check_classes(heads, found.truth)
        return found

    def from_answers(self, images: Images, scores: Detections, rows: list[int]) -> Images:
        return model_labels.labelled_by(images, scores.boxes[-1, rows])

    def describe(self, found: LabelledPhotos, export: Manifest | None) -> str:
        assert found.truth is not None
        return f"{len(found.truth.counted[0]):,} objects of {len(found.truth.names):,} classes"

    def kinds(self, images: Images, among: np.ndarray) -> list[np.ndarray]:
        return [size_names(images.targets[among])]


def check_fit(fit: object, crop_pct: float | None) -> None:
    if fit == "crop" or crop_pct:
        raise UserError("A crop would cut labelled objects off. Use --fit letterbox or squash.")

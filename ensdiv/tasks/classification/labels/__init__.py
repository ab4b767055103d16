"""Read the labels of a classifier's photos."""

from dataclasses import replace
from pathlib import Path

from ensdiv.data.columns import Columns
from ensdiv.data.labelled import LabelledPhotos
from ensdiv.data.regression_set import RegressionSet
from ensdiv.errors import UserError
from ensdiv.formats.manifest import Manifest
from ensdiv.options.data import DataOptions
from ensdiv.records import Images, Scores
from ensdiv.tasks import parts
from ensdiv.tasks.classification.labels.photos import label_photos

ONE_OUTPUT = (
    "An earlier ensdiv exported these members with one class, so they are right whatever they "
    "compute. Repeat `ensdiv export`, which makes a yes or no into two classes, and sweep again."
)


class Labels(parts.Labels):
    def read(
        self, data: str | Path, export: Manifest | None, options: DataOptions
    ) -> LabelledPhotos:
        if options.ignore:
            raise UserError("--ignore is for masks. Leave it out.")
        classes, names = (export.classes, export.class_names) if export else (None, None)
        if classes == 1:
            raise UserError(ONE_OUTPUT)
        if chosen := RegressionSet.at(options.labels):
            return chosen.classified(data, classes, options.slices or ())
        return label_photos(
            data,
            classes,
            names,
            options.labels,
            options.class_map,
            options.unlabelled,
            Columns.of(options),
        )

    def from_answers(self, images: Images, scores: Scores, rows: list[int]) -> Images:
        return replace(images, labels=scores.top[-1, rows].astype("i8"))

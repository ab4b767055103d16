"""Read a detector, and give its graph from frames to outputs."""

from collections.abc import Iterable, Mapping
from functools import partial

from ensdiv.corruptions import own_code
from ensdiv.errors import UserError, unknown
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Source
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.options.frame import FitOptions, Size
from ensdiv.quantize.distance import Distance, box_distance
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels import check_fit
from ensdiv.tasks.detection.members.box_heads import FORMS, Form
from ensdiv.tasks.detection.members.detector import Detector


class Members(parts.Members):
    def load_graph(self, path: str, source: Source) -> OwnOnnx:
        form = str(source.form)
        if form != "detr" and not source.is_onnx:
            raise UserError(
                f"{source.model} is neither an ONNX file nor a DETR. Export it with "
                "torch.onnx.export, with raw heads, and give that file."
            )
        if form in FORMS:
            return Detector(path, source, FORMS[form])
        if ":" not in form:
            raise unknown("detector", form, [*FORMS, "MODULE:FUNCTION"])
        return Detector(path, source, Form(own_code.load(form)))

    def check_classes(self, classes: Mapping[str, parts.Classes]) -> None:
        """They may differ, as they are matched by name."""

    def frame(self, largest: Size, sizes: Iterable[Size], options: FitOptions) -> Frame:
        check_fit(options.fit, options.crop_pct)
        return Frame(largest, "letterbox", top_left=True).overridden(options)

    def distance(self, card: Card) -> Distance:
        assert card.head
        return partial(box_distance, card.head.candidates)

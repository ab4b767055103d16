"""Read a detector, and give its graph from frames to outputs."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from ensdiv import own_code
from ensdiv.errors import UserError, unknown
from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Source
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.options.frame import FitOptions, Size
from ensdiv.quantize.distance import Distance
from ensdiv.tasks import parts
from ensdiv.tasks.detection.labels import check_fit
from ensdiv.tasks.detection.members.detector import Detector
from ensdiv.tasks.detection.members.distance import box_distance, matched_distance
from ensdiv.tasks.detection.members.forms import ALIASES, FORMS, Form
from ensdiv.tasks.detection.members.metadata import stated_form
from ensdiv.tasks.detection.members.transformers_detr import is_detr


class Members(parts.Members):
    def recognised(self, source: Source) -> Source:
        with suppress(Exception):  # Loading the member says what is wrong with its file.
            if source.is_onnx:
                model = ir.load(source.model, format="protobuf")
                return replace(source, detector=stated_form(model))
            if is_detr(source.model):
                return replace(source, detector="detr")
        return source

    def load_graph(self, path: str, source: Source) -> OwnOnnx:
        form = ALIASES.get(str(source.form), str(source.form))
        if form != "detr" and not source.is_onnx:
            raise UserError(
                f"{source.model} is neither an ONNX file nor a DETR. Export it as its makers "
                "describe, or with torch.onnx.export, and give that file."
            )
        if form in FORMS:
            return Detector(path, replace(source, detector=form), FORMS[form])
        if ":" not in form:
            raise unknown("detector", form, [*FORMS, "MODULE:FUNCTION"])
        decode = own_code.load(form)
        return Detector(path, source, Form(lambda trial: decode))

    def check_classes(self, classes: Mapping[str, parts.Classes]) -> None:
        """They may differ, as they are matched by name."""

    def frame(self, largest: Size, cards: Iterable[Card], options: FitOptions) -> Frame:
        """Where no member wants bars, the photo fills the frame, and is resized only once."""
        check_fit(options.fit, options.crop_pct)
        fills = all(card.head and card.head.stretches for card in cards)
        return Frame(largest, "squash" if fills else "letterbox", top_left=True).overridden(options)

    def distance(self, card: Card) -> Distance:
        assert card.head
        return partial(matched_distance if card.unordered else box_distance, card.head.candidates)

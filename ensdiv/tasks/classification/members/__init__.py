"""Read a classifier, and give its graph from frames to outputs."""

from collections.abc import Iterable
from dataclasses import replace

from ensdiv.formats.card import Card
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Source
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.options.frame import FitOptions, Size
from ensdiv.quantize.distance import Distance, kl
from ensdiv.tasks import parts
from ensdiv.tasks.classification.members import classifier
from ensdiv.tasks.classification.members.onnx_classifier import OnnxClassifier


class Members(parts.Members):
    def load_graph(self, path: str, source: Source) -> OwnOnnx:
        return OnnxClassifier(path, source)

    def load(self, source: Source) -> parts.Member:
        return super().load(source) if source.is_onnx else classifier.load(source)

    def frame(self, largest: Size, cards: Iterable[Card], options: FitOptions) -> Frame:
        frame = Frame(largest).overridden(options)
        # A member that would get the whole photo alone, or that is not square, keeps its sides.
        alone = (Frame(card.frame_size).overridden(options).method for card in cards)
        if frame.method == "crop" and "squash" in alone:
            return replace(frame, fit="squash")
        return frame

    def distance(self, card: Card) -> Distance:
        return kl

"""A user's own ONNX classifier."""

from dataclasses import replace
from functools import cache

import torch
from timm.data import ImageNetInfo

from ensdiv.errors import UserError
from ensdiv.formats.card import Card
from ensdiv.formats.frame import IMAGENET_SIZE
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.head import MULTI_LABEL, ONE_SCORE, as_rows, drop_squashing
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import OwnOnnx
from ensdiv.members.wrong_kind import ONE_ROW
from ensdiv.options.frame import spell


class OnnxClassifier(OwnOnnx):
    def _take_the_head(self) -> None:
        path, outputs = self._path, [str(value.name) for value in self._model.graph.outputs]
        if len(outputs) > 1:
            raise UserError(
                f"{path} has {len(outputs)} outputs: {', '.join(outputs)}. Only one can be judged, "
                f"so choose it, as in --output {outputs[0]}. {ONE_ROW}"
            )
        squashing, logits = drop_squashing(self._model.graph, path) or (None, None)
        self._had_sigmoid = squashing == "Sigmoid"
        self._one_score = self._shape_the_head() == 1
        if self._had_sigmoid and not self._one_score:
            raise UserError(
                f"{path} ends in a Sigmoid, as a multi-label model does. {MULTI_LABEL} If each "
                f"image has exactly one class, judge the scores before it with --output {logits}."
            )
        output = self._free_the_batch()
        if not self._one_score and _add_up_to_one(output):
            raise UserError(f"{path} gives probabilities. Export it without its softmax.")
        is_unsaid = not (squashing or self._one_score or self._source.options.get("output"))
        if is_unsaid and output.min() >= 0 and output.max() <= 1:
            raise UserError(
                f"{path} gives scores from 0 to 1, as a multi-label model does. {MULTI_LABEL} If "
                f"they are the logits of one class an image, say so with --output {outputs[0]}."
            )
        self.classes: int = output.shape[1]
        self.width = self.classes
        self.class_names = default_names(self.classes)

    def _shape_the_head(self) -> int:
        """Make `_model` give [batch, classes]. Returns the number of scores that it had."""
        path, size = self._path, self.size or IMAGENET_SIZE
        try:
            given = self(torch.from_numpy(synthetic_images(3, size=size)))
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            and_size = "" if self.size else ", and give its --input-size"
            raise UserError(
                f"{path} does not run on one image of {spell(size)}: {error}\nExport it with a "
                f"dynamic batch, or a batch of 1{and_size}."
            ) from error
        if len(given) != 3 or given[0].squeeze().ndim > 1:
            raise UserError(
                f"{path} gives {list(given.shape)} for 3 images, not [3, classes], so it is "
                f"{'a segmenter' if given.ndim == 4 else 'no classifier'}. {ONE_ROW}"
            )
        scores = given[0].numel()
        if given.shape != (3, scores) or scores == 1:
            as_rows(self._model.graph, scores)
            self._model = self._as_it_came = tidy(self._model)
            self._sessions.clear()
        return scores

    @property
    def card(self) -> Card:
        card = super().card
        is_square = card.size[0] == card.size[1]
        return replace(
            card,
            weights=card.weights + (", without its final Sigmoid" if self._had_sigmoid else ""),
            assumed=(*card.assumed, ONE_SCORE) if self._one_score else card.assumed,
            imagenet=bool(self.class_names) and not self._source.size and is_square,
        )

    def _changes(self) -> list[object]:
        return ["logits"] if self._had_sigmoid or self._one_score else []


def _add_up_to_one(scores: torch.Tensor) -> bool:
    return bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 0.05)


@cache
def default_names(classes: int) -> tuple[str, ...] | None:
    """A head of 1,000 classes that does not name them is taken to be ImageNet's."""
    return tuple(ImageNetInfo("imagenet-1k").label_names()) if classes == 1000 else None

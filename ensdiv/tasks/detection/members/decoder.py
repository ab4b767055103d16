"""A form's function, checked and made ready to be traced into a detector's graph."""

from math import prod

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from ensdiv.errors import UserError
from ensdiv.storage import digest
from ensdiv.tasks.detection.members.box_heads import Candidates, Decode
from ensdiv.tasks.detection.members.forms import Misfit, Trial


class Decoder(nn.Module):
    """From a network's raw outputs, as one row, to boxes as shares of its input, and scores."""

    def __init__(self, decode: Decode, trial: Trial) -> None:
        super().__init__()
        self.decode, self.size = decode, trial.size
        self.shapes = [output.shape[1:] for output in trial.outputs]
        self.width = sum(map(prod, self.shapes))
        self._tried = torch.cat([x.reshape(len(x), -1) for x in trial.outputs], 1)
        self.candidates, self.classes = self._validated()
        self.eval()

    def forward(self, raw: Tensor) -> Candidates:
        boxes, scores = self.decode(self._outputs(raw), self.size)
        return boxes / torch.tensor([self.size[1], self.size[0]] * 2, dtype=torch.float32), scores

    def unread(self) -> list[int]:
        """The indices of the outputs that have no effect on any box or score."""
        expected, found = as_row(*self(self._tried.clone())), []
        for i in range(len(self.shapes)):
            raw = self._tried.clone()
            self._outputs(raw)[i].uniform_(generator=torch.Generator().manual_seed(0))
            if torch.equal(as_row(*self(raw)), expected):
                found.append(i)
        return found

    def digest(self) -> str:
        """Of the operators and constants that `decode` runs. Its outputs would differ by CPU."""
        try:
            trace = make_fx(self)(torch.zeros(2, self.width))
        except RuntimeError as error:
            raise UserError(
                f"The --detector function cannot be traced: {str(error).splitlines()[0]}\nUse only "
                "tensor operations in it, with no branch on their values."
            ) from error
        constants = (node.target for node in trace.graph.nodes if node.op == "get_attr")
        return digest(trace.code, [getattr(trace, name).tolist() for name in constants])

    def _outputs(self, raw: Tensor) -> list[Tensor]:
        parts = zip(raw.split([prod(shape) for shape in self.shapes], 1), self.shapes, strict=True)
        return [part.unflatten(1, shape) for part, shape in parts]

    def _validated(self) -> tuple[int, int]:
        """The numbers of candidates and of classes."""
        images = len(self._tried)
        try:
            boxes, scores = self.decode(self._outputs(self._tried.clone()), self.size)
            fits = scores.ndim == 3 and boxes.shape == (images, scores.shape[1], 4)
        except (Exception, SystemExit) as error:
            raise Misfit(f"{type(error).__name__}: {error}") from error
        if not (fits and len(scores) == images and torch.is_tensor(scores) and scores.numel()):
            raise Misfit(
                "it must return tensors of [batch, candidate, 4] and [batch, candidate, class]"
            )
        if not (boxes.abs().max() < 1e3 * max(self.size) and (scores - 0.5).abs().max() < 0.51):
            raise Misfit(
                "the scores are not from 0 to 1, or the boxes lie far off the image, as when the "
                "graph has decoded them already"
            )
        return scores.shape[1], scores.shape[2]


def as_row(boxes: Tensor, scores: Tensor) -> Tensor:
    """The row that `Head` describes."""
    return torch.cat([boxes.flatten(1), scores.flatten(1)], 1)

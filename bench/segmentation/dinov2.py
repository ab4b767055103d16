"""Write DINOv2-small with a linear head as a user's ONNX segmenter, which gives a 16x16 grid.

python -m bench.segmentation.dinov2 HEAD.safetensors OUT.onnx
"""

from pathlib import Path

import onnx_ir as ir
import torch
import typer
from safetensors.torch import load_file
from transformers import AutoModel

from ensdiv.members.trace import traced

SIDE, PATCH = 224, 14


class Segmenter(torch.nn.Module):
    def __init__(self, head: Path) -> None:
        super().__init__()
        self.net = AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
        weights = load_file(head)
        self.head = torch.nn.Linear(*reversed(weights["weight"].shape))
        self.head.load_state_dict(weights)
        # The position embeddings are resized once here, and not for each image.
        embeddings = self.net.embeddings
        tokens = torch.zeros(1, 1 + (SIDE // PATCH) ** 2, self.head.in_features)
        places = embeddings.interpolate_pos_encoding(tokens, SIDE, SIDE).detach()
        embeddings.position_embeddings = torch.nn.Parameter(places)
        embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        patches = self.net(images).last_hidden_state[:, 1:]
        return self.head(patches).unflatten(1, (SIDE // PATCH, SIDE // PATCH))


def main(head: Path, out: Path) -> None:
    ir.save(traced(Segmenter(head), torch.zeros(2, 3, SIDE, SIDE), "DINOv2"), out)


if __name__ == "__main__":
    typer.run(main)

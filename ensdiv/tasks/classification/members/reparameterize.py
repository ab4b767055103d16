"""RepVGG and its kin train with parallel branches, which are merged into one layer to deploy.

The two forms compute the same in FP32. But the merged weights have outliers that the branches
lack, so only that form shows what INT8 loses.
"""

import torch
from timm.utils import reparameterize_model
from torch import nn

from ensdiv.errors import UserError
from ensdiv.options.frame import Size

_METHODS = ("fuse", "reparameterize", "switch_to_deploy")


def count_layers(net: nn.Module) -> int:
    return sum(isinstance(module, nn.Conv2d | nn.Linear) for module in net.modules())


def merged(net: nn.Module) -> nn.Module | None:
    """A copy in the deployed form, or None if it has only one form."""
    if not any(hasattr(module, method) for module in net.modules() for method in _METHODS):
        return None
    deployed = reparameterize_model(net.eval())
    return deployed.eval() if deployed.state_dict().keys() != net.state_dict().keys() else None


def had_branches(net: nn.Module, deployed: nn.Module) -> bool:
    """Whether merging did more than fold batch norms. In RepGhost, a batch norm is a branch."""
    is_repghost = any(hasattr(module, "switch_to_deploy") for module in net.modules())
    return is_repghost or count_layers(deployed) < count_layers(net)


@torch.no_grad()
def require_same(trained: nn.Module, deployed: nn.Module, channels: int, size: Size) -> None:
    images = torch.randn(1, channels, *size, generator=torch.Generator().manual_seed(0))
    before, after = trained(images), deployed(images)
    if (before - after).abs().max() > 0.01 * before.abs().max():
        raise UserError(
            f"Merging the branches of {type(trained).__name__} changes its logits. Try another "
            "release of timm, or give the network that you deploy as an ONNX file."
        )

"""timm to ONNX, in each precision."""

from ensdiv.export.folder import export

__all__ = ["export"]

"""One interface to TensorRT, ONNX Runtime and PyTorch. Each is imported only when it is used."""

from ensdiv.runners.backend import Backend, choose_backend
from ensdiv.runners.runner import CudaRunner, ModelId, Runner, infer

__all__ = ["Backend", "CudaRunner", "ModelId", "Runner", "choose_backend", "infer"]

"""Choose a back end and a device, say why, and open runners on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ensdiv.device import cpu, cuda
from ensdiv.errors import UserError, unknown
from ensdiv.formats.hardware import Hardware, is_module, with_power_mode
from ensdiv.formats.manifest import TF32, Exported, Manifest, number_format, verified
from ensdiv.options.export import LARGEST_BATCH
from ensdiv.records import Execution
from ensdiv.runners import tensorrt
from ensdiv.runners.runner import ModelId, Runner

BACKENDS = ("tensorrt", "onnxruntime", "torch")
_SPELLINGS = {"trt": "tensorrt", "ort": "onnxruntime", "onnx": "onnxruntime", "pytorch": "torch"}

TF32_FROM = 80

SIMULATION = 2
"""Raise it when `graph.simulation` computes something else, so that its units are redone."""

THREADS_FROM_MACS = 2e6
"""A smaller member costs less than decoding its image, so more threads only wait for each other."""


@dataclass(frozen=True)
class Backend:
    name: str
    gpu: cuda.Gpu | None
    reason: str = "You asked for it."
    compiles: bool = False
    """Whether PyTorch puts timm's modules through `torch.compile`."""

    @property
    def device(self) -> str:
        return str(self.gpu or "CPU")

    @property
    def hardware(self) -> Hardware | None:
        return self.gpu.hardware if self.gpu else None

    @property
    def cpu_model(self) -> str | None:
        """The CPU's model. It is not part of `device`, so a run can be resumed on another CPU."""
        return None if self.gpu else cpu.model_name()

    def __str__(self) -> str:
        return f"{self.name} on the {with_power_mode(self.device, self.hardware)}"

    def execution(self, manifest: Manifest, member: str, precision: str) -> Execution:
        graph = manifest.graph(member, precision)
        ran = number_format(precision), self.name, self.device
        if self.name == "tensorrt":
            assert graph.engine is not None
            return Execution(*ran, False, graph.engine.sha256, graph.engine.tensorrt, graph.sha256)
        exported = manifest.members[member]
        artefact = exported.weights if self._runs_timm(exported, precision) else graph.sha256
        version, simulated = (
            str(import_module(self.name).__version__),
            not self._is_native(precision),
        )
        if simulated:
            version += f", simulation {SIMULATION}"
        return Execution(*ran, simulated, artefact, version, graph.sha256)

    def executions(
        self, manifest: Manifest, variants: Iterable[str]
    ) -> dict[str, dict[str, Execution]]:
        return {
            name: {
                m: self.execution(manifest, m, manifest.precisions(name)[m])
                for m in manifest.members
            }
            for name in variants
        }

    def largest_batch(self, manifest: Manifest, keys: Iterable[ModelId], asked: int | None) -> int:
        """The largest batch that all the engines take. Raise if `asked` is above it."""
        engines = [manifest.graph(*key).engine for key in keys if self.name == "tensorrt"]
        most = min((engine.max_batch for engine in engines if engine), default=LARGEST_BATCH)
        if asked and asked > most:
            raise UserError(
                f"The batch is {asked}, but the engines take at most {most}. Lower it, or run "
                f"`ensdiv build` with --max-batch {asked}."
            )
        return most

    def load(self, folder: Path, manifest: Manifest, keys: Iterable[ModelId]) -> dict[ModelId, Any]:
        """Each member's weights, where they will run, in the form that `runners` takes."""
        return {key: self._load(folder, manifest, *key) for key in keys}

    def runners(
        self,
        loaded: Mapping[ModelId, Any],
        batch: int,
        classes: int | Mapping[str, int],
        role: str = "compute",
    ) -> dict[ModelId, Runner]:
        """A runner for each member. On a GPU they use this `role`'s stream, and share activations.

        If `classes` gives each member's output width, only those of one width share them.
        """
        if not self.gpu:
            return dict(loaded)
        if not isinstance(classes, int):
            alike: dict[ModelId, Runner] = {}
            for width in dict.fromkeys(classes[member] for member, _ in loaded):
                some = {key: weights for key, weights in loaded.items() if classes[key[0]] == width}
                alike |= self.runners(some, batch, width, role)
            return {key: alike[key] for key in loaded}
        members, how = list(loaded.values()), (batch, classes, cuda.stream(role))
        made: Sequence[Runner]
        if self.name == "tensorrt":
            made = tensorrt.runners(members, *how)
        elif self.name == "onnxruntime":
            from ensdiv.runners import onnxruntime

            tf32: Any = "native" if self._is_native(TF32) else "simulated"
            made = [
                onnxruntime.cuda_runner(path, shape, *how, tf32=tf32 if precision == TF32 else None)
                for (_, precision), (path, shape) in loaded.items()
            ]
        else:
            from ensdiv.runners import pytorch

            made = pytorch.cuda_runners(members, *how)
        return dict(zip(loaded, made, strict=True))

    def open(
        self, folder: Path, manifest: Manifest, member: str, precision: str, batch: int
    ) -> Runner:
        """Load one member, and return its runner."""
        loaded = self.load(folder, manifest, [(member, precision)])
        return self.runners(loaded, batch, manifest.widths)[member, precision]

    def _load(self, folder: Path, manifest: Manifest, member: str, precision: str) -> Any:
        """Load one member. For a GPU, the result carries the frame's shape, to size the input."""
        graph, shape = manifest.graph(member, precision), manifest.frame.shape
        if self.name == "tensorrt":
            assert graph.engine is not None
            return tensorrt.LoadedEngine(tensorrt.library(), verified(folder, graph.engine), shape)
        if self.name == "onnxruntime":
            from ensdiv.runners import onnxruntime

            path = verified(folder, graph)  # A CUDA session is made for one batch size.
            if self.gpu:
                return path, shape
            threads = 1 if sum(graph.macs.values()) < THREADS_FROM_MACS else None
            return onnxruntime.cpu_runner(path, precision, threads=threads)

        from ensdiv.runners import pytorch

        exported, device = manifest.members[member], "cuda" if self.gpu else "cpu"
        with pytorch.memory_errors():
            if self._runs_timm(exported, precision):
                model = pytorch.as_timm_module(exported, manifest.frame, precision, device)
                model = pytorch.compiled(model) if self.compiles else model
            else:
                simulated = None if self._is_native(precision) else precision
                model = pytorch.as_graph(verified(folder, graph), device, simulated)
        if precision == TF32 and self._is_native(TF32):
            model = pytorch.in_tf32(model)
        return (model, shape) if self.gpu else pytorch.cpu_runner(model)

    def _is_native(self, precision: str) -> bool:
        if precision == TF32 and self.gpu:
            return int(self.gpu.capability.removeprefix("SM")) >= TF32_FROM
        return precision == "fp32" or (precision == "fp16" and self.gpu is not None)

    def _runs_timm(self, member: Exported, precision: str) -> bool:
        """Whether to run timm's own module. It cannot keep single tensors of FP16 in FP32."""
        too_large = precision == "fp16" and member.graphs[precision].too_large
        needs_graph = member.source.is_onnx or member.source.form or too_large
        return self.name == "torch" and self._is_native(precision) and not needs_graph


def choose_backend(name: str = "auto", device: str = "auto") -> Backend:
    """What was asked for, or an error. `auto` takes the GPU if there is one, and TensorRT on it."""
    name, device = _SPELLINGS.get(name.lower(), name.lower()), device.lower()
    if name not in ("auto", *BACKENDS):
        raise unknown("back end", name, ("auto", *BACKENDS))
    if device not in ("auto", "cpu", "cuda"):
        raise unknown("device", device, ("auto", "cpu", "cuda"))
    gpu = None if device == "cpu" else cuda.find_gpu()
    if device == "cuda" and not gpu:
        raise UserError(f"--device cuda needs a GPU, and {cuda.why_no_gpu()}. See `ensdiv doctor`.")

    if name != "auto":
        if problem := why_unusable(name, gpu):
            raise UserError(f"The {name} back end cannot run. {problem} See `ensdiv doctor`.")
        return Backend(name, gpu)

    # On a GPU, PyTorch's fused attention and cuDNN's FP16 kernels come before ONNX Runtime's.
    order = ("tensorrt", "torch", "onnxruntime") if gpu else ("onnxruntime", "torch")
    reasons = []
    if not gpu:
        cause = cuda.why_no_gpu() if device == "auto" else "--device is cpu"
        reasons.append(f"No GPU is used: {cause}.")
    for candidate in order:
        problem = why_unusable(candidate, gpu)
        if not problem:
            return Backend(candidate, gpu, " ".join(reasons) or "It is what the targets run.")
        reasons.append(problem)
    raise UserError(f"No back end can run. {' '.join(reasons)} See `ensdiv doctor`.")


def why_unusable(name: str, gpu: cuda.Gpu | None) -> str | None:
    """The cause and its fix, or None if the back end can run on this GPU, or on the CPU."""
    if name == "tensorrt":
        if not gpu:
            return f"TensorRT needs a GPU, and {cuda.why_no_gpu() or '--device is cpu'}."
        try:
            tensorrt.library()
        except UserError as error:
            return f"{str(error).rstrip('.')}."
    elif name == "torch":
        if not (find_spec("torch") and find_spec("timm")):
            return "PyTorch or timm is not installed. Run: pip install torch timm."
        if gpu and not torch_has_cuda():
            return "This PyTorch cannot use the GPU. Install a CUDA build, or pass --device cpu."
    else:
        on_jetson = gpu and is_module(gpu.name)  # PyPI's onnxruntime-gpu is not built for it.
        build = "NVIDIA's build for this JetPack" if on_jetson else "onnxruntime-gpu"
        if not find_spec("onnxruntime"):
            fix = f"Install {build}" if on_jetson else f"Run: pip install {build}"
            return f"ONNX Runtime is not installed. {fix}."
        import onnxruntime

        if gpu and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            return f"This ONNX Runtime has no CUDA. Install {build}, or pass --device cpu."
    return None


def torch_has_cuda() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()

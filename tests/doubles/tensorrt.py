"""TensorRT's runtime, specced from its real classes, that enforces the documented call order.

An "engine" names its ONNX file, and ONNX Runtime computes it when the stream gets there. The
builder is a double too; tests/build/test_compile.py covers the real one.
"""

import json
import weakref
from functools import partial
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import onnx_ir as ir

from ensdiv.device import cuda
from ensdiv.graph.layers import precision_of, products
from ensdiv.runners.onnxruntime import cpu_session
from tests.doubles.cuda_runtime import view

# As TensorRT 10's inspector spells them.
FORMATS = {
    "fp32": "Row major linear FP32",
    "fp16": "Channel major FP16 format where channel % 8 == 0",
    "int8": "Thirty-two wide channel vectorized row major Int8 format",
}


def double(kind, **methods):
    mock = create_autospec(kind, instance=True, spec_set=True)
    for name, method in methods.items():
        getattr(mock, name).side_effect = method
    return mock


class Plain:
    """A double without a mock's cycles, so that it dies as soon as the product lets go of it."""

    def __init__(self, kind, **methods):
        assert set(methods) <= set(dir(kind))
        vars(self).update(methods)


class FakeTensorRT:
    """Stands for TensorRT 10, or for RTX once `rtx` is set."""

    def __init__(self, real, gpu):
        self._real, self._gpu = real, gpu
        self.__version__ = "10.3.0"
        self.rtx = False
        self.has_int8 = True
        self.unbuildable, self.warning = (), None
        """The names of graphs that the builder fails on, and what it says of every graph."""
        self.weight_bytes, self.activation_bytes = 1, 1000
        """What an engine takes on the device, and what a context needs for each image."""
        self.fault, self.faulty = lambda logits: logits, "logits"
        """What is done to an output, and to which."""
        self.shapes_run, self.configs, self.caches_read, self.engines_built = set(), [], [], []

    def __getattr__(self, name):
        if name == "ComputeCapability" and not self.rtx:
            raise AttributeError(name)
        return getattr(self._real, name)

    def Builder(self, logger):
        real, engine = self._real, {}
        self._building = engine
        self.engines_built.append(engine)

        def network(flags):
            assert flags == 1 << int(real.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
            return double(real.INetworkDefinition)

        def config():
            cache = double(real.ITimingCache, serialize=lambda: b"timings")
            self.configs.append(
                double(
                    real.IBuilderConfig,
                    create_timing_cache=lambda data: self.caches_read.append(data) or cache,
                    get_timing_cache=lambda: cache,
                )
            )
            return self.configs[-1]

        def set_shape(name, least, usual, most):
            engine.setdefault("inputs", {})[name] = least[1:]
            engine.update(least=least[0], usual=usual[0], most=most[0])

        def serialized(network, config):
            if self.warning:
                logger.log(real.ILogger.Severity.WARNING, self.warning)
            if Path(engine["graph"]).name not in self.unbuildable:
                return json.dumps(engine).encode()
            logger.log(real.ILogger.Severity.ERROR, "Could not infer output types for dequantize")
            return None

        return double(
            real.Builder,
            create_network=network,
            create_builder_config=config,
            create_optimization_profile=lambda: double(
                real.IOptimizationProfile, set_shape=set_shape
            ),
            build_serialized_network=serialized,
        )

    def OnnxParser(self, network, logger):
        return double(
            self._real.OnnxParser,
            parse_from_file=lambda path: self._building.update(graph=path) or True,
        )

    def Runtime(self, logger):
        assert isinstance(logger, self._real.ILogger)
        return Plain(self._real.Runtime, deserialize_cuda_engine=partial(self._engine, logger))

    def _engine(self, logger, data):
        try:
            weights = cuda.empty((self.weight_bytes,), "u1")
        except cuda.OutOfMemory:
            logger.log(self._real.ILogger.Severity.ERROR, "Cuda Runtime (out of memory)")
            return None
        real, engine = self._real, json.loads(data)
        path = Path(engine["graph"])
        # A joined graph's name has no precision, and any but FP32 and FP8 is simulated alike.
        compute = cpu_session(path, path.stem.partition(".")[2].rpartition(".")[2] or "int8")

        def information(format):
            assert format == real.LayerInformationFormat.JSON
            layers = [
                {
                    "Name": f"{node.name} + relu",
                    "LayerType": "CaskConvolution",
                    "Inputs": [
                        {
                            "Format/Datatype": FORMATS[
                                precision_of(node) if self.has_int8 else "fp16"
                            ]
                        }
                    ],
                    "Metadata": f"[ONNX Layer: {node.name}]\x1f[ONNX Layer: relu]",
                }
                for node in products(ir.load(path).graph)
                if not node.name.startswith("combiner/")  # Those have no declared type.
            ]
            return json.dumps({"Layers": layers})

        def context(setting):
            if self.rtx:
                eager = real.DynamicShapesKernelSpecializationStrategy.EAGER
                assert setting.dynamic_shapes_kernel_specialization_strategy == eager
                [setting] = setting.set_execution_context_allocation_strategy.call_args.args
            assert setting == real.ExecutionContextAllocationStrategy.USER_MANAGED
            return Context(self, engine, compute, weakref.ref(weights))

        return Plain(
            real.ICudaEngine,
            create_execution_context=context,
            create_runtime_config=lambda: double(real.IRuntimeConfig),
            create_engine_inspector=lambda: double(
                real.EngineInspector, get_engine_information=information
            ),
        )


class Context:
    """A plain class, so that it dies as soon as the runner lets go of it."""

    def __init__(self, trt, engine, compute, weights):
        methods = {name for name in vars(Context) if not name.startswith("_")}
        assert methods <= set(dir(trt.IExecutionContext))
        self._trt, self._engine, self._compute = trt, engine, compute
        self._shape, self._addresses, self._scratch, self._weights = None, {}, None, weights
        self._warm = self._captured = False
        self._shaped = set()

    def set_input_shape(self, name, shape):
        assert list(shape[1:]) == self._engine["inputs"][name] and not self._captured
        self._shaped.add(name)
        self._warm = False
        fits = self._engine["least"] <= shape[0] <= self._engine["most"]
        self._shape = tuple(shape) if fits else None
        return fits

    def update_device_memory_size_for_shapes(self):
        return self._trt.activation_bytes * self._shape[0]

    def set_device_memory(self, pointer, size):
        assert size >= self.update_device_memory_size_for_shapes()
        self._scratch = pointer, size

    def set_tensor_address(self, name, pointer):
        assert not self._captured, "a graph keeps the addresses that it was captured with"
        self._addresses[name] = pointer
        return True

    def execute_async_v3(self, stream):
        trt, shape, compute, gpu = self._trt, self._shape, self._compute, self._trt._gpu
        inputs, outputs = compute.get_inputs(), compute.get_outputs()
        assert stream != 0 and shape and self._shaped == {tensor.name for tensor in inputs}
        assert set(self._addresses) == {tensor.name for tensor in (*inputs, *outputs)}
        assert gpu.streams_using.setdefault(self._scratch[0], stream) == stream, (
            "contexts may share memory only if they never run at the same time"
        )
        if gpu.is_capturing(stream):
            assert self._warm, "enqueue once after a change of shape, before capturing"
            assert not self._captured, "one context for each graph"
            self._captured = True
        self._warm = True
        addresses, alive = dict(self._addresses), weakref.ref(self)
        weights, scratch, shapes = self._weights, self._scratch, self._engine["inputs"]

        def memory(name, sides, dtype):
            assert gpu.holds(addresses[name], np.prod(sides) * np.dtype(dtype).itemsize)
            return view(addresses[name], sides, dtype)

        def kernel():
            assert alive(), "the context was destroyed before its work ran"
            assert weights() and gpu.holds(*scratch), "its memory was freed before it ran"
            trt.shapes_run.add(shape[0])
            types = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
            fed = {
                i.name: memory(i.name, (shape[0], *shapes[i.name]), types[i.type]) for i in inputs
            }
            for output, result in zip(outputs, compute.run(None, fed), strict=True):
                given = trt.fault(result) if output.name == trt.faulty else result
                memory(output.name, result.shape, result.dtype)[:] = given

        gpu.enqueue(stream, kernel)
        return True

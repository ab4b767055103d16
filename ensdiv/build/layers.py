"""Read from an engine's own layers which precision each convolution and product runs in.

A graph only asks for INT8, and TensorRT may silently run it in FP16.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass

from ensdiv.formats.manifest import Graph, number_format

# Narrowest first. TensorRT 10 spells a type within prose, as in "Row major linear FP32".
_TYPES = {
    "int8": r"\bInt8\b",
    "fp8": r"\bFP8|\bFloat8",
    "fp16": r"\bHalf\b|\bFP16\b",
    "fp32": r"\bFloat\b|\bFP32\b",
}
UNKNOWN = "unknown"
NEGLIGIBLE = 0.01
_BOOKKEEPING = {"shape_call", "signal", "wait", "noop", "constant"}
_PRODUCT = re.compile(
    r"conv|correlation|gemm|matrixmultiply|fusion|mha|_fc|(?-i:Fc)", re.IGNORECASE
)
_MOVES_ONLY = re.compile(r"__myl_(Move|Tran|Resh|Repl|Conc|Slic|Cast)+_")


@dataclass(frozen=True)
class EngineLayer:
    name: str
    kind: str
    precision: str | None
    """The type of a convolution's input. For other layers, the narrowest type that they read."""
    nodes: tuple[str, ...]
    """The ONNX nodes that were fused into it. Without metadata, those that its name gives."""

    @property
    def is_kernel(self) -> bool:
        return self.kind.lower() not in _BOOKKEEPING

    @property
    def is_reformat(self) -> bool:
        """Whether it only changes a tensor's layout or type."""
        return self.kind == "Reformat" or bool(_MOVES_ONLY.match(self.name))

    @property
    def multiplies(self) -> bool:
        label = f"{self.kind} {self.name}" if self.kind == "kgen" else self.kind
        return bool(_PRODUCT.search(label))


def from_inspector(text: str) -> list[EngineLayer]:
    """From `EngineInspector.get_engine_information` in JSON, which needs a GPU."""
    layers = []
    for layer in json.loads(text)["Layers"]:
        inputs = layer.get("Inputs", [])
        types = [tensor.get("Datatype") or tensor.get("Format/Datatype", "") for tensor in inputs]
        layers.append(_layer(layer["Name"], layer["LayerType"], types, layer.get("Metadata", "")))
    return layers


def from_log(lines: list[str]) -> list[EngineLayer]:
    """From the builder's verbose log, which has a line for each layer."""
    layers = []
    for line in lines:
        found = re.match(
            r"Name: (.*?), LayerType: (\w+), Inputs: (.*?), (Constants|Outputs): ", line
        )
        if found:
            types = re.findall(r"Datatype: ([^,}]+)", found[3])
            layers.append(_layer(found[1], found[2], types, line.partition("Metadata:")[2]))
    return layers


def mac_shares(layers: list[EngineLayer], macs: dict[str, int]) -> dict[str, float]:
    """The share of the MACs in each precision. What no layer accounts for is `unknown`."""
    spellings = Counter(map(_respelled, macs))
    originals = {_respelled(node): node for node in macs if spellings[_respelled(node)] == 1}
    found: dict[str, set[str]] = {}
    for layer in layers:
        if layer.multiplies and layer.precision:
            for node in layer.nodes:
                found.setdefault(originals.get(node, node), set()).add(layer.precision)
    totals: Counter[str] = Counter()
    for node, count in macs.items():
        # A node that was split over kernels of several types is credited with the widest.
        totals[max(found[node], key=list(_TYPES).index) if node in found else UNKNOWN] += count
    return {precision: count / sum(macs.values()) for precision, count in sorted(totals.items())}


def shortfall(graph: Graph, precision: str) -> str | None:
    """A warning if an engine has less of its precision than its graph asks for."""
    engine = graph.engine
    if not engine:
        return None
    wanted = number_format(precision)
    at_most = engine.mac_shares.get(wanted, 0) + engine.mac_shares.get(UNKNOWN, 0)
    if at_most >= graph.mac_shares.get(wanted, 0) - NEGLIGIBLE:
        return None
    return (
        f"{engine.file} runs {describe_shares(engine.mac_shares)}, where its graph asks for "
        f"{describe_shares(graph.mac_shares)}."
    )


def unverified(graph: Graph) -> str | None:
    """A warning if the precision of some of an engine's MACs cannot be read from its layers."""
    engine = graph.engine
    if not engine or engine.mac_shares.get(UNKNOWN, 0) <= NEGLIGIBLE:
        return None
    return (
        f"ensdiv cannot tell the precision of {engine.mac_shares[UNKNOWN]:.1%} of the MACs of "
        f"{engine.file}, as {engine.tensorrt} does not say which layers compute them."
    )


def describe_shares(shares: dict[str, float]) -> str:
    largest_first = sorted(shares.items(), key=lambda item: -item[1])
    return "MACs " + " + ".join(f"{share:.1%} {precision}" for precision, share in largest_first)


def _respelled(node: str) -> str:
    """A node's name as TensorRT 10 writes it within the name of a fused layer."""
    return node.replace(".", "_")


def _layer(name: str, kind: str, types: list[str], metadata: str) -> EngineLayer:
    is_convolution = re.search("conv|correlation", kind, re.IGNORECASE)
    read = " ".join(types[:1] if is_convolution else types)  # A second input is a residual.
    precision = next((name for name, pattern in _TYPES.items() if re.search(pattern, read)), None)
    nodes = re.findall(r"\[ONNX Layer: (.*?)\]", metadata)
    named = re.split(r" ?\+ ?", re.sub(r"_myl\d+_\d+$", "", name))  # such as fc1+add_myl0_12
    return EngineLayer(name, kind, precision, tuple(nodes or named))

"""Turn weights that a graph computes, as an NFNet standardises its own, into constants."""

import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ensdiv.graph.half import constant
from ensdiv.graph.interpreter import Interpreter
from ensdiv.graph.layers import products
from ensdiv.graph.operators import OPERATORS


def fold_weights(model: ir.Model) -> None:
    """TensorRT would fold them too, but only a constant can be rounded and given its scales."""
    graph, fixed = model.graph, _fixed_values(model.graph)
    inputs = (value for node in products(graph) for value in node.inputs[1:])
    computed = [v for v in dict.fromkeys(inputs) if v and v in fixed and v.producer()]
    if not computed:
        return
    part = ir.convenience.extract(graph, [graph.inputs[0]], computed)
    run = Interpreter(ir.Model(part, ir_version=model.ir_version))
    for value, tensor in zip(computed, run.outputs(torch.zeros(0)), strict=True):
        array = tensor.contiguous().numpy()
        value.replace_all_uses_with(constant(graph, f"{value.name}_folded", array))
    RemoveUnusedNodesPass()(model)


def _fixed_values(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend only on initializers, apart from those behind a Q/DQ node."""
    fixed = set(graph.initializers.values())
    for node in graph:
        runs = node.op_type in OPERATORS and not node.op_type.endswith("uantizeLinear")
        if runs and not node.domain and fixed.issuperset(filter(None, node.inputs)):
            fixed.update(node.outputs)
    return fixed

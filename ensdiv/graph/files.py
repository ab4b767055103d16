"""ONNX files, written whole or not at all."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx_ir as ir

from ensdiv.storage import atomic
from ensdiv.storage.ownership import claim, move

_PROTOBUF_LIMIT = 2**31 - 2**24  # 2 GB, less room for the nodes


def is_large(model: ir.Model) -> bool:
    weights = (value.const_value for value in model.graph.initializers.values())
    return sum(tensor.nbytes for tensor in weights if tensor is not None) > _PROTOBUF_LIMIT


def drop_weights(model: ir.Model) -> None:
    """Free the weights now. A graph has reference cycles, so they would wait for the collector."""
    for value in model.graph.initializers.values():
        value.const_value = None


def save(model: ir.Model, path: Path) -> None:
    """One file, or two where the weights are too large for one: `<name>` and `<name>.data`."""
    data = path.with_name(f"{path.name}.data")
    claim([path, data])
    data.unlink(missing_ok=True)
    with atomic(path) as scratch:
        if not is_large(model):
            ir.save(model, scratch, format="protobuf")
            return
        with TemporaryDirectory(prefix=".weights-", dir=path.parent) as folder:
            ir.save(model, Path(folder, path.name), format="protobuf", external_data=data.name)
            move(Path(folder, data.name), data)
            Path(folder, path.name).replace(scratch)

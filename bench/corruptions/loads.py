"""Print, as JSON, the global loads that one image takes in each condition.

It needs nothing else of `bench` but `ptx`, so that `cost` can run it on a release's ensdiv too.
"""

import ctypes
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.corruptions import ptx
from ensdiv.conditions import ALL_CONDITIONS, Condition
from ensdiv.corruptions import corrupt
from ensdiv.corruptions.draws import salt
from ensdiv.corruptions.severities import program_for

try:
    from ensdiv.native.gpu import compile_for
    from ensdiv.native.program import GAP, Buffer, Seed
except ImportError:  # The release that it is compared with has them here.
    from ensdiv.corruptions.gpu import compile_for

    from ensdiv.corruptions.program import GAP, Buffer, Seed


def loads_of(library: ctypes.CDLL, condition: Condition, image: np.ndarray) -> int:
    """Run the compiled code. A count stands only if the pixels are those of the CPU's kernels."""
    name, severity, key = condition.corruption, condition.severity, ctypes.c_uint64(1)
    program = program_for(name, severity, *image.shape[:2])
    starts, size = program.layout(1)
    memory = np.full(size + GAP, 0xFF, np.uint8)  # NaN, as a GPU's memory may hold anything
    memory = memory[-memory.ctypes.data % GAP :]
    photo, result = (memory[starts[b] :][: b.nbytes] for b in (program.photo, program.result))
    photo[:] = image.ravel()

    def address(item: Buffer | np.ndarray) -> int:
        return memory.ctypes.data + starts[item] if isinstance(item, Buffer) else item.ctypes.data

    before, seed = library.loads_so_far(), Seed(ctypes.addressof(key), salt(0, name, severity))
    for launch in program.launches:
        getattr(library, f"launch_{launch.kernel}")(launch.bound(address, seed))
    assert not library.misaligned_so_far(), f"{condition} would fault on a GPU"
    expected = corrupt(image[None], name, severity, [key.value])
    assert np.array_equal(result, expected.ravel()), f"{condition} gives other pixels"
    return library.loads_so_far() - before


def loads_by_condition(capability: str) -> dict[str, int]:
    """At 224x224, with the JPEG step."""
    image = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    with TemporaryDirectory() as folder:
        library = ptx.build(compile_for(capability).ptx, Path(folder))
        for condition in ALL_CONDITIONS[1:]:  # Only a check, where tiles hang over the borders.
            loads_of(library, condition, image[:45, :67])
        return {str(c): loads_of(library, c, image) for c in ALL_CONDITIONS[1:]}


if __name__ == "__main__":
    print(json.dumps(loads_by_condition("SM90")))

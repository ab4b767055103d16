"""ONNX Runtime's own session, except that it computes no batch twice.

Hundreds of tests give the same photos to the same toys. The graph is still rewritten and loaded,
and any other byte in it or in the batch is computed afresh.
"""

from hashlib import sha1
from pathlib import Path

import numpy as np
import onnxruntime as ort

LARGEST = 1 << 20
"""Bytes of the results that are kept."""

_results = {}


class RememberingSession(ort.InferenceSession):
    def __init__(self, graph, sess_options=None, *more, **named):
        super().__init__(graph, sess_options, *more, **named)
        self._identity = None
        if "disabled_optimizers" in named:  # It is `cpu_session`, and not some test's oracle.
            if not isinstance(graph, bytes) and Path(f"{graph}.data").exists():
                return
            content = graph if isinstance(graph, bytes) else Path(graph).read_bytes()
            how = sess_options.graph_optimization_level, sess_options.intra_op_num_threads, named
            self._identity = sha1(content).digest(), repr(how)

    def run(self, names, fed, *more):
        if not self._identity:
            return super().run(names, fed, *more)
        inputs = (
            (n, x.dtype, x.shape, sha1(np.ascontiguousarray(x)).digest()) for n, x in fed.items()
        )
        key = self._identity, repr(names), *inputs
        if key in _results:
            return [result.copy() for result in _results[key]]
        results = super().run(names, fed, *more)
        if sum(result.nbytes for result in results) <= LARGEST:
            _results[key] = [result.copy() for result in results]
        return results

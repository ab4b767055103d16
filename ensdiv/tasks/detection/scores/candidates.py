"""Keep a detector's top-scoring candidates on the device, so that little is read back.

A candidate is a box with one of its classes. This is no part of the swept graph, as TensorRT 10.3
is reported not to build INT8 engines that end in a TopK.
"""

from math import isqrt

import numpy as np

from ensdiv.formats.head import Head
from ensdiv.native.program import Buffer, Program

LOWEST_SCORE, MOST_CANDIDATES = 0.01, 1000

COLUMNS = 6
"""The columns of a kept candidate: its four corners, its score and its label."""

_SLICES, _DIGITS, _PASSES = 128, 256, 4


def compaction(head: Head, labels: np.ndarray) -> Program:
    """From a row of the graph's outputs to float32[MOST_CANDIDATES, COLUMNS]. See candidates.cu.

    `labels` has the label of each of the head's classes, or -1 to leave it out. Of candidates that
    tie for the last places, the first are kept.
    """

    def integers(rows: int, columns: int) -> Buffer:
        return Buffer(rows, columns, 1, np.dtype("i4"))

    boxes, block = head.candidates, isqrt(head.candidates)
    outputs = Buffer(1, head.width, 1, np.dtype("f4"))
    program = Program(outputs)
    launch, classes = program.launch, (labels.astype("i4"), head.classes)

    counts = launch("count_candidates", integers(1, boxes), outputs, *classes, LOWEST_SCORE)
    totals = launch("sum_blocks", integers(1, -(-boxes // block)), counts, block)
    places = launch(
        "list_candidates",
        integers(1, boxes * head.classes),
        *(outputs, *classes, LOWEST_SCORE, counts, totals, block),
        grid=(1, boxes),
    )

    by_slice, histograms = integers(_SLICES, _DIGITS), integers(_PASSES, _DIGITS)
    listed, slices = (outputs, boxes, places, totals, histograms), (1, _SLICES)
    for digit in range(_PASSES):
        launch("count_digits", by_slice, *listed, digit, MOST_CANDIDATES, grid=slices)
        launch(
            "sum_digits", histograms, by_slice, totals, digit, MOST_CANDIDATES, grid=(1, _DIGITS)
        )
    launch("count_kept", by_slice, *listed, MOST_CANDIDATES, grid=slices)
    kept = Buffer(MOST_CANDIDATES, COLUMNS, 1, np.dtype("f4"))
    launch("gather_kept", kept, *listed, by_slice, *classes, grid=slices)
    return program

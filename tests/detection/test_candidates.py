"""The kernels that keep a detector's surest candidates, on a CPU and on the imaginary GPU."""

import numpy as np
import pytest

from ensdiv.device import cuda
from ensdiv.formats.head import Head
from ensdiv.runners import CudaRunner, infer
from ensdiv.runners.reduced import reduced
from ensdiv.tasks.detection.scores.candidates import COLUMNS, MOST_CANDIDATES, compaction

HEAD, LABELS = Head("", 701, 7, None, 0, 0.5), np.array([3, 0, -1, 5, 1, 2, 4])


def outputs(seed):
    """Images with no candidate, with few, with just too many, with many, and with many ties."""
    random = np.random.default_rng(seed)
    scores = random.random((8, 701, 7), "f4") ** np.array([1, 30, 1, 1, 3, 1, 1, 1])[:, None, None]
    scores[0] = 0.01
    for image, count in (2, 1000), (3, 1001):
        scores[image] = 0
        scores[image, :, :2].flat[random.permutation(1402)[:count]] = 0.1 + random.random(count)
    scores[5], scores[6], scores[7] = scores[5].round(1), 0.5, 1e6 * (scores[7] - 0.5)
    return np.hstack([random.normal(size=(8, 701 * 4)), scores.reshape(8, -1)], dtype="f4")


def by_sorting(rows, head=HEAD, labels=LABELS):
    kept = np.zeros((len(rows), MOST_CANDIDATES, COLUMNS), "f4")
    for row, out in zip(rows, kept, strict=True):
        corners, scores = np.split(row, [4 * head.candidates])
        places = np.flatnonzero((scores > np.float32(0.01)) & (np.resize(labels, len(scores)) >= 0))
        places = np.sort(places[np.argsort(-scores[places], kind="stable")[:MOST_CANDIDATES]])
        box, label = np.divmod(places, head.classes)
        out[: len(places)] = np.c_[corners.reshape(-1, 4)[box], scores[places], labels[label]]
    return kept.reshape(len(rows), -1)


def compacted(rows, gpu, head=HEAD, labels=LABELS):
    """What a member that gives these rows hands to the host."""

    def member(images, out):
        out[:] = rows

    def capture(images, out):
        stored = cuda.uploaded(rows)
        return lambda: cuda.stream().copy(out, stored)

    if gpu:
        member = CudaRunner(capture, len(rows), head.width, cuda.stream(), (1, 1, 3))
    runner = reduced(member, compaction(head, labels))
    return infer(runner, np.zeros((len(rows), 1, 1, 3), np.uint8), MOST_CANDIDATES * COLUMNS)


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_the_surest_are_kept_in_their_order(seed, gpu, fake_driver):
    rows = outputs(seed)
    assert np.array_equal(compacted(rows, gpu), by_sorting(rows))


@pytest.mark.parametrize("gpu", [False, True])
def test_any_output_that_is_not_finite_shows(gpu, fake_driver):
    rows = outputs(0)
    expected = by_sorting(rows)
    expected[1::2] = np.nan
    rows[1, 0], rows[3, -5], rows[5, 4000], rows[7, -1] = np.inf, np.nan, -np.inf, np.inf
    assert np.array_equal(compacted(rows, gpu), expected, equal_nan=True)


@pytest.mark.gpu
def test_a_real_gpu_keeps_the_same():
    rows = outputs(0)
    assert np.array_equal(compacted(rows, True), by_sorting(rows))

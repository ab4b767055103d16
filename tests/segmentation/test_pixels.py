"""The kernels against PyTorch, SciPy and scikit-learn, on a CPU and on the imaginary GPU."""

import zlib

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import confusion_matrix

from ensdiv.device import cuda
from ensdiv.formats.grid import Grid
from ensdiv.native import gpu
from ensdiv.records.masks import WHOLE, Counts, Masks
from ensdiv.tasks.segmentation.labels.regions import Runs
from ensdiv.tasks.segmentation.scores.pixels import Counter, weighings
from tests.segmentation import world

CLASSES = 5
GRIDS = [
    Grid(CLASSES, (5, 7)),
    Grid(CLASSES, (4, 6), (25, 41), "align_corners"),
    Grid(CLASSES, (60, 90)),
]
ENSEMBLES = [((0, 1), (0.3, 0.7)), ((0, 1, 2), (1 / 3,) * 3)]


def blobs(random, size):
    mask = ndimage.gaussian_filter(random.normal(size=(CLASSES + 1, *size)), (0, 3, 3)).argmax(0)
    return np.where(mask == CLASSES, 255, mask).astype("u1")


def truth_of(masks):
    runs = [Runs.of(mask) for mask in masks]
    return Masks(
        np.fromiter((zlib.compress(mask) for mask in masks), object),
        np.array([mask.shape for mask in masks]),
        np.fromiter((own.regions.reshape(-1) for own in runs), object),
        np.array([np.bincount(mask.flat, minlength=256)[:CLASSES] for mask in masks]),
        np.array([world.interior(mask).sum() for mask in masks]),
        np.array([len(own) for own in runs]),
        tuple("abcde"),
    )


def example(seed):
    random = np.random.default_rng(seed)
    masks = [blobs(random, size) for size in ((37, 70), (64, 31), (1, 40), (9, 1))]
    masks.append(np.full((8, 8), 255, "u1"))
    return masks, [random.normal(0, 3, (len(masks), *grid.shape)).astype("f4") for grid in GRIDS]


def on_gpu(counter, outputs):
    program, count = counter.program, len(outputs[0])
    targets = np.full((count, program.given.size), -1, "i4")
    for image, row in enumerate(targets):
        counter.fill(image, row)
    out, counts = (
        cuda.empty((count, program.result.size), "i4"),
        np.empty((count, program.result.size), "i4"),
    )
    scratch = cuda.empty((gpu.scratch_bytes(program, count),), "u1")
    inputs = [cuda.uploaded(array) for array in (targets, *outputs)]
    gpu.kernels_on(0).run(program, inputs, out, scratch, cuda.stream())
    cuda.stream().copy(counts, out)
    cuda.stream().synchronize()
    return counter.table(counts, slice(None))


def same(a, b):
    return all(np.array_equal(x, y) for x, y in zip(a.flat, b.flat, strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_regions_and_boundaries_are_scipys(seed):
    random = np.random.default_rng(seed)
    mask = blobs(random, (50, 61))
    mask[: 6 * seed] = random.random((6 * seed, 61)) < 0.6  # Such noise winds into long regions.
    runs = Runs.of(mask)
    region, interior = (
        own.repeat(runs.length).reshape(mask.shape) for own in (runs.region, runs.interior)
    )
    expected = world.regions(mask)
    assert np.array_equal(interior, world.interior(mask)) and interior.any()
    assert np.array_equal([region == i for i in range(region.max() + 1)], expected)
    assert runs.regions.tolist() == [[mask[own][0], own.sum()] for own in expected]


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_are_those_of_a_plain_loop(seed):
    masks, outputs = example(seed)
    counts = Counts.from_table(Counter(GRIDS, ENSEMBLES, truth_of(masks), None).on_host(outputs))
    assert not counts.broken().any() and not counts.predicted[0, -1].any()
    for image, mask in enumerate(masks[:-1]):
        logits = [torch.from_numpy(own[image]) for own in outputs]
        logits[1] = torch.nn.functional.interpolate(
            logits[1][None], (25, 41), mode="bilinear", align_corners=True
        )[0]
        judged, inside = mask != 255, world.interior(mask)

        def mean(group, shares, logits=logits, mask=mask):
            return world.answers([logits[m] for m in group], mask.shape, shares)[-1]

        given = [*world.answers(logits, mask.shape)[:3], *(mean(*own) for own in ENSEMBLES)]
        for subject, classes in enumerate(given if judged.any() else ()):
            matrix = confusion_matrix(mask[judged], classes[judged], labels=range(CLASSES))
            shares = [(classes == mask)[r].sum() * WHOLE // r.sum() for r in world.regions(mask)]
            assert counts.right[subject, image].tolist() == matrix.diagonal().tolist()
            assert counts.predicted[subject, image].tolist() == matrix.sum(0).tolist()
            assert counts.taken_for[subject, image].tolist() == [
                np.bincount(classes[r]).argmax() for r in world.regions(mask)
            ]
            assert counts.regions[subject, image].tolist() == shares
            assert counts.interior[subject, image][0] == (classes != mask)[inside].sum()
        for subject, (group, _) in enumerate(ENSEMBLES, 3):
            wrong = sum((given[m] != mask)[inside].astype(int) for m in group)
            together = [(wrong == len(group)).sum(), (wrong * (len(group) - wrong)).sum()]
            assert counts.interior[subject, image][1:].tolist() == together
            others = [mean(group, shares)[judged] for shares in weighings(len(group))]
            predicted = counts.weighed[subject, image].reshape(-1, 2, CLASSES)[:, 1]
            assert predicted.tolist() == [
                np.bincount(o, minlength=CLASSES).tolist() for o in others
            ]


@pytest.mark.parametrize("count", [2, 4])
def test_a_class_that_no_member_puts_first_can_win(count):
    probabilities = np.full((count, 1, CLASSES), 1e-9, "f4")
    probabilities[range(count), 0, range(count)], probabilities[..., 4] = 1, 1.01 / count
    ensemble, truth = (range(count), (1 / count,) * count), truth_of([np.full((4, 4), 4, "u1")])
    counter = Counter([Grid(CLASSES, (1, 1))] * count, [ensemble], truth, None)
    counts = Counts.from_table(counter.on_host(list(np.log(probabilities))))
    assert [right[4] for right in counts.right[:, 0]] == [0] * count + [16]


def require_the_cpus_counts():
    masks, outputs = example(0)
    outputs[0][1, 2, 3, 3], outputs[2][0, 4] = np.nan, -np.inf
    counter = Counter(GRIDS, ENSEMBLES, truth_of(masks), None)
    table = on_gpu(counter, outputs)
    assert np.argwhere(Counts.from_table(table).broken()[:3]).tolist() == [[0, 1], [2, 0]]
    assert same(table[:3], counter.on_host(outputs)[:3])
    assert same(table[..., 2:], counter.on_host(outputs)[..., 2:])
    outputs = example(1)[1]
    assert same(on_gpu(counter, outputs), counter.on_host(outputs))


def test_a_gpus_threads_give_the_same_counts_and_see_what_is_not_finite(fake_driver):
    require_the_cpus_counts()


@pytest.mark.gpu
def test_a_real_gpu_gives_the_same_counts():
    require_the_cpus_counts()

from dataclasses import replace
from itertools import combinations
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from ensdiv.conditions import CLEAN
from ensdiv.formats.manifest import Manifest
from ensdiv.records import Corruptions, Images, Member, Run, RunInfo
from ensdiv.records.scores import score_table
from ensdiv.sweep import loop
from ensdiv.sweep.setup import Setup, Sweep
from ensdiv.sweep.stages import Result
from ensdiv.sweep.work import Step

NAMES = tuple("abcdefghi")
VARIANTS = {variant: [(name, variant) for name in NAMES] for variant in ("fp32", "int8")}


def shard_of(images):
    random = np.random.default_rng(images)
    members, ensembles = dict.fromkeys(NAMES, Member("", None)), combinations(NAMES[:3], 2)
    ran = {variant: dict(models) for variant, models in VARIANTS.items()}
    info = RunInfo(members, (*ensembles, NAMES), ran, (), Corruptions("files"), "", "", 1024, 2, {})
    run = Run(Path(), info, Images([""] * images, random.integers(1000, size=images)))
    keys = [key for keys in VARIANTS.values() for key in keys]
    logits = {key: (3 * random.standard_normal((images, 1000), "f4")).round(1) for key in keys}
    step = Step(0, CLEAN, tuple(VARIANTS), False)
    setup = Setup(Path(), Manifest({}, ran, 1000, {}, None), None, ran, {}, 1, None, None)
    return Sweep(setup, None, run), Result(step, "", np.zeros(images, "u4"), logits)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("images", [1, 31, 100])
def test_pieces_give_the_bits_of_the_whole(images, monkeypatch):
    monkeypatch.setattr(loop, "cores", lambda: 16)
    sweep, result = shard_of(images)
    result.logits["b", "int8"][-1, 5] = np.inf

    scored = loop.score(sweep, result)

    for variant, keys in VARIANTS.items():
        logits = [result.logits[key] for key in keys]
        whole = score_table(logits, sweep.run.images.labels, sweep.run.info.groups)
        np.testing.assert_array_equal(scored.tables[variant], whole)
    assert {len(logits) for logits in scored.logits.values()} == {min(images, 2)}


@pytest.mark.parametrize(("images", "pieces"), [(1024, 8), (32, 4)])
def test_even_a_short_shard_is_scored_side_by_side(images, pieces, monkeypatch):
    together, sizes = Barrier(pieces, timeout=120), []

    def score(logits, labels, *arguments):
        together.wait()
        sizes.append(len(labels))
        return np.zeros((1, 4, len(labels)))

    monkeypatch.setattr("ensdiv.tasks.classification.scores.score_table", score)
    monkeypatch.setattr(loop, "cores", lambda: 16)
    sweep, result = shard_of(images)
    loop.score(sweep, replace(result, step=Step(0, CLEAN, ("fp32",), False)))
    assert sizes == [images // pieces] * pieces

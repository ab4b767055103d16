"""What other stages define, as a real sweep applies it."""

import shutil

import numpy as np
from scipy.special import softmax

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.records import Combiner
from ensdiv.sweep import rounds, sweep
from ensdiv.verdict import Limits

SMALL = {"device": "cpu", "batch": 4, "shard_size": 10}


def test_unlabelled_frames_take_the_fp32_ensembles_prediction(
    pair, photo_folder, tmp_path, counted
):
    (frames := tmp_path / "frames").mkdir()
    for path in photo_folder.glob("*/*"):
        shutil.copy(path, frames)
    options = {"conditions": "clean,contrast:5", "variants": "fp32,int8", **SMALL}

    run = sweep(pair, frames, tmp_path / "run", unlabelled=True, **options)

    mean = softmax(run.logits("fp32", CLEAN).values.astype("f8"), 2).mean(0)
    assert run.images.labels.tolist() == mean.argmax(1).tolist()
    compare(run.folder)
    for name in ("report.html", "verdict.json"):
        assert "model-labelled" in (run.folder / name).read_text()
    counted.clear()
    assert sweep(pair, frames, run.folder, unlabelled=True, **options).info == run.info
    assert not counted
    other = sweep(pair, frames, tmp_path / "other", labels=run.folder, **options)
    assert other.info.model_labelled and other.info.image_list == run.info.image_list


def test_a_combiner_is_applied_and_makes_the_records_stale(pair, photo_folder, tmp_path):
    options = {"conditions": "clean", "variants": "fp32", **SMALL}
    sweep(pair, photo_folder, tmp_path, **options)
    combiners = {"vit+resnet": Combiner({"vit": 0.5}, {"resnet": 3})}
    run = sweep(pair, photo_folder, tmp_path, combiners=combiners, **options)

    resnet, vit = run.logits("fp32", CLEAN).values.astype("f8")
    p = (3 * softmax(resnet, 1) + softmax(2 * vit, 1)) / 4
    expected = np.log(p[np.arange(23), run.images.labels])
    np.testing.assert_allclose(run.records("fp32", CLEAN).scores.log_p[-1], expected, rtol=1e-5)


def test_until_decided_computes_each_round_once(pair, photo_folder, tmp_path, counted, monkeypatch):
    monkeypatch.setattr(rounds, "FIRST_ROUND", 4)
    options = {"conditions": "clean,contrast:1", "variants": "fp32,fp16", **SMALL}
    run = sweep(pair, photo_folder, tmp_path, until_decided=True, limits=Limits(), **options)
    assert run.info.stopping.looks == (8, 16, 23)  # Four images lack one of the five classes.
    assert counted["vit", "fp16"] == sum(run.info.stopping.stops.values()) == 46
    compare(tmp_path)
    again = sweep(pair, photo_folder, tmp_path, until_decided=True, limits=Limits(), **options)
    assert again.info == run.info and (tmp_path / "verdict.json").exists()

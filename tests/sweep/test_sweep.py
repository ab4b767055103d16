import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy.special import softmax
from timm.data import ImageNetInfo
from torchvision import transforms

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN, parse_conditions
from ensdiv.corruptions import corrupt
from ensdiv.data import feed
from ensdiv.data.decode import read_photo
from ensdiv.data.photos import find_photos
from ensdiv.errors import UserError
from ensdiv.records import Run
from ensdiv.runners import Backend
from ensdiv.storage import exclusive
from ensdiv.sweep import sweep

SMALL = {"device": "cpu", "batch": 4, "shard_size": 10}
FOG, NOISE = parse_conditions("fog:1,gaussian_noise:3")


@torch.no_grad()
def plain_loop(source, images):
    net = timm.create_model(
        source.model, checkpoint_path=source.checkpoint, **source.options
    ).eval()
    normalise = transforms.Normalize(net.pretrained_cfg["mean"], net.pretrained_cfg["std"])
    return net(torch.stack([normalise(transforms.ToTensor()(image)) for image in images])).numpy()


def test_records_equal_a_plain_timm_loop_and_a_brute_force_ensemble(
    families, tiny_members, photo_folder, imagenet_c_folder, tmp_path
):
    trio = [["vit", "resnet", "mixer"], ["convnext", "vit"]]
    sweep(
        families,
        photo_folder,
        tmp_path,
        imagenet_c=imagenet_c_folder,
        variants="fp32",
        ensembles=trio,
        **SMALL,
    )

    run = Run.open(tmp_path)
    assert [str(c) for c in run.info.conditions] == ["clean", "snow:5", "fog:1"]
    assert run.info.corruptions.origin == "files"
    labels = [ImageNetInfo("imagenet-1k").label_names().index(id[:9]) for id in run.images.ids]
    crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    for condition, images in {
        CLEAN: [crop(Image.open(photo_folder / f"{id}.JPEG")) for id in run.images.ids],
        FOG: [Image.open(imagenet_c_folder / "fog/1" / f"{id}.JPEG") for id in run.images.ids],
    }.items():
        logits = dict(zip(run.info.members, run.logits("fp32", condition).values, strict=True))
        for name, values in logits.items():
            np.testing.assert_allclose(values, plain_loop(tiny_members[name], images), atol=1e-4)
        for subject, ranks in zip(
            run.info.subjects, run.records("fp32", condition).scores.rank, strict=True
        ):
            mean = np.mean(
                [softmax(logits[name].astype("f8"), 1) for name in subject.split("+")], 0
            )
            order = np.argsort(-mean, kind="stable").tolist()
            assert ranks.tolist() == [row.index(y) for row, y in zip(order, labels, strict=True)]


def test_generated_conditions_share_one_decode_and_one_sample(
    pair, tiny_members, photo_folder, tmp_path, monkeypatch
):
    decoded, decode = [], feed.decode_jpegs
    monkeypatch.setattr(feed, "decode_jpegs", lambda *a: decoded.extend(a[0]) or decode(*a))

    run = sweep(
        pair,
        photo_folder,
        tmp_path,
        conditions="clean,gaussian_noise:3",
        limit=15,
        seed=5,
        keep_logits=12,
        **SMALL,
    )

    assert len(decoded) == len(set(decoded)) == 15
    assert set(Counter(run.images.labels.tolist()).values()) == {3}
    assert (run.info.corruptions.origin, run.info.corruptions.seed) == ("generated", 5)
    simulated = {variant: ran["vit"].simulated for variant, ran in run.info.variants.items()}
    assert simulated == {"fp32": False, "fp16": True, "int8": True}
    by_id = {photo.id: photo for photo in find_photos(photo_folder)}
    kept = [by_id[id] for id in run.images.ids[:12]]
    clean = torch.from_numpy(np.stack([read_photo(photo.path) for photo in kept]))
    noisy = corrupt(clean, "gaussian_noise", 3, [photo.key for photo in kept], seed=5).numpy()
    np.testing.assert_allclose(
        run.logits("fp32", NOISE).values[1], plain_loop(tiny_members["vit"], noisy), atol=1e-4
    )


def test_a_written_folder_gives_the_records_of_generating(pair, photo_folder, tmp_path, ensdiv):
    ensdiv(
        "corrupt", photo_folder, "--out", tmp_path / "c/group", "--conditions", "gaussian_noise:3"
    )
    options = {"conditions": "gaussian_noise:3", "variants": "fp32", **SMALL}
    read = sweep(pair, photo_folder, tmp_path / "a", imagenet_c=tmp_path / "c", **options)
    made = sweep(pair, photo_folder, tmp_path / "b", **options)
    assert np.array_equal(read.logits("fp32", NOISE).values, made.logits("fp32", NOISE).values)
    assert read.info.corruptions != made.info.corruptions
    assert "not the published" in compare(read.folder).corruptions


def test_only_missing_stale_or_damaged_units_are_computed(pair, photo_folder, tmp_path, counted):
    data, out = shutil.copytree(photo_folder, tmp_path / "data"), tmp_path / "run"
    options = {"conditions": "clean", "variants": "fp32", "limit": 20, **SMALL}

    def computed(**changes):
        counted.clear()
        options.update(changes)
        sweep(pair, data, out, **options)
        return {precision: n for (member, precision), n in counted.items() if member == "vit"}

    assert computed() == {"fp32": 20}
    assert computed() == {}
    assert computed(limit=None) == {"fp32": 3}
    assert computed(variants="fp32,fp16") == {"fp16": 23}
    assert computed(conditions="clean,contrast:1") == {"fp32": 23, "fp16": 23}

    shard = out / "records/fp16/clean/00001.parquet"
    damaged = bytearray(shard.read_bytes())
    damaged[400] ^= 1
    shard.write_bytes(damaged)
    assert computed() == {"fp16": 10}

    ids = Run.open(out).images.ids
    shutil.copy(data / f"{ids[0]}.JPEG", data / f"{ids[22]}.JPEG")
    assert computed() == {"fp32": 6, "fp16": 6}
    assert computed(backend="torch", conditions="clean", variants="fp32") == {"fp32": 23}


def test_variants_that_share_a_graph_run_it_once(
    own_pair, export_tiny, photo_folder, tmp_path, counted
):
    export_tiny(own_pair, precision="fp16", mixes={"mixed": {"resnet": "fp32", "vit": "fp16"}})
    run = sweep(own_pair, photo_folder, tmp_path / "run", conditions="clean", **SMALL)
    assert list(counted.values()) == [23] * 4
    fp32, fp16, mixed = (run.logits(v, CLEAN).values for v in ("fp32", "fp16", "mixed"))
    assert np.array_equal(mixed, [fp32[0], fp16[1]]) and not np.array_equal(fp32, fp16)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_sweep_resumes_to_the_same_records(
    pair, photo_folder, tmp_path, typed, assert_same_records, stop, status
):
    conditions = "clean,contrast:4,gaussian_noise:1,gaussian_noise:5,gaussian_blur:2"
    command = [
        "sweep",
        pair,
        "--data",
        photo_folder,
        "--conditions",
        conditions,
        *("--device", "cpu", "--variants", "fp32,int8", "--limit", 10),
        *("--out", tmp_path / "a"),
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "ensdiv", *map(str, command)],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not list(tmp_path.glob("a/records/*/*/*.parquet")):
        time.sleep(0.005)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert 0 < len(list(tmp_path.glob("a/records/*/*/*.parquet"))) < 10

    assert "of 10 units" in typed(shlex.join(map(str, command)))
    options = {"conditions": conditions, "variants": "fp32,int8", "limit": 10, "device": "cpu"}
    sweep(pair, photo_folder, tmp_path / "b", **options)
    assert_same_records(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_logit_that_is_not_finite_stops_the_run(pair, photo_folder, tmp_path, monkeypatch, value):
    def load(self, folder, manifest, member, precision):
        def runner(images, logits):
            logits[:] = 0
            logits[-1, 999] = value if (member, precision) == ("vit", "fp16") else 0

        return runner

    monkeypatch.setattr(Backend, "_load", load)
    with pytest.raises(
        UserError, match=r"vit in fp16 gave logits that are not finite, on n\d+/photo"
    ):
        sweep(pair, photo_folder, tmp_path, conditions="clean", **SMALL)
    assert Run.open(tmp_path).records("fp16", CLEAN) is None


def test_calibration_photos_among_the_images_are_found_by_content(
    pair, photo_folder, calibration_folder, tmp_path, capsys
):
    data = shutil.copytree(photo_folder, tmp_path / "data")
    shutil.copy(find_photos(calibration_folder)[3].path, data / "n01440764" / "renamed.jpg")
    run = sweep(pair, data, tmp_path / "run", conditions="clean", variants="fp32,int8", **SMALL)
    assert "1 of the 24 images, such as n01440764/renamed" in run.info.notes[0]
    assert run.info.notes[0] in capsys.readouterr().out
    assert any(run.info.notes[0] in gap for gap in compare(run.folder).missing)


def test_mistakes(pair, photo_folder, imagenet_c_folder, tmp_path):
    partial = shutil.copytree(imagenet_c_folder, tmp_path / "partial")
    next(partial.glob("fog/1/*/*")).unlink()
    for options, message in [
        ({"imagenet_c": partial}, "lacks 1 of the 23 photos"),
        ({"imagenet_c": photo_folder}, "not an ImageNet-C folder"),
        ({"imagenet_c": imagenet_c_folder, "conditions": "fog"}, "lacks 4 of the conditions"),
        ({"variants": "fp8"}, "was not exported"),
        ({"ensembles": [["vit", "vit"]]}, "distinct members"),
        ({"ensembles": [["vit", "resnot"]]}, "Did you mean 'resnet'"),
        ({"limit": 0}, "--limit is 0"),
        ({"batch": 0}, "--batch is 0"),
    ]:
        with pytest.raises(UserError, match=message):
            sweep(pair, photo_folder, tmp_path / "run", device="cpu", **options)
        assert not (tmp_path / "run/run.json").exists()
    with exclusive(tmp_path / "run"), pytest.raises(UserError, match="Another ensdiv command"):
        sweep(pair, photo_folder, tmp_path / "run", device="cpu")


def test_a_stopped_sweep_leaves_no_records_of_files_that_changed(
    pair, photo_folder, imagenet_c_folder, tmp_path, monkeypatch
):
    options = {"conditions": "clean,fog:1", "variants": "fp32", "limit": 4, **SMALL}
    run = sweep(pair, photo_folder, tmp_path / "run", imagenet_c=imagenet_c_folder, **options)
    other = shutil.copytree(imagenet_c_folder, tmp_path / "other")
    shutil.copy(*(other / name / f"{run.images.ids[0]}.JPEG" for name in ("snow/5", "fog/1")))
    monkeypatch.setattr(feed, "decode_jpegs", lambda *arguments: sys.exit())

    with pytest.raises(SystemExit):
        sweep(pair, photo_folder, tmp_path / "run", imagenet_c=other, **options)

    run = Run.open(tmp_path / "run")
    assert run.records("fp32", FOG) is None and run.logits("fp32", FOG) is None
    assert run.records("fp32", CLEAN) is not None

"""Small made-up runs, written through the real store."""

import zlib

import numpy as np

from ensdiv.conditions import parse_conditions
from ensdiv.formats.card import Card
from ensdiv.records import Corruptions, Execution, Images, Member, Run, RunInfo, score
from ensdiv.records.timings import Latency, Timing, Timings
from ensdiv.storage import digest, write_json

MEMBERS = {"cnn1": "CNN", "cnn2": "CNN", "vit": "ViT"}
CONDITIONS = parse_conditions("clean,contrast:4,gaussian_blur:5")
CLASSES = 20
VERSION = "1, simulation 2"
CARD = Card((224, 224), "RGB", (0.5,) * 3, (0.5,) * 3, "made up")


def make_images(count):
    labels = np.arange(count) % CLASSES
    return Images([f"class{label}/{i}" for i, label in enumerate(labels)], labels)


def imagenet_images(count):
    """With the names of ImageNet's validation files."""
    images = make_images(count)
    return Images([id.replace("/", "/ILSVRC2012_val_") for id in images.ids], images.labels)


def make_logits(images, members=3, conditions=CONDITIONS, seed=0):
    """{condition: float32[member, image, class]}, with errors that members and conditions share."""
    rng = np.random.default_rng(seed)
    count = len(images)
    photo, own = rng.normal(size=(count, CLASSES)), rng.normal(size=(members, count, CLASSES))
    logits = {}
    for condition in conditions:
        values = 0.7 * photo + 0.6 * own + 0.4 * rng.normal(size=own.shape)
        values[:, np.arange(count), images.labels] += 3 - 0.25 * condition.severity
        logits[condition] = (2 * values).astype("f4")
    return logits


def perturb(logits, noise, seed=1):
    """`noise` is one standard deviation, or one for each member."""
    rng = np.random.default_rng(seed)
    scale = np.reshape(noise, (-1, 1, 1))
    return {c: (x + scale * rng.normal(size=x.shape)).astype("f4") for c, x in logits.items()}


def faithful(logits):
    """As a lower precision at its best gives them: the same answers, in other bits."""
    return {condition: x * np.float32(1.0001) for condition, x in logits.items()}


def write_run(
    folder,
    images,
    variants,
    members=MEMBERS,
    ensembles=None,
    *,
    device="cpu",
    weights="w",
    checksum=None,
    skip=lambda variant, condition, shard: False,
    **fields,
):
    """`variants` is {name: what `make_logits` returns}. `fields` override those of `RunInfo`.

    `checksum` is that of each shard's first file.
    """
    names = list(members)
    if ensembles is None:
        ensembles = tuple((a, b) for i, a in enumerate(names) for b in names[i + 1 :])
    info = {
        "members": {name: Member(members[name], digest(weights, name), CARD) for name in names},
        "ensembles": ensembles,
        "variants": {
            v: {
                name: Execution(v, "ort", device, v == "int8", digest(v, name), VERSION, v)
                for name in names
            }
            for v in variants
        },
        "conditions": tuple(dict.fromkeys(c for logits in variants.values() for c in logits)),
        "corruptions": Corruptions("files"),
        "preprocessing": "crop 224",
        "image_list": images.digest(),
        "shard_size": 500,
        "keep_logits": 100,
        "options": {"independent": True},
        "versions": {"numpy": np.__version__},
    }
    run = Run(folder, RunInfo(**info | fields), images)
    run.save()
    for variant, by_condition in variants.items():
        for condition, logits in by_condition.items():
            for shard, span in enumerate(run.shards):
                if not skip(variant, condition, shard):
                    labels = images.labels[span]
                    scores = score(
                        logits[:, span],
                        labels,
                        run.info.groups,
                        run.info.group_combiners,
                        list(run.info.members),
                    )
                    own_file = condition.severity and run.info.corruptions.origin == "files"
                    files = (f"{condition if own_file else ''}/{id}" for id in images.ids[span])
                    checksums = [zlib.crc32(file.encode()) for file in files]
                    checksums[0] = checksum or checksums[0]
                    run.write(
                        variant, condition, shard, scores, np.array(checksums), logits[:, span]
                    )
    return folder


def timing(variant, subject, p99, schedule="in turn", simulated=False, **fields):
    """Its mean is half of its p99."""
    latency = Latency(1000, p99 / 2, p99 / 2, p99 * 0.8, p99, None, 2 * p99)
    return Timing(variant, subject, schedule, simulated, **{"end_to_end": latency} | fields)


def write_timings(run, timings, path=None, **fields):
    """Timings of the members of the run in the folder `run`."""
    info, path = Run.open(run).info, path or run / "bench.json"
    given = {"backend": "ort", "device": "cpu", "members": info.members, "variants": info.variants}
    write_json(path, Timings(**given | fields, timings=tuple(timings), versions={}, images="made"))
    return path

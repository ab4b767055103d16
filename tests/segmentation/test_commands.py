"""Segmenters through every command, against a user's plain loop and scikit-learn."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score, jaccard_score

from ensdiv.bench.frames import Frames
from ensdiv.build import build_shipment
from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.formats.manifest import Manifest
from ensdiv.importing import import_logits
from ensdiv.options.limits import Limits
from ensdiv.records import Combiner
from ensdiv.report.tables import write_newly_wrong
from ensdiv.runners import Backend, CudaRunner, backend
from ensdiv.ship import ship, update_card
from ensdiv.tasks import task_of
from ensdiv.tasks.segmentation.metrics.pixels import ious
from tests.segmentation import world

WIDE = Limits(
    clean_loss_percent=90,
    mean_drop_points=90,
    worst_drop_points=90,
    recall_points=90,
    joint_error_points=90,
    kappa_shift=1,
    guard_points=100,
)


def frame_of(photo):
    return np.asarray(Image.fromarray(photo).resize((64, 48), Image.BILINEAR))


@pytest.fixture(scope="module")
def by_hand(street, tmp_path_factory):
    """Each photo's mask, and the two members' logits on it, by id."""
    folder, found = tmp_path_factory.mktemp("plain"), {}
    endings = (4, world.enlarged("align_corners", name="y")), (8, "y = Identity(z)")
    files = [world.segmenter(folder / f"{own[0]}.onnx", (48, 64), *own) for own in endings]
    sessions = list(map(onnxruntime.InferenceSession, files))
    for path in sorted((street / "photos").iterdir()):
        x = frame_of(np.asarray(Image.open(path))).transpose(2, 0, 1)[None] / 127.5 - 1
        logits = [session.run(None, {"x": x.astype("f4")})[0][0] for session in sessions]
        found[path.stem] = np.asarray(Image.open(street / "masks" / path.name)), logits
    return found


def plain_loop(by_hand, weights=None):
    """All pixels' labels, and the classes that a, b and a+b give them."""
    rows = [[mask, *world.answers(own, mask.shape, weights)] for mask, own in by_hand.values()]
    return np.hstack([np.reshape(row, (4, -1)) for row in rows])


def plain_miou(by_hand, weights=None):
    labels, *_, given = plain_loop(by_hand, weights)
    return jaccard_score(labels[labels != 255], given[labels != 255], average="macro")


def same_counts(a, b):
    pairs = zip(vars(a.scores).values(), vars(b.scores).values(), strict=True)
    return all(
        np.array_equal(*cells) for x, y in pairs for cells in zip(x.flat, y.flat, strict=True)
    )


def test_the_figures_are_those_of_a_plain_loop(street_run, by_hand, tmp_path):
    comparison = compare(street_run.folder, out=tmp_path, limits=WIDE)
    assert comparison.verdict == "pass", comparison.missing
    labels, *given = plain_loop(by_hand)
    masks, judged = [mask for mask, _ in by_hand.values()], labels != 255
    starts = np.cumsum([0, *(mask.size for mask in masks)])
    regions = [
        s + np.flatnonzero(r) for s, m in zip(starts, masks, strict=False) for r in world.regions(m)
    ]
    wrong = np.array(given) != labels
    lost = np.array([[row[region].mean() > 0.5 for region in regions] for row in wrong])
    inside = wrong[:2, np.concatenate([world.interior(mask).flatten() for mask in masks])]
    for row, subject in enumerate(("a", "b", "a+b")):
        each = jaccard_score(labels[judged], given[row][judged], average=None)
        expected = {f"iou:{name}": iou for name, iou in zip(world.NAMES, each, strict=True)}
        expected |= {"miou": each.mean(), "pixel_accuracy": 1 - wrong[row, judged].mean()}
        expected["recall"] = 1 - lost[row].mean()
        if subject == "a+b":
            expected["joint_error_interior"] = inside.all(0).mean()
            expected["kappa_interior"] = cohen_kappa_score(*inside)
            expected["diversity01_interior"] = inside.var(0).mean()
            expected["joint_miss"] = lost[:2].all(0).mean()
        found = {name: comparison.row("fp32", subject, "clean", name).value for name in expected}
        assert found == pytest.approx(expected, rel=1e-4) and 0 not in found.values()
    notes = " ".join(comparison.notes)
    assert "a+b is worse than a alone" in notes and "elastic_transform moves pixels" in notes


def test_a_floor_may_be_on_a_classs_iou(street_run, tmp_path):
    folder = shutil.copytree(street_run.folder, tmp_path / "run")
    comparison = compare(folder, limits=replace(WIDE, floors={"iou:Person": 99}))
    assert comparison.verdict == "fail"
    assert "IoU of person" in (folder / "summary.md").read_text("utf-8")


def test_the_newly_wrong_images_are_swept_again_with_their_masks(street_run, swept, tmp_path):
    comparison = compare(street_run.folder, out=tmp_path, limits=WIDE)
    key, lost = ("fp16", "a+b", CLEAN), np.zeros(2, [("image", "i8")])
    lost["image"] = 3, 5
    chosen = replace(comparison, lost={key: SimpleNamespace(images=lost)})
    write_newly_wrong(chosen, tmp_path / "kept.csv")
    again = swept(tmp_path / "again", labels=tmp_path / "kept.csv", variants="fp32").images
    expected = {street_run.images.ids[row]: street_run.images.labels[row] for row in (3, 5)}
    assert dict(zip(again.ids, again.labels, strict=True)) == expected


def with_masks(street, folder, change):
    folder.mkdir()
    for path in (street / "masks").iterdir():
        Image.fromarray(change(np.array(Image.open(path)), path.stem)).save(folder / path.name)
    return folder


def test_a_changed_mask_is_swept_again(street, street_run, swept, tmp_path, capsys):
    def one_pixel(mask, id):
        mask[20, 20] ^= id == street_run.images.ids[-1]
        return mask

    folder = shutil.copytree(street_run.folder, tmp_path / "run")
    run = swept(folder, labels=with_masks(street, tmp_path / "masks", one_pixel), shard_size=10)
    assert "4 of 6 units" in "".join(capsys.readouterr())
    assert not same_counts(run.records("fp32", CLEAN), street_run.records("fp32", CLEAN))
    with pytest.raises(UserError, match="The labels differ"):
        compare([street_run.folder, folder], out=tmp_path / "both")


@pytest.mark.parametrize(
    ("order", "message"),
    [((1, 2, 3, 0), "shifted by one class"), ((0, 2, 1, 3), "in another order"), (None, "--mean")],
)
def test_wrong_masks_or_normalisation_never_pass(street, swept, tmp_path, order, message):
    if order:
        table = np.r_[order, 4:256].astype("u1")
        run = swept(
            tmp_path / "run", labels=with_masks(street, tmp_path / "m", lambda m, _: table[m])
        )
    else:
        member = world.source(street / "a.onnx", mean=(-1.0, 1.0, 1.0), std=(1.0,))
        export([member], tmp_path / "e", precision="fp32,fp16", engines=False)
        run = swept(tmp_path / "run", tmp_path / "e")
    comparison = compare(run.folder, limits=WIDE)
    assert comparison.verdict == "inconclusive" and message in " ".join(comparison.missing)


@pytest.fixture
def members_on_any_device(fake_driver, fake_gpu, monkeypatch):
    """The members run in ONNX Runtime on the CPU, as work on the imaginary GPU's streams."""
    from ensdiv.device import cuda
    from tests.doubles.cuda_runtime import view

    def runners(self, loaded, batch, widths, role="compute"):
        def runner(member, run):
            def capture(*arrays):
                views, stream = (
                    [view(a.pointer, a.shape, a.dtype) for a in arrays],
                    cuda.stream(role),
                )
                return stream.capture(lambda: fake_gpu.enqueue(stream.handle, lambda: run(*views)))

            return CudaRunner(capture, batch, widths[member], cuda.stream(role), (48, 64, 3))

        return {key: runner(key[0], run) if self.gpu else run for key, run in loaded.items()}

    load = Backend._load
    monkeypatch.setattr(Backend, "_load", lambda self, *what: load(replace(self, gpu=None), *what))
    monkeypatch.setattr(Backend, "runners", runners)
    monkeypatch.setattr(backend, "why_unusable", lambda name, gpu: None)


@pytest.mark.parametrize("fake_gpu", range(3), indirect=True)
def test_however_a_gpus_streams_race_its_counts_are_the_cpus(
    street_run, swept, tmp_path, members_on_any_device, fake_gpu
):
    conditions = street_run.info.conditions
    how = {"device": "cuda", "backend": "onnxruntime", "batch": 3, "shard_size": 4}
    run = swept(tmp_path, conditions=",".join(map(str, conditions)), **how)
    for key in ((variant, c) for variant in run.info.variants for c in conditions):
        assert same_counts(run.records(*key), street_run.records(*key))


def test_a_letterbox_is_judged_on_the_photo_alone(street, street_run, swept, tmp_path):
    boxed = compare(swept(tmp_path / "run", fit="letterbox", variants="fp32").folder)
    squashed = compare(street_run.folder, out=tmp_path)
    ours, theirs = (c.row("fp32", "a", "clean", "miou").value for c in (boxed, squashed))
    assert ours != theirs and ours > theirs - 0.05


def write_logits(folder, by_hand, variant, change=lambda logits: logits):
    for row, member in enumerate("ab"):
        ids = list(by_hand)[:: 1 - 2 * row]
        logits = change(np.stack([by_hand[id][1][row] for id in ids]))
        (folder / variant / member).mkdir(parents=True)
        logits = logits.transpose(0, 2, 3, 1).copy() if row else logits
        path, ids = folder / variant / member / "clean.npz", [f"{i}.png" for i in ids]
        if row:
            np.save(path.with_suffix(".npy"), logits)
            np.save(path.with_name("ids.npy"), ids)
        else:
            np.savez(path, logits=logits, ids=ids)


def test_imported_logits_are_judged_and_the_page_marks_what_they_lost(street, by_hand, tmp_path):
    write_logits(tmp_path / "logits", by_hand, "fp32")
    blind = np.array([0, 0, 30, 0], "f4")[:, None, None]
    write_logits(tmp_path / "logits", by_hand, "int8", lambda logits: logits - blind)
    given = {"labels": street / "masks", "data": street / "photos", "independent": True}
    with pytest.raises(UserError, match="Where they come last, give --class-names"):
        import_logits(tmp_path / "logits", tmp_path / "run", **given)
    import_logits(
        tmp_path / "logits", tmp_path / "run", class_names=street / "classes.txt", **given
    )
    comparison = compare(tmp_path / "run")
    assert comparison.row("fp32", "a+b", "clean", "miou").value == pytest.approx(
        plain_miou(by_hand)
    )
    assert comparison.verdict == "fail"
    page = (tmp_path / "run" / "report.html").read_text("utf-8").partition("<script")[0]
    assert "Lost:" in page and "newly loses" in page and "ImageNet" not in page
    assert "MIoU" not in page
    pixels = np.asarray(Image.open(next((tmp_path / "run" / "report-photos").iterdir())))
    assert (np.abs(pixels - np.array([255, 255, 0])).max(2) < 60).mean() > 0.01


def test_a_shipment_gives_the_classes_of_the_weighted_mean(
    street, segmenters, swept, by_hand, tmp_path
):
    run = swept(tmp_path / "run", combiners={"a+b": Combiner(weights={"a": 4})})
    comparison = compare(run.folder, limits=WIDE)
    assert comparison.row("fp32", "a+b", "clean", "miou").value == pytest.approx(
        plain_miou(by_hand, (4, 1)), rel=1e-4
    )
    card = ship(segmenters, tmp_path / "fp16", variant="fp16", run=run.folder)
    assert (card.verdict, card.forced, card.checked.images) == ("pass", False, 24)
    photo = np.asarray(Image.open(street / "photos" / "s01.png"))
    session = onnxruntime.InferenceSession(tmp_path / "fp16" / "ensemble.onnx")
    classes, agree = session.run(["classes", "agree"], {"images": frame_of(photo)[None]})
    a, b, mean = world.answers(by_hand["s01"][1], (48, 64), (4, 1))
    assert (classes[0] == mean).mean() > 0.998 and (agree[0] == (a == b)).mean() > 0.998
    assert (a != b).mean() > 0.02 and classes.dtype == np.int32

    shipped = swept(tmp_path / "shipped", tmp_path / "fp16")
    ours, theirs = (r.records("fp16", CLEAN).scores.right.tolist() for r in (shipped, run))
    assert np.array_equal(ours, theirs)
    card = update_card(tmp_path / "fp16", [run.folder, shipped.folder])
    assert (card.verdict, card.basis.kind) == ("pass", "this graph")
    pytest.importorskip("tensorrt_rtx")
    (built,) = build_shipment(tmp_path / "fp16", max_batch=2).graphs.values()
    assert built.engine


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bench_times_the_classes_of_a_frame(
    street, segmenters, by_hand, members_on_any_device, device
):
    manifest, chosen = Manifest.open(segmenters), backend.choose_backend("onnxruntime", device)
    loaded = chosen.load(segmenters, manifest, manifest.used("fp32"))
    runners = {key[0]: runner for key, runner in chosen.runners(loaded, 1, manifest.widths).items()}
    frame = frame_of(np.asarray(Image.open(street / "photos" / "s01.png")))
    joining = task_of(manifest).scores.joining(manifest, "ab", (0.2, 0.8))
    classes = Frames(runners, Combiner(), False, frame[None], 1, np.asarray, joining)()
    expected = world.answers(by_hand["s01"][1], (48, 64), (1, 4))[-1]
    assert np.array_equal(classes.reshape(48, 64), expected)


def test_the_weights_that_select_tries_are_judged_exactly(street_run, by_hand):
    scores, masks = task_of(street_run.info).scores, street_run.images.targets
    stored = street_run.records("fp32", CLEAN).scores
    swept = type(stored)(*(column[2:] for column in vars(stored).values()))
    for shares in (*scores.weighings(2), (0.5, 0.5)):
        own = scores.rescore(None, swept, shares, masks)
        miou, _ = ious(np.stack(own.right[0]), np.stack(own.predicted[0]), masks.areas)
        assert miou.value == pytest.approx(plain_miou(by_hand, shares), rel=1e-4)

"""Detectors' files as their makers export them: top-k heads, second inputs and metadata."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from torch import nn
from torchvision.ops import batched_nms, nms

from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.export.sources import recognised
from ensdiv.formats.frame import Frame
from ensdiv.formats.manifest import Source
from ensdiv.graph.layers import family
from ensdiv.graph.probe import synthetic_images
from ensdiv.members.onnx_file import tidy
from ensdiv.members.own_onnx import plain_session
from ensdiv.quantize.sites import quantizable
from ensdiv.tasks.detection.members import Members
from ensdiv.tasks.detection.members.transformers_detr import find_detr, load_detr

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

SIZE, NAMES = (32, 48), "{0: 'car', 1: 'bus', 2: 'van'}"
FRAMES = torch.from_numpy(synthetic_images(3, seed=1, size=SIZE))
PIXELS = FRAMES.permute(0, 3, 1, 2) / 255


class Net(nn.Module):
    """24 cells, each with a box in shares and the logits of three classes, and then `end`."""

    def __init__(self, end):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.end = nn.Conv2d(3, 7, 8, 8), end

    def forward(self, x, *others):
        rows = self.head(x).flatten(2).transpose(1, 2)
        return self.end(rows[..., :4].sigmoid(), 3 * rows[..., 4:] - 4, *others)


def top_k(boxes, logits):
    best, at = logits.sigmoid().flatten(1).topk(20)
    boxes = 32 * boxes[torch.arange(1)[:, None], at // 3]
    return torch.cat([boxes, best[..., None], (at % 3)[..., None].float()], 2)


def postprocessed(boxes, logits, sizes):
    best, at = logits.sigmoid().flatten(1).topk(20)
    boxes = (boxes * sizes.repeat(1, 2)[:, None]).gather(1, (at // 3)[..., None].repeat(1, 1, 4))
    return at - at // 3 * 3, boxes, best


def columns(boxes, logits):
    return torch.cat([32 * boxes, logits.sigmoid()], 2).transpose(1, 2)


def with_objectness(boxes, logits):
    rows = torch.cat([32 * boxes, boxes[..., :1], logits.sigmoid()], 2)
    return rows, rows.reshape(1, 1, 4, 6, 8)


def suppressed(boxes, logits, by_class=True, unrolled=1):
    """The best class of each box, a threshold, NMS and padding, as with Ultralytics' nms=True."""
    starts = 16 * boxes[..., :2]
    table = torch.cat([starts, starts + 16 * boxes[..., 2:], (logits + 4).sigmoid()], 2)
    table = (torch.cat([table, torch.zeros(unrolled - 1, 24, 7)]) if unrolled > 1 else table)[0]
    score, label = table[:, 4:].max(1)
    rows = torch.cat([table[:, :4], score[:, None], label[:, None]], 1)[score > 0.6]
    kept = rows[nms(rows[:, :4] + (100 * rows[:, 5:] if by_class else 0), rows[:, 4], 0.6)]
    return torch.cat([kept, torch.zeros(30, 6)])[None, :30]


def written(end, *others, metadata=None, file="m.onnx", **how):
    torch.onnx.export(Net(end), (PIXELS[:1], *others), file, dynamo=False, opset_version=17, **how)
    model = onnx.load(file)
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, file)
    return Source(file)


def candidates(member):
    boxes, scores = member(FRAMES).tensor_split([4 * member.head.candidates], 1)
    return boxes.unflatten(1, (-1, 4)), scores.unflatten(1, (-1, member.classes))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_top_k_that_was_traced_on_one_image_exports_for_any_batch_without_a_flag():
    member = export([written(top_k)], "out", engines=False).members["m"]
    assert (member.card.head.form, member.card.head.nms_iou) == ("yolo26", 1)
    assert "its makers' normalisation (--mean, --std)" in member.card.assumed

    session = plain_session(ir.load(Path("out", member.graphs["fp32"].file)))
    (rows,) = session.run(None, {"images": FRAMES.numpy()})
    expected = torch.cat([Net(top_k)(x[None]) for x in PIXELS]).detach().numpy()
    scores = rows[:, 80:].reshape(3, 20, 3)
    assert rows[:, :80].reshape(3, 20, 4) * (48, 32, 48, 32) == pytest.approx(
        expected[..., :4], abs=1e-3
    )
    assert np.stack([scores.max(2), scores.argmax(2)], 2) == pytest.approx(expected[..., 4:], 1e-4)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_photos_size_may_be_a_second_input_in_either_order(order):
    sizes, names = torch.tensor([[1, 1]]), ["images", "orig_target_sizes"]
    source = written(lambda b, s, x: postprocessed(b, s, x[:, order]), sizes, input_names=names)
    boxes, scores = candidates(Members().load(replace(source, detector="rtdetr")))
    labels, shares, best = Net(postprocessed)(PIXELS, sizes)
    torch.testing.assert_close((boxes, *scores.max(2)), (shares, best, labels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("unrolled", [1, 2])
def test_a_graphs_own_nms_is_reproduced_or_refused(unrolled):
    end = partial(suppressed, unrolled=unrolled)
    source = recognised(written(end, metadata={"task": "detect", "names": NAMES}))
    member = Members().load(source)
    for pixels, boxes, scores in zip(PIXELS, *candidates(member), strict=True):
        place, label = scores.nonzero().T
        boxes, scores = boxes[place] * torch.tensor([48, 32] * 2), scores[place, label]
        kept = batched_nms(boxes, scores, label, member.head.nms_iou)
        (rows,) = Net(suppressed)(pixels[None])
        ours = torch.cat([boxes, scores[:, None], label[:, None]], 1)[kept]
        torch.testing.assert_close(ours, rows[rows[:, 4] > 0], atol=1e-4, rtol=0)
    assert 0 < len(kept) < len(place)

    written(lambda *rows: suppressed(*rows, by_class=False))
    with pytest.raises(UserError, match="cannot reproduce"):
        Members().load(source)


def test_queries_that_were_picked_for_one_image_are_picked_in_each():
    def picked(boxes, logits):
        """As Ultralytics' RT-DETR does, with all images' indices in one list."""
        images, at = torch.zeros(10, dtype=torch.long), logits.amax(2).topk(10)[1].view(-1)
        rows = torch.cat([boxes, logits.sigmoid()], 2)[images, at].view(1, 10, 7)
        return rows * torch.linspace(0.5, 1, 24).view(1, 24, 1)[:, at].view(1, 10, 1)

    member = Members().load(replace(written(picked), detector="rtdetr"))
    (rows,) = plain_session(member.graph(Frame(SIZE))).run(None, {"images": FRAMES.numpy()})
    expected = torch.cat([Net(picked)(x[None]) for x in PIXELS])[..., 4:].flatten(1)
    assert rows[:, 40:] == pytest.approx(expected.detach().numpy(), abs=1e-5)


def test_a_layer_that_only_chooses_queries_is_not_quantized():
    class Choosing(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 16)
            self.choice, self.body = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x):
            cells = self.stem(x).flatten(2).transpose(1, 2)
            at = self.choice(cells).amax(2, True).topk(5, 1)[1]
            return self.head(self.body(cells.gather(1, at.expand(-1, -1, 16))))

    torch.onnx.export(Choosing(), PIXELS, "m.onnx", dynamo=False)
    assert [layer.name for layer in quantizable(tidy(ir.load("m.onnx")).graph)] == ["/body/MatMul"]


def test_a_mask_covers_all_pixels_and_other_inputs_are_refused():
    def masked(boxes, logits, mask):
        return logits * mask.float().mean((1, 2), True), boxes

    mask = torch.ones(1, *SIZE, dtype=torch.int64)
    source = replace(written(masked, mask, input_names=["x", "pixel_mask"]), detector="rtdetr")
    expected = Net(masked)(PIXELS, mask)[0].sigmoid()
    torch.testing.assert_close(candidates(Members().load(source))[1], expected, atol=1e-4, rtol=0)
    written(masked, mask, input_names=["x", "depth"])
    with pytest.raises(UserError, match="also takes depth"):
        Members().load(source)


def test_rf_detr_gets_imagenets_normalisation_and_is_not_read_as_a_softmax():
    source = written(lambda boxes, logits: (boxes, logits), output_names=["dets", "labels"])
    assert Members().load(replace(source, detector="rtdetr")).card.mean == (0.485, 0.456, 0.406)
    with pytest.raises(UserError, match=r"each class has a sigmoid.* like --detector rtdetr"):
        Members().load(replace(source, detector="detr"))


@pytest.mark.parametrize(
    ("by_id", "count", "names"),
    [
        ({0: "car", 1: "bus"}, 2, ("car", "bus")),
        ({1: "car", 2: "bus"}, 2, ("N/A", "car", "bus")),
        ({0: "car"}, 2, ("car", "N/A")),
    ],
)
def test_rf_detrs_metadata_gives_its_form_its_names_and_its_input(by_id, count, names):
    stated = {"outputs": {"pred_boxes": "dets"}, "means": [0.4] * 3, "stds": [0.2] * 3}
    stated |= {"class_id_to_name": by_id, "num_classes": count}
    source = written(lambda *both: both, metadata={"rfdetr_inference": json.dumps(stated)})
    card = Members().load(recognised(source)).card
    assert (card.head.form, card.head.names, card.assumed) == ("rtdetr", names, ())
    assert (card.mean, card.std) == ((0.4,) * 3, (0.2,) * 3)


def test_yolov7s_undecoded_grids_are_refused_with_the_flag_that_decodes_them():
    source = written(lambda *rows: with_objectness(*rows)[1])
    with pytest.raises(UserError, match="exported with --grid"):
        Members().load(replace(source, detector="yolov7"))


@pytest.mark.parametrize(
    ("end", "metadata", "form"),
    [
        (columns, {"task": "detect"}, "yolov8"),
        (top_k, {"task": "detect"}, "yolo26"),
        (with_objectness, {"stride": "16"}, "yolov5"),
        (
            lambda boxes, logits: torch.cat([boxes, logits.sigmoid()], 2),
            {"task": "detect", "description": "Ultralytics RT-DETR-l model trained on coco.yaml"},
            "rtdetr",
        ),
    ],
)
def test_metadata_gives_the_form_and_the_names(end, metadata, form):
    member = Members().load(recognised(written(end, metadata=metadata | {"names": NAMES})))
    assert (member.head.form, member.class_names) == (form, ("car", "bus", "van"))


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"task": "pose"}, "finds keypoints"),
        ({"stride": "32"}, "has a stride of 32, and cannot take 32x48"),
        ({"names": "['car', 'bus']"}, "names 2 classes, and m.onnx has 3"),
    ],
)
def test_a_file_that_its_metadata_contradicts_is_refused(metadata, said):
    with pytest.raises(UserError, match=said):
        Members().load(recognised(written(columns, metadata={"task": "detect"} | metadata)))


def test_a_bare_flag_leaves_alone_a_file_that_names_its_kind(typed, monkeypatch):
    written(columns, metadata={"task": "detect"}, file="named.onnx")
    written(columns, file="own.onnx")
    given = []
    monkeypatch.setattr("ensdiv.export.export", lambda sources, *_, **__: given.extend(sources))
    typed("export named.onnx own.onnx --detector f.py:read --mean 0.5 --std 0.5 --bgr --out out")
    assert [(s.detector, s.mean, s.bgr) for s in map(recognised, given)] == [
        ("yolov8", None, False),
        ("f.py:read", (0.5,) * 3, True),
    ]


def test_a_file_whose_input_is_fp16_is_refused_for_that():
    torch.onnx.export(nn.Flatten(2), PIXELS[:1].half(), "m.onnx", dynamo=False)
    with pytest.raises(UserError, match="is FP16"):
        Members().load(Source("m.onnx", detector="yolov8"))


@pytest.mark.parametrize(("convolutions", "expected"), [(4, "ViT"), (60, "CNN")])
def test_one_block_of_attention_does_not_make_a_cnn_a_vit(convolutions, expected):
    class Attending(nn.Sequential):
        def forward(self, x):
            x = super().forward(x).flatten(2)
            return (x @ x.transpose(1, 2)).softmax(2) @ x

    net = Attending(*(nn.Conv2d(3, 3, 3, padding=1) for _ in range(convolutions)))
    torch.onnx.export(net, PIXELS, "m.onnx", dynamo=False)
    assert family(ir.load("m.onnx").graph) == expected


@pytest.mark.parametrize("backbone", ["timm_backbone", "resnet"])
@pytest.mark.parametrize("as_before", [True, False])
def test_a_detr_that_transformers_saves_computes_what_it_does(backbone, as_before):
    transformers = pytest.importorskip("transformers")
    described = {
        "timm_backbone": {"backbone": "test_resnet", "out_indices": [4]},
        "resnet": {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]},
    }[backbone] | {"model_type": backbone}
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    parts = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()}
    config = transformers.DetrConfig(backbone_config=described, d_model=16, **parts)
    theirs = transformers.DetrForObjectDetection(config).eval()
    for weight in theirs.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    theirs.save_pretrained("mine", save_original_format=as_before)
    assert "backbone" not in json.loads(Path("mine/config.json").read_text())

    with torch.no_grad():
        ours, expected = load_detr(*find_detr("mine"))(PIXELS), theirs(PIXELS)
    torch.testing.assert_close(ours, (expected.logits, expected.pred_boxes), atol=1e-4, rtol=1e-3)
    assert recognised(Source("mine")).form == "detr"

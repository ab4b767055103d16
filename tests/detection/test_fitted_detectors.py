"""Detectors with a fit of the user's own, against that user's loop."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.export import export
from ensdiv.records.boxes import Boxes
from ensdiv.ship import ship
from examples.camera import letterbox


def below_the_sky(photo, height, width):
    """It cuts the top off, and has bars of the level that a YOLO's graph would look for."""
    frame, scale, (left, top) = letterbox(photo[10:], height, width)
    return frame, scale, (left, top - 10 * scale[1])


def by_hand(session, photo):
    """Each class's corners in the photo and its score, from the toy of the form yolov8."""
    frame, scale, offset = below_the_sky(photo, 96, 96)
    x = frame.transpose(2, 0, 1)[None].astype("f4") / 255
    rows = session.run(None, {session.get_inputs()[0].name: x})[0][0].T
    corners = np.stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
    corners = ((corners - offset) / scale).clip(0, photo.shape[1::-1])
    return corners.reshape(-1, 4), rows[:, 4:].diagonal()


def test_fp32_and_its_shipment_give_the_boxes_of_the_users_loop(
    toys, scenes, sweep_scenes, tmp_path
):
    how = {"precision": "fp32", "engines": False, "fit": below_the_sky}
    export([toys["yolov8"], toys["detr"]], tmp_path / "export", **how)
    run = sweep_scenes(tmp_path / "run", tmp_path / "export", fit=below_the_sky, device="cpu")

    session = onnxruntime.InferenceSession(toys["yolov8"].model)
    boxes = run.records("fp32", CLEAN).scores.boxes[run.info.subjects.index("yolov8")]
    for id, ours in zip(run.images.ids, boxes, strict=True):
        corners, scores = by_hand(session, np.asarray(Image.open(scenes / f"photos/{id}.png")))
        assert sorted(ours["label"]) == np.flatnonzero(scores > 0.01).tolist()
        starts, sides = np.hsplit(ours["box"], 2)
        theirs = corners[ours["label"]]
        np.testing.assert_allclose(np.hstack([starts, starts + sides]), theirs, atol=1e-3)
        np.testing.assert_allclose(ours["score"], scores[ours["label"]], rtol=1e-6)
    for cells in run.records("fp32", CLEAN).scores.boxes:
        assert sum((own["object"] >= 0).sum() for own in cells) == 33

    shipping = {"variant": "fp32", "run": run.folder, "force": True, "fit": below_the_sky}
    card = ship(tmp_path / "export", tmp_path / "ship", **shipping)
    assert card.checked.equal == card.checked.images == 24
    shipped = sweep_scenes(tmp_path / "shipped", tmp_path / "ship", fit=below_the_sky, device="cpu")
    ours, theirs = (Boxes.of(r.records("fp32", CLEAN).scores.boxes[-1]) for r in (shipped, run))
    np.testing.assert_allclose(ours.box, theirs.box, atol=0.01)


def test_a_graph_that_moves_the_photo_itself_takes_no_function(sweep_scenes, tmp_path):
    with pytest.raises(UserError, match="Repeat the export with the same --fit"):
        sweep_scenes(tmp_path, fit=letterbox)

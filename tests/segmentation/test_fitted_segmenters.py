"""Segmenters with a fit of the user's own, against that user's loop."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ensdiv.conditions import CLEAN
from ensdiv.errors import UserError
from ensdiv.ship import ship
from examples.camera import letterbox
from tests.segmentation import world

CUT = 6


def above_the_bonnet(photo, height, width):
    return letterbox(photo[:-CUT], height, width)


@pytest.mark.parametrize(("fit", "cut"), [(letterbox, 0), (above_the_bonnet, CUT)])
def test_fp32_has_the_pixels_of_the_users_loop(street, segmenters, swept, tmp_path, fit, cut):
    (tmp_path / "masks").mkdir()
    for path in (street / "masks").glob("*.png"):
        mask = np.array(Image.open(path))
        mask[len(mask) - cut :] = 255
        Image.fromarray(mask).save(tmp_path / "masks" / path.name)
    run = swept(tmp_path / "run", fit=fit, labels=tmp_path / "masks", variants="fp32")

    ending = world.enlarged("align_corners", name="y")
    session = onnxruntime.InferenceSession(
        world.segmenter(tmp_path / "a.onnx", (48, 64), 4, ending)
    )
    scores = run.records("fp32", CLEAN).scores
    for row, id in enumerate(run.images.ids):
        photo = np.asarray(Image.open(street / f"photos/{id}.png"))
        mask = np.asarray(Image.open(tmp_path / f"masks/{id}.png"))[: len(photo) - cut]
        frame, scale, (left, top) = fit(photo, 48, 64)
        x = frame.transpose(2, 0, 1)[None].astype("f4") / 127.5 - 1
        high, wide = round(scale[1] * mask.shape[0]), round(scale[0] * mask.shape[1])
        logits = session.run(None, {"x": x})[0][0, :, top : top + high, left : left + wide]
        given = world.resized(logits, mask.shape).argmax(0).numpy()
        assert scores.right[0, row].tolist() == np.bincount(given[given == mask], None, 4).tolist()
        assert scores.predicted[0, row].tolist() == np.bincount(given[mask < 4], None, 4).tolist()

    card = ship(segmenters, tmp_path / "ship", variant="fp32", run=run.folder, fit=fit)
    assert card.checked.equal == card.checked.images == 24
    shipped = swept(tmp_path / "shipped", tmp_path / "ship", fit=fit, labels=tmp_path / "masks")
    assert np.array_equal(
        *(s.right.tolist() for s in (shipped.records("fp32", CLEAN).scores, scores))
    )


def test_pixels_that_a_fit_cuts_off_cannot_be_judged(swept, tmp_path):
    with pytest.raises(UserError, match=f"cuts off {CUT} rows and 0 columns"):
        swept(tmp_path, fit=above_the_bonnet)

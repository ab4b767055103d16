"""A test image that was trained on, from the sweep to the shipment."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensdiv.compare import compare
from ensdiv.conditions import CLEAN
from ensdiv.data import training
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.ship import ship, update_card
from ensdiv.sweep import sweep
from tests.format1.make import write_photos
from tests.ship.oracle import WIDE

FEW = {"conditions": "clean", "variants": "fp32,int8", "device": "cpu", "independent": True}


def swept(**options):
    sweep("export", "photos", "new", ensembles=[["a", "b"]], **FEW | options)
    return compare("new", limits=WIDE)


def test_it_rules_out_a_pass_until_it_is_left_out(here, monkeypatch):
    write_photos(Path("train"), 6, seed=9)
    Image.open("photos/0-red/003.png").resize((100, 100)).save("train/copy.jpg")
    assert "0-red/003 matches copy" in swept(train="train").missing[0]
    monkeypatch.setattr(training, "_copies", None)  # Nothing has changed, so nothing is decoded.
    run = swept().joined.runs[0]
    for variant in run.info.variants:
        for member, logits in zip("ab", run.logits(variant, CLEAN).values, strict=False):
            Path("logits", variant, member).mkdir(parents=True)
            about = {"labels": run.images.labels, "ids": run.images.ids}
            np.savez(Path("logits", variant, member, "clean.npz"), logits=logits, **about)
    import_logits("logits", "theirs", like="new", independent=True)
    for folder in ("new", "theirs"):
        assert "0-red/003 matches copy" in compare(folder, limits=WIDE).missing[0]
    assert swept(train="train", skip_training=True).verdict == "pass"

    ship("export", "ship", ensemble="a+b", variant="int8", run="new", check_images=1)
    assert "No file or near-copy of the 44 test images" in Path("ship/card.md").read_text("utf-8")
    shutil.rmtree("train")
    shutil.copytree("photos", "on-board", copy_function=shutil.copy)
    assert len(sweep("ship", "on-board", "shipped", device="cpu").images) == 44
    assert len(sweep("ship", "on-board", "by-run", labels="new", device="cpu").images) == 44

    # A run that has grown may have taken training photos in.
    Path("on-board/0-red/003.png").unlink()
    Image.open("photos/0-red/003.png").save("on-board/0-red/more.png")
    sweep("export", "on-board", "grown", ensembles=[["a", "b"]], **FEW | {"variants": "fp32"})
    sweep("ship", "on-board", "more", device="cpu")
    with pytest.raises(UserError, match="not looked for in the training set train"):
        update_card("ship", ["grown", "more"])

    shutil.copy("photos/0-red/000.png", "photos/0-red/006.png")
    with pytest.raises(UserError, match="Give --train again"):
        swept()


def test_so_does_a_copy_of_a_calibration_photo(here):
    Image.open("calibration/0-red/000.png").resize((200, 200)).save("photos/0-red/copy.jpg")
    assert "0-red/copy, are near-copies" in swept().missing[0]
    assert swept(skip_calibration=True).verdict == "pass"

"""What a hurried user gets wrong must not pass."""

import numpy as np
import pytest
from PIL import Image

from ensdiv.analysis.bounds import bounds_of
from ensdiv.compare import compare
from ensdiv.errors import UserError
from ensdiv.importing import import_logits
from ensdiv.options.limits import Limits
from ensdiv.tasks import TASKS

IMAGES, SIDE = 150, 16


@pytest.fixture(scope="module")
def roads(tmp_path_factory):
    """The road is always below, so any photo's logits score well on any other's mask."""
    folder, random = tmp_path_factory.mktemp("roads"), np.random.default_rng(0)
    horizons = random.integers(6, 11, (IMAGES, 1, 1))
    masks = (np.arange(SIDE)[:, None] >= horizons).repeat(SIDE, 2)
    for id, mask in enumerate(masks):
        Image.fromarray(mask.astype("u1")).save(folder / f"{id}.png")
    return folder, np.stack([~masks, masks], 1) * 4.0


@pytest.mark.parametrize(
    ("shuffled", "message"),
    [
        ((), None),
        (("fp32/m/clean", "int8/m/clean"), "fits other photos' masks about as well as their own"),
        (("fp32/m/fog-1",), "In fog:1, m is at chance in fp32 and far better in int8"),
    ],
)
def test_logits_in_another_order_than_their_ids_never_pass(roads, tmp_path, shuffled, message):
    (masks, logits), random = roads, np.random.default_rng(1)
    for name in (f"{v}/m/{c}" for v in ("fp32", "int8") for c in ("clean", "fog-1")):
        own = np.roll(logits, int(name in shuffled), 0) + random.normal(size=logits.shape)
        (tmp_path / "logits" / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / "logits" / name, logits=own, ids=np.arange(IMAGES))
    import_logits(tmp_path / "logits", tmp_path / "run", labels=masks, independent=True)
    limits = Limits(clean_loss_percent=5, mean_drop_points=5, recall_points=5)
    comparison = compare(tmp_path / "run", limits=limits)
    assert comparison.row("fp32", "m", "clean", "miou").value > 0.75
    assert comparison.verdict == ("inconclusive" if message else "pass")
    assert not message or message in " ".join(comparison.missing)


@pytest.mark.parametrize(
    ("name", "message"), [("iou", "needs a class"), ("miou:car", "limit its recall or iou")]
)
def test_a_floor_that_no_figure_could_cover_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        bounds_of(Limits(floors={name: 60}), TASKS["segmentation"], None)

"""Masks as people save them give the same truth, or a message that names the cause."""

import numpy as np
import pytest
from PIL import Image

from ensdiv.errors import UserError
from ensdiv.options.data import DataOptions
from ensdiv.tasks.segmentation.labels.legend import CITYSCAPES
from ensdiv.tasks.segmentation.labels.mask_files import label_masks
from tests.segmentation import world
from tests.segmentation.world import COLOURS, NAMES

PALETTE = np.zeros((256, 3), "u1")
PALETTE[:4] = COLOURS
LINES = [(*colour, name.title()) for colour, name in zip(COLOURS, NAMES, strict=True)][::-1]
CAMVID = "".join("{} {} {}\t{}\r\n".format(*line) for line in [*LINES, (0, 0, 0, "Void")])
CSV = "\ufeffname,r,g,b\n" + "".join(f"{n}, {r}, {g}, {b}\n" for r, g, b, n in LINES) + "void,0,0,0"
TITLED = "Our 4 classes\n\nid;name;r;g;b\n" + "".join(
    f'{3 - i};"{n}";{r};{g};{b}\n;;;;\n' for i, (r, g, b, n) in enumerate(LINES)
)
HEX = "".join(f"#{r:02x}{g:02X}{b:02x} {n}\n" for r, g, b, n in LINES) + "# the rest\nvoid,#000000"


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(PALETTE.tobytes())
    return image


def plus_one(mask):
    return mask + np.uint8(1)


@pytest.fixture
def read(tmp_path):
    """Saves two masks in a form, and gives them as they were, and as they are read."""
    scenes = world.write_scenes(tmp_path, 2)

    def read(form, table=None, ending=".png", classes=4, names=NAMES, **options):
        (tmp_path / "saved").mkdir(exist_ok=True)
        for id, (_, mask) in scenes.items():
            image = form(mask)
            image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
            image.save(tmp_path / "saved" / f"{id}{ending}")
        if table:
            (tmp_path / "table.txt").write_text(table, "utf-8")
        given = {"labels": tmp_path / "saved", "class_map": table and tmp_path / "table.txt"}
        truth = label_masks(
            tmp_path / "photos", DataOptions(**given | options), classes, names
        ).truth
        return scenes["s01"][1], truth.mask(1)

    return read


@pytest.mark.parametrize(
    ("form", "how"),
    [
        (with_palette, {}),
        (with_palette, {"table": CAMVID}),
        (lambda mask: mask.astype("u2"), {"ending": "_mask.PNG", "names": None}),
        (lambda mask: np.stack([mask] * 3, 2), {}),
        (lambda mask: PALETTE[mask], {"table": CAMVID, "ending": "_L.png"}),
        (lambda mask: with_palette(mask).convert("RGBA"), {"table": CSV}),
        (lambda mask: PALETTE[mask], {"table": HEX, "ending": "-GT.png"}),
        (lambda mask: PALETTE[mask], {"table": TITLED + "4;void;0;0;0"}),
        (lambda mask: mask, {"table": TITLED, "names": None}),
        (plus_one, {"table": "\n".join(["void", *NAMES])}),
        (plus_one, {"table": "\n".join(["other", *NAMES]), "ignore": 0, "names": None}),
        (lambda mask: np.where(mask == 255, 9, mask), {"ignore": "9"}),
    ],
)
def test_each_form_gives_the_same_mask(read, form, how):
    assert np.array_equal(*read(form, **how))


@pytest.mark.parametrize(
    ("form", "how", "message"),
    [
        (lambda mask: mask[::2, ::2], {}, "32 wide and 24 high, but its photo is 64 and 48"),
        (plus_one, {}, "value 4, but the 4 classes count from 0. If the masks are shifted by one"),
        (lambda mask: mask * 50, {}, "value 206.*without smoothing"),
        (lambda mask: PALETTE[mask], {}, "colour 210 50 50, and nothing says which class"),
        (lambda mask: PALETTE[mask] + np.uint8(1), {"table": CAMVID}, "--class-map lacks"),
        (lambda mask: PALETTE[mask], {"table": CAMVID.replace("Car", "Auto")}, "holds 'Auto'"),
        (lambda mask: mask, {"table": "road\ncar", "names": None}, "4 classes without names"),
        (lambda mask: mask, {"table": "90 90 road\n" + CAMVID}, "'90 90 road' in .* is no colour"),
        (lambda mask: mask, {"table": "road,0,90,90,90"}, "is no colour"),
        (lambda mask: mask, {"table": CSV.replace("r,g,b", "B,G,R")}, "has blue first"),
        (lambda mask: mask, {"ending": ".jpg"}, "does not hold exact classes"),
        (lambda mask: mask, {"ignore": "lorry"}, "--ignore lorry is no value"),
        (lambda mask: mask, {"ending": "x.png"}, "labels none of the photos"),
        (lambda mask: mask, {"labels": None}, "Give --labels: a folder of PNG"),
    ],
)
def test_wrong_masks_get_their_cause(read, form, how, message):
    with pytest.raises(UserError, match=message):
        read(form, **how)


def test_white_is_not_taken_for_ignored_unasked(read):
    def white(mask):
        return (mask == 1) * np.uint8(255)

    with pytest.raises(UserError, match="give --ignore none"):
        read(white, classes=2, names=None)
    mask, found = read(white, classes=2, names=None, ignore="none")
    assert np.array_equal(found, mask == 1)


def test_ignoring_a_class_leaves_255_ignored(read):
    mask, found = read(with_palette, ignore="Sign")
    assert np.array_equal(found, np.where(mask == 3, 255, mask))
    read(with_palette, ignore="Sign", classes=None, names=None)  # as a study first checks them
    with pytest.raises(UserError, match="holds the value 255"):
        read(with_palette, ignore="none")


def test_a_class_that_is_never_judged_is_named(tmp_path):
    world.write_scenes(tmp_path, 2)
    options = DataOptions(labels=tmp_path / "masks", ignore="sign")
    (note,) = label_masks(tmp_path / "photos", options, 5, (*NAMES, "bus")).notes
    assert "no judged region of sign, bus" in note.replace(" and ", ", ")


def test_masks_may_lie_beside_their_photos(read, tmp_path):
    mask, _ = read(with_palette, ending="_mask.png")
    for path in (tmp_path / "saved").iterdir():
        path.rename(tmp_path / "photos" / path.name)
    found = label_masks(tmp_path / "photos", DataOptions(labels=tmp_path / "photos"), 4)
    assert list(found.labels) == ["s00", "s01"] and np.array_equal(found.truth.mask(1), mask)


def test_a_list_pairs_any_names_and_gives_groups_and_slices(tmp_path):
    scenes = world.write_scenes(tmp_path, 2)
    for id, name in ("s00", "y"), ("s01", "x"):
        (tmp_path / "masks" / f"{id}.png").rename(tmp_path / "masks" / f"{name}.png")
    rows = "photo,mask,weather,drive\ns01.png,masks/x.png,Rain,7\ns00.png,masks\\y.png,dry,8"
    (tmp_path / "list.csv").write_text(rows)
    options = DataOptions(labels=tmp_path / "list.csv", slices="weather", group="drive")
    found = label_masks(tmp_path / "photos", options, 4)
    assert (found.photos[1].group, found.photos[1].slices) == ("7", (("weather", "rain"),))
    assert np.array_equal(found.truth.mask(1), scenes["s01"][1])


def test_a_photo_without_a_mask_is_left_out_only_when_asked(read, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photos" / "t.png")
    with pytest.raises(UserError, match="1 photos, such as t, have no mask"):
        read(with_palette)
    assert np.array_equal(*read(with_palette, partial_labels=True))


@pytest.mark.parametrize("kind", ["labelIds", "labelTrainIds"])
def test_cityscapes_folders(tmp_path, kind):
    photo, mask = world.scene(np.random.default_rng(0), (40, 60))
    ids, train_ids = np.full((2, 256), [[4], [255]], "u1")
    ids[:4], train_ids[:4] = (7, 26, 24, 20), (0, 13, 11, 7)
    files = {"leftImg8bit": photo, "gtFine_color": photo, "gtFine_instanceIds": mask}
    files[f"gtFine_{kind}"] = (ids if kind == "labelIds" else train_ids)[mask]
    for ending, pixels in files.items():
        folder = tmp_path / ending.partition("_")[0] / "ulm"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"ulm_000000_000019_{ending}.png")
    truth = label_masks(tmp_path / "leftImg8bit", DataOptions(labels=tmp_path / "gtFine"), 19).truth
    assert np.array_equal(truth.mask(0), train_ids[mask])
    assert truth.names == tuple(CITYSCAPES.values()) and truth.names[11] == "person"
    options, names = DataOptions(labels=tmp_path / "gtFine"), (*truth.names, "void")
    with_void = label_masks(tmp_path / "leftImg8bit", options, 20, names).truth
    assert np.array_equal(with_void.mask(0), train_ids[mask])
    with pytest.raises(UserError, match="20 classes without names"):
        label_masks(tmp_path / "leftImg8bit", options, 20)

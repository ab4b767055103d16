import pytest

from ensdiv.export import export
from ensdiv.sweep import sweep
from tests.segmentation import world

ARGMAX = world.enlarged("align_corners") + "y = ArgMax<axis = 1>(big)"
LAST = "y = Transpose<perm = [0, 2, 3, 1]>(z)"


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """A folder with photos, masks, classes.txt, and two members: `a` ends in its own ArgMax."""
    folder = tmp_path_factory.mktemp("street")
    world.write_scenes(folder, 24)
    (folder / "classes.txt").write_text("\n".join(world.NAMES))
    world.segmenter(folder / "a.onnx", (48, 64), 4, ARGMAX, "int64")
    world.segmenter(folder / "b.onnx", (48, 64), 8, LAST, last=True)
    return folder


@pytest.fixture(scope="session")
def segmenters(street):
    names = str(street / "classes.txt")
    members = [world.source(street / f"{name}.onnx", class_names=names) for name in "ab"]
    export(members, street / "engines", precision="fp32,fp16", engines=False)
    return street / "engines"


@pytest.fixture(scope="session")
def swept(street, segmenters):
    """Sweeps the street, or other masks of it."""

    def swept(out, engines=segmenters, **options):
        usual = {"labels": street / "masks", "conditions": "clean", "device": "cpu"}
        return sweep(engines, street / "photos", out, independent=True, **usual | options)

    return swept


@pytest.fixture(scope="session")
def street_run(street, swept):
    return swept(street / "run", conditions="clean,elastic_transform:1", shard_size=10)

import shutil
from pathlib import Path

import pytest

from ensdiv.compare import compare
from ensdiv.export import export
from ensdiv.formats.manifest import Source
from ensdiv.options.recipe import Recipe
from ensdiv.sweep import sweep
from tests.format1.make import write_member, write_photos
from tests.ship.oracle import COMBINERS, MIX, ODD, WIDE


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    """Three hand-made members, and a run with a combiner of each kind, in which a+b passes."""
    folder = tmp_path_factory.mktemp("judged")
    sources = [
        Source(str(write_member(folder / f"{seed}.onnx", seed)), name=name)
        for seed, name in ((0, "a"), (2, "b"), (1, ODD))
    ]
    calibration = write_photos(folder / "calibration", 4, seed=2)
    how = {"precision": "int8", "calib": calibration, "recipe": Recipe("plain"), "engines": False}
    export(sources, folder / "export", mixes={"mix": MIX}, **how)
    sweep(
        folder / "export",
        write_photos(folder / "photos", 45, seed=0),
        folder / "run",
        ensembles=[["a", "b"], ["a", ODD], ["b", ODD], ["a", "b", ODD]],
        combiners=COMBINERS,
        conditions="clean,gaussian_noise:5",
        device="cpu",
        independent=True,
    )
    compare(folder / "run", limits=WIDE)
    return folder


@pytest.fixture
def here(judged, tmp_path, monkeypatch):
    """A working folder with its own `export`, `run` and `photos`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(judged, tmp_path, dirs_exist_ok=True)
    return Path()

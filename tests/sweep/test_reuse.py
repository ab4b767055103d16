"""A sweep that draws on stored units gives the records of one that does not."""

import os
import shutil
from dataclasses import replace

import pytest

from ensdiv.formats.manifest import Manifest
from ensdiv.records import Combiner
from ensdiv.runners import Backend
from ensdiv.sweep import sweep

IMAGES = 23
SMALL = {"conditions": "contrast:1", "batch": 2, "shard_size": 10, "device": "cpu"}


@pytest.fixture
def export(families, tmp_path, monkeypatch):
    """Four members that only fingerprint. `mix` and `twin` are int8, with the ViT in fp16."""

    def load(self, folder, manifest, member, precision):
        def run(images, logits):
            ran[member, precision] = ran.get((member, precision), 0) + len(images)
            salt = sum(map(ord, member + precision + self.name))
            logits[:] = images.reshape(len(images), -1)[:, :1000].astype(int) * salt % 97 / 9

        return run

    ran, manifest = {}, Manifest.open(families)
    mix = manifest.variants["int8"] | {"vit": "fp16"}
    replace(manifest, variants=manifest.variants | {"mix": mix, "twin": mix}).save(tmp_path)
    monkeypatch.setattr(Backend, "_load", load)
    return tmp_path, ran


@pytest.fixture
def second_sweep(export, photo_folder, assert_same_records):
    """Sweeps twice into one run. Gives what the second ran, once a fresh run has agreed."""
    folder, ran = export

    def second_sweep(first, second, between=lambda: None, data=photo_folder, **both):
        sweep(folder, data, folder / "run", **SMALL | both | first)
        between()
        ran.clear()
        sweep(folder, data, folder / "run", **SMALL | both | second)
        found = dict(ran)
        sweep(folder, data, folder / "fresh", **SMALL | both | second)
        assert_same_records(folder / "run", folder / "fresh")
        return found

    return second_sweep


INT8, BESIDE, INSTEAD = ({"variants": names} for names in ("int8", "int8,mix", "mix"))
NEW = {("vit", "fp16"): IMAGES}
OTHERS = [(member, "int8") for member in ("convnext", "mixer", "resnet")]


@pytest.mark.parametrize("second", [BESIDE, INSTEAD])
def test_only_the_changed_member_runs(second_sweep, second):
    assert second_sweep(INT8, second) == NEW


@pytest.mark.parametrize(("kept", "spared"), [(1, 0), (10, 10), (15, 14)])
def test_an_ensemble_runs_its_members_where_no_logits_are_kept(second_sweep, kept, spared, capsys):
    ran = second_sweep(INT8, BESIDE, keep_logits=kept)
    assert ran == NEW | dict.fromkeys(OTHERS, IMAGES - spared)
    assert "--keep-logits all" in capsys.readouterr().out


def test_an_unchanged_ensemble_needs_no_logits(second_sweep):
    ensembles = [("convnext", "mixer"), ("resnet", "vit")]
    ran = second_sweep(INT8, BESIDE, keep_logits=1, ensembles=ensembles)
    assert ran == NEW | {("resnet", "int8"): IMAGES}


def test_the_same_variant_by_another_name_runs_nothing(second_sweep):
    assert second_sweep(INSTEAD, {"variants": "mix,twin"}, keep_logits=1) == {}


def test_another_combiner_is_scored_from_the_stored_logits(second_sweep):
    combiners = {"resnet+vit": Combiner(weights={"resnet": 3, "vit": 1})}
    assert second_sweep(INT8, INT8 | {"combiners": combiners}) == {}


def test_a_variant_whose_one_graph_was_exported_again_keeps_the_others(second_sweep, export):
    def export_again():
        manifest = Manifest.open(export[0])
        graph = replace(manifest.graph("vit", "int8"), sha256="another")
        manifest.with_graph("vit", "int8", graph).save(export[0])

    assert second_sweep(INT8, INT8, export_again) == {("vit", "int8"): IMAGES}


@pytest.mark.parametrize("change", [{"backend": "torch"}, {"seed": 1}, {"crop_pct": 0.5}])
def test_nothing_is_taken_from_another_back_end_or_other_pixels(second_sweep, change):
    assert second_sweep(INT8, INSTEAD | change) == NEW | dict.fromkeys(OTHERS, IMAGES)


def test_nothing_is_taken_from_another_device(second_sweep, monkeypatch):
    def move():
        monkeypatch.setattr(Backend, "device", "another")

    assert second_sweep(INT8, INSTEAD, move) == NEW | dict.fromkeys(OTHERS, IMAGES)


def test_nothing_is_taken_from_changed_files_or_damaged_units(second_sweep, photo_folder, tmp_path):
    def spoil():
        (tmp_path / "run/logits/int8/contrast-1/00000.parquet").write_bytes(b"PAR1")
        for photo in data.rglob("*.JPEG") if touch else ():
            os.utime(photo, (1, 1))

    data, touch = shutil.copytree(photo_folder, tmp_path / "photos"), False
    assert second_sweep(INT8, INSTEAD, spoil, data) == NEW | dict.fromkeys(OTHERS, 10)
    touch = True
    assert second_sweep(INT8, INSTEAD, spoil, data) == NEW | dict.fromkeys(OTHERS, IMAGES)

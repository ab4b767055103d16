import pytest

from bench.synthetic import write_photos
from ensdiv.doctor import examine
from ensdiv.formats.manifest import Manifest
from tests.data.forms import CORRUPTED, FLAT, IDS, PHOTOS, WNIDS, jpeg, write, write_tars


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def problems(*arguments, **options):
    return [finding.detail for finding in examine(*arguments, **options) if not finding.usable]


def test_sound_data_passes(typed, tmp_path):
    val, tars = write(tmp_path / "val", PHOTOS), write_tars(tmp_path / "c")
    output = typed(f"doctor --data '{val}' --imagenet-c '{tars}'")
    assert "3 of the 95 conditions" in output and "all 44 decode" in output


def test_every_problem_is_listed_at_once(typed, tmp_path):
    flat = write(tmp_path, FLAT | {"empty.jpg": b"", "cut.jpg": jpeg(0)[:900]})
    output = typed(f"doctor --data '{flat}'", status=2)
    for text in ("no class folder", "empty.jpg cannot", "cut.jpg cannot", "2 of the 13 photos"):
        assert text in output
    assert not problems(flat, unlabelled=True, skip_unreadable=True)


def test_damage_inside_a_file_that_looks_whole_is_found(tmp_path):
    holed = CORRUPTED | {f"fog/1/{IDS[3]}.JPEG": jpeg(0)[:1500] + jpeg(0)[-2:]}
    found = problems(write(tmp_path / "val", PHOTOS), imagenet_c=write_tars(tmp_path / "c", holed))
    assert f"weather.tar/fog/1/{IDS[3]} cannot be decoded" in found[0]


def test_labels_are_checked_against_an_export(tmp_path):
    val = write(tmp_path / "val", PHOTOS)
    Manifest({}, {}, 1000, {}, WNIDS).save(tmp_path)
    assert not problems(val, tmp_path)
    Manifest({}, {}, 1001, {}, None).save(tmp_path)
    assert "1,001 classes" in problems(val, tmp_path)[0]


def test_labels_that_the_members_only_guess_at_are_named(pair, tmp_path):
    (found,) = problems(write_photos(tmp_path, 40), pair)
    assert "near chance" in found and "another order" in found

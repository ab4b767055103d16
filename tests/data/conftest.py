import pytest

from tests.data.forms import CORRUPTED, FLAT, PHOTOS, choose, fed, write


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def val(tmp_path_factory):
    return write(tmp_path_factory.mktemp("val"), PHOTOS)


@pytest.fixture(scope="session")
def flat(tmp_path_factory):
    return write(tmp_path_factory.mktemp("flat"), FLAT)


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    return write(tmp_path_factory.mktemp("unpacked"), CORRUPTED)


@pytest.fixture(scope="session")
def expected(val, unpacked):
    return fed(choose(val, imagenet_c=unpacked))

import numpy as np
import pytest

from ensdiv.records import Run


@pytest.fixture(scope="session")
def assert_same_records():
    def assert_same_records(a, b, tolerance=0.0):
        a, b = Run.open(a), Run.open(b)
        assert a.images.ids == b.images.ids and a.info.conditions == b.info.conditions
        assert list(a.info.variants) == list(b.info.variants)
        for key in ((v, c) for v in a.info.variants for c in a.info.conditions):
            x, y = a.records(*key), b.records(*key)
            assert x.image.tolist() == y.image.tolist() == list(range(len(a.images)))
            assert np.array_equal(x.checksum, y.checksum)
            np.testing.assert_allclose(x.scores.log_p, y.scores.log_p, atol=tolerance, rtol=0)
            np.testing.assert_allclose(
                a.logits(*key).values, b.logits(*key).values, atol=tolerance, rtol=0
            )
            if not tolerance:
                assert np.array_equal(x.scores.rank, y.scores.rank)
                assert np.array_equal(x.scores.top, y.scores.top)

    return assert_same_records

"""The timer, on a clock that moves only by the delays that a test gives."""

from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensdiv.bench import timer


@pytest.fixture
def delayed(monkeypatch):
    now = [0.0]

    def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(timer, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timer, "sleep", sleep)

    def delayed(ms_of_call):
        calls = count()
        return lambda: sleep(ms_of_call(next(calls)) / 1e3)

    return delayed


def test_stalls_show_in_the_tail_and_nowhere_else(delayed):
    call = delayed(lambda i: 200 if i % 500 == 0 else 30 if i % 50 == 0 else 2)
    latency = timer.summary(timer.back_to_back(call, 0, 10_000))
    figures = latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.p99_9_ms, latency.max_ms
    assert figures == pytest.approx((2, 2, 30, 200, 200))
    assert latency.mean_ms == pytest.approx(0.98 * 2 + 0.018 * 30 + 0.002 * 200)


def test_it_runs_for_both_the_time_and_the_samples(delayed):
    assert len(timer.back_to_back(delayed(lambda i: 3), 1, 10)) == 334
    assert len(timer.back_to_back(delayed(lambda i: 3), 1, 500)) == 500


def test_frames_that_queue_behind_a_stall_are_late_too(delayed):
    # Frames are due every 20 ms and take 10. After one of 95, they take 85, 75 ... 35, 25.
    paced = timer.paced(delayed(lambda i: 95 if i == 7 else 10), 50, 33, 100)
    assert paced.missed == 7
    assert (paced.latency.p50_ms, paced.latency.max_ms) == pytest.approx((10, 95))


def test_a_member_slower_than_the_camera_falls_ever_further_behind(delayed):
    paced = timer.paced(delayed(lambda i: 30), 50, 45, 100)
    assert paced.missed == 98 and paced.latency.max_ms == pytest.approx(30 + 99 * 10)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([1, 19, 20, 99, 100, 999, 1000, 9999, 10_000]) | st.integers(1, 12_000))
def test_percentiles_are_numpys_and_need_ten_samples_beyond_them(samples):
    seconds = np.random.default_rng(samples).lognormal(size=samples)
    latency = timer.summary(seconds)
    for name, q, needs in [
        ("50", 0.5, 20),
        ("90", 0.9, 100),
        ("99", 0.99, 1000),
        ("99_9", 0.999, 10_000),
    ]:
        expected = 1e3 * np.quantile(seconds, q - 1e-12, method="inverted_cdf")
        assert getattr(latency, f"p{name}_ms") == (expected if samples >= needs else None)
    assert (latency.max_ms is None) == (samples < 20)

import numpy as np
import pytest
import torch
from scipy import stats

from ensdiv.corruptions.draws import LEVELS, Draws, initial_states, mix_


def draws(keys, seed=0, name="fog", severity=1):
    return Draws(initial_states(torch.tensor(keys), seed, name, severity))


def test_mix_gives_the_published_splitmix64_sequence():
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words = mix_(torch.from_numpy(states.view(np.int64))).numpy().view(np.uint64)
    assert words.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_a_stream_does_not_depend_on_how_it_is_cut():
    stream = draws([5, 6])
    pieces = [stream.levels(count) for count in (1, 2, 7, 4, 1, 30)]
    assert torch.equal(torch.cat(pieces, dim=1), draws([5, 6]).levels(45))


@pytest.mark.parametrize(
    ("method", "law"), [("normal", stats.norm()), ("uniform", stats.uniform(-1, 2))]
)
def test_distributions_along_a_stream_and_across_consecutive_keys(method, law):
    along = getattr(draws([0]), method)(200_000)
    across = getattr(draws(range(200_000)), method)()
    for sample in along, across:
        assert stats.kstest(sample.flatten(), law.cdf).pvalue > 0.001


def test_integers_are_even_over_their_range():
    counts = draws([1]).integers(6, 60_000).flatten().bincount()
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.001


def test_related_streams_are_uncorrelated_at_every_lag():
    count = 1 << 15
    keys = [0, 1, 2, 1 << 16, 1 << 32, (1 << 32) + 1, 1 << 62, (1 << 63) - 1]
    streams = draws(keys), draws([0, 1], seed=1), draws([0], severity=2), draws([0], name="snow")
    spectra = torch.fft.rfft(torch.cat([stream.normal(count) for stream in streams]))
    correlations = torch.fft.irfft(spectra[:, None] * spectra.conj()) / count
    correlations[..., 0].fill_diagonal_(0)
    assert correlations.abs().max() < 6 / count**0.5


def test_distinct_keys_differ_in_every_word():
    words = draws(range(100_000)).levels(3, 4).long() @ LEVELS ** torch.arange(4)
    assert [len(column.unique()) for column in words.T] == [100_000] * 3

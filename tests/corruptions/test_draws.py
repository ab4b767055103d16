import numpy as np
import pytest
from scipy import stats

from ensdiv.corruptions.draws import each_word, salt
from ensdiv.corruptions.program import ImageProgram
from ensdiv.native import cpu
from tests.corruptions.stream import Stream, mix

SIDE = 104
COUNT = 3 * SIDE * SIDE


def draws(keys, seed=0, name="fog", severity=1, side=SIDE):
    """The kernels' own draws: with a table that holds each level, `normal_field` shows them."""
    program = ImageProgram(side, 4 * side)
    field = program.buffer(np.float32, 3, (side, side))  # as many bytes as the photo has
    program.launch("normal_field", field, np.arange(65536, dtype="f4"), grid=each_word(field))
    program.launch("pad_with_nearest", program.image(), program.photo, 0)  # gives it a place
    program.result = field
    images = np.zeros((len(keys), side, 4 * side, 3), np.uint8)
    raw = cpu.run(program, images, np.array(keys), salt(seed, name, severity), threads=1)
    return raw.reshape(len(keys), -1).view(np.float32).astype(int)


def test_the_reference_gives_the_published_splitmix64_sequence():
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    assert mix(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize("key", [0, 5, -1, (1 << 63) - 1])
def test_the_kernels_draw_what_the_reference_does_however_that_is_cut(key):
    stream = Stream(key, "snow", 2, seed=9)
    pieces = [stream.levels(count) for count in (1, 2, 7, 4, 1, COUNT - 15)]
    assert np.array_equal(draws([key], 9, "snow", 2)[0], np.concatenate(pieces))


def test_draws_are_uniform_along_a_stream_and_across_consecutive_keys():
    for sample in draws([0], side=256)[0], draws(range(20_000), side=4)[:, 0]:
        assert stats.kstest((sample + 0.5) / 65536, "uniform").pvalue > 0.001


def test_related_streams_are_uncorrelated_at_every_lag():
    keys = [0, 1, 2, 1 << 16, 1 << 32, (1 << 32) + 1, 1 << 62, (1 << 63) - 1]
    streams = draws(keys), draws([0, 1], seed=1), draws([0], severity=2), draws([0], name="snow")
    spectra = np.fft.rfft(stats.zscore(np.concatenate(streams), axis=1))
    correlations = np.fft.irfft(spectra[:, None] * spectra.conj()) / COUNT
    np.fill_diagonal(correlations[..., 0], 0)
    assert abs(correlations).max() < 6 / COUNT**0.5


def test_distinct_keys_differ_in_every_word():
    words = draws(range(20_000), side=4)[:, :12].astype(np.uint16).view(np.uint64)
    assert [len(np.unique(column)) for column in words.T] == [20_000] * 3

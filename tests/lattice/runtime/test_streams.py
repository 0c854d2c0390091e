import numpy as np
import pytest
from scipy import stats

from fluxlite_nb.smc.planning import CHECK, FINAL, PILOT
from lattice.mcmc import chains
from lattice.runtime import streams
from runs.random_streams import ORDERS, draw, keys_of
from tests.lattice.mcmc import twins

KEYS = keys_of(particle=np.arange(4096))
ONE_BIT = np.uint64(1) << np.arange(64, dtype=np.uint64)


def assert_normal(z):
    assert abs(z).max() < stats.norm.isf(1e-3 / (2 * z.size))


def assert_uncorrelated(one, other):
    """Of draws as [key, pair]."""
    products = (one / 2**32 - 0.5) * (other / 2**32 - 0.5)
    assert_normal(12 * products.mean(axis=0) * np.sqrt(len(products)))


def counters_of(hashes):
    """The counters that `lane_bits` hashes to these words: SplitMix64, run backwards."""

    def unshift(word, by):
        return word ^ word >> by ^ word >> 2 * by

    word = unshift(hashes, 31) * pow(0x94D049BB133111EB, -1, 2**64)
    word = unshift(word, 27) * pow(0xBF58476D1CE4E5B9, -1, 2**64)
    return (unshift(word, 30) - streams.COUNTERS) * pow(streams.GOLDEN, -1, 2**64) - 1


def test_forks_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert streams.derive(1234567, np.arange(3)).tolist() == published


def test_lanes_match_their_twin_on_counters_of_any_size():
    counters = np.concatenate([ONE_BIT, ONE_BIT - 1, ~(ONE_BIT - 1)])
    wanted = twins.lane_bits(KEYS[:40, None], counters)
    np.testing.assert_array_equal(draw(KEYS[:40], counters), wanted)


def test_no_two_counters_give_the_same_numbers():
    """A 32-bit hash of the counter would make 2,000 pairs of these alike under every key."""
    counters = np.arange(2**21, dtype=np.uint64)
    batches = np.split(np.concatenate([counters, ~counters]), 128)
    one, other = np.hstack([draw(KEYS[:2], batch) for batch in batches]).astype(np.uint64)
    assert np.diff(np.sort(one << 32 | other)).all()
    # Under one key they repeat as often as independent draws do.
    repeats, expected = (np.diff(np.sort(one)) == 0).sum(), len(one) ** 2 / 2**33
    assert abs(repeats - expected) < 4 * np.sqrt(expected)


def test_counters_that_meet_under_one_key_are_independent_under_others():
    """As distant sites of a 700² lattice must be."""
    first = draw(KEYS[0], np.arange(700**2))[0]
    order = np.argsort(first)
    met = np.flatnonzero(np.diff(first[order] >> 4) == 0)
    assert len(met) > 300
    assert_uncorrelated(draw(KEYS[1:], order[met]), draw(KEYS[1:], order[met + 1]))


def test_counters_whose_hashes_differ_in_a_few_bits_are_independent():
    """The hardest pairs: these differences pass through a multiplication almost unmixed."""
    halves = np.array([0, 2**15, 2**30, 2**31, 2**31 + 2**15, 2**31 + 2**30], np.uint64)
    differences = np.concatenate([ONE_BIT, (halves[:, None] << 32 | halves).ravel()[1:]])
    hashes = streams.derive(streams.COUNTERS, 0) ^ differences
    counters = counters_of(hashes)
    np.testing.assert_array_equal(streams.derive(streams.COUNTERS, counters), hashes)
    assert_uncorrelated(draw(KEYS, 0), draw(KEYS, counters))


@pytest.mark.parametrize("name", ["counter", "seed", "chain", "particle", "step"])
def test_each_bit_of_an_input_flips_each_bit_of_a_draw_half_the_time(name):
    def bits(value):
        if name == "counter":
            return draw(KEYS, value)[:, 0]
        return draw(keys_of(**{name: value}), np.arange(len(KEYS)))[0]

    flipped = np.array([bits(bit) for bit in ONE_BIT[: 56 if name == "step" else 64]]) ^ bits(0)
    flips = np.array([(flipped >> bit & 1).sum(axis=1, dtype=int) for bit in range(32)])
    assert_normal((2 * flips - len(KEYS)) / np.sqrt(len(KEYS)))


@pytest.mark.parametrize("order", ORDERS)
def test_neighbouring_draws_are_jointly_uniform(order):
    draws = ORDERS[order](np.arange(2**16, dtype=np.uint64)).ravel()
    cells = np.ravel_multi_index(draws.reshape(-1, 4).T >> 30, (4,) * 4)
    assert stats.chisquare(np.bincount(cells, minlength=256)).pvalue > 1e-3 / len(ORDERS)


def test_references_and_runs_of_one_seed_share_no_key():
    numbers = np.arange(1000)[:, None]
    references = streams.derive(0, numbers, [chains.START, chains.SWEEP])
    runs = streams.derive(0, [FINAL, PILOT, CHECK], numbers)
    assert not np.intersect1d(references, runs).size

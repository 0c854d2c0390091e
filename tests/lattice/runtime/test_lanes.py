import numpy as np
import pytest
from scipy import stats

from lattice.runtime import streams
from lattice.runtime.blocks import LANES, cast, load, pack, store, unpack
from lattice.runtime.jit import formula, kernel
from lattice.runtime.streams import lane_uniform
from lattice.runtime.threads import Workers


@formula
def expressions(x):
    return (
        np.exp(x),
        np.expm1(x),
        np.log(np.abs(x)),
        np.tanh(x),
        np.sqrt(np.maximum(x, 0)),
        np.where((x > 1) & (x < 2), -x, 3 / np.minimum(x, 5)),
    )


@kernel
def evaluate(x, out):
    for block in range(len(x)):
        for index, value in enumerate(expressions(load(x, block))):
            store(out, (block, index), value)


@kernel
def draw(keys, out):
    for block in range(len(out)):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for counter in range(out.shape[1]):
            store(out, (block, counter), cast(lane_uniform(low, high, counter), np.float64))


def test_lane_arithmetic_matches_numpy():
    size = np.geomspace(1e-9, 40, 800)
    x = np.concatenate([size, -size]).astype(np.float32)
    out = np.empty((len(x) // LANES, 6, LANES), np.float32)
    evaluate(pack(x), out)
    expected = np.transpose(expressions(x.astype(float)))
    np.testing.assert_allclose(unpack(out, len(x)), expected, rtol=1e-6)


@pytest.mark.parametrize("particles", [1, 16, 37])
def test_take_copies_ancestors_in_place(particles):
    rng = np.random.default_rng(0)
    values = rng.random((particles, 150))
    ancestors = rng.integers(particles, size=particles)
    ancestors[np.unique(ancestors)] = np.unique(ancestors)  # each ancestor keeps its place
    packed = pack(values)
    Workers(1).take(packed, ancestors)
    np.testing.assert_array_equal(unpack(packed, particles), values[ancestors])


@pytest.fixture(scope="module")
def draws():
    out = np.empty((64, 2048, LANES))
    draw(streams.pack_keys(streams.derive(0, np.arange(1024))), out)
    return unpack(out, 1024)


def test_rectangles_of_particles_and_counters_are_jointly_uniform(draws):
    corners = [(draws[i::2, j::2] * 0.999999 * 8).astype(int) for i in (0, 1) for j in (0, 1)]
    cells = np.ravel_multi_index(corners, (8,) * 4)
    assert stats.chisquare(np.bincount(cells.ravel())).pvalue > 1e-3


@pytest.mark.parametrize("axis", [0, 1])
def test_no_two_streams_are_correlated(draws, axis):
    series = np.moveaxis(draws, axis, 0)
    z = np.corrcoef(series)[np.triu_indices(len(series), 1)] * np.sqrt(series.shape[1])
    assert abs(z).max() < stats.norm.isf(1e-3 / (2 * z.size))


def test_tiny_chances_are_resolved_below_float32_spacing(draws):
    smallest = np.sort(draws.ravel())[:200]
    assert smallest[0] > 0
    assert len(np.unique(np.round(smallest * 2**31 - 0.5) % 128)) > 64

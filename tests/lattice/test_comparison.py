import numpy as np
import pytest
import xarray as xr

import lattice
from lattice import datasets
from lattice.comparison import wasserstein_2
from tests.lattice import results

SMALL = lattice.Ising(lattice.square(2, 4), 0.3)


def noise(model, rng):
    spins = np.random.default_rng(rng).choice(model.values, (2, 10, model.graph.n_sites))
    return datasets.from_spins(spins, model)


def row_correlation(result):
    """The paper's C(r) on 16×16, as it is written."""
    s = result.spins.values.astype(float)
    each = [
        (s[..., 1:15, 1 : 15 - r] * s[..., 1:15, 1 + r : 15]).mean((2, 3)) for r in range(1, 14)
    ]
    return np.array([np.average(c, weights=result.weight) for c in each])


def test_the_papers_metrics():
    model = lattice.Ising(lattice.square(16), 0.4)
    one, other = noise(model, 0), noise(model, 1)
    found = lattice.compare(one, other)
    for name, of in {
        "w2_energy": lambda result: result.energy,
        "w2_magnetization": lambda result: result.magnetization,
        "w2_abs_magnetization": lambda result: abs(result.magnetization) / 256,
    }.items():
        gaps = np.sort(of(one).values, axis=None) - np.sort(of(other).values, axis=None)
        assert found[name].item() == pytest.approx(np.sqrt(np.mean(gaps**2)))
    one = results.reweighted(one)
    expected = np.mean((row_correlation(one) - row_correlation(other)) ** 2)
    assert lattice.compare(one, other).correlation_mse.item() == pytest.approx(expected)


def test_a_weight_counts_like_repeats():
    rng = np.random.default_rng(0)
    one, other = rng.normal(size=5), rng.normal(size=8)
    counts = rng.multinomial(40, np.full(5, 1 / 5)), rng.multinomial(40, np.full(8, 1 / 8))
    gaps = np.sort(one.repeat(counts[0])) - np.sort(other.repeat(counts[1]))
    found = wasserstein_2(one, counts[0] / 40, other, counts[1] / 40)
    assert found == pytest.approx(np.sqrt(np.mean(gaps**2)))


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize(
    "graph",
    [
        lattice.square(2),
        lattice.square(1, 3, periodic=False),
        lattice.chain(5),
        lattice.cubic(3, 2, 4),
        lattice.Graph([(0, 1), (1, 2)], 3),
    ],
    ids=str,
)
def test_other_shapes(graph, states):
    model = lattice.Potts(graph, 1, states)
    aligned = datasets.from_spins(np.zeros((1, 1, graph.n_sites), np.int8), model)
    stripes = datasets.from_spins((np.arange(graph.n_sites, dtype=np.int8) % 2)[None, None], model)
    assert (lattice.compare(stripes, stripes).to_dataarray() == 0).all()
    odd_share = 1 if graph.kind == "graph" or graph.shape[-1] % 2 == 0 else 1 / 2
    expected = odd_share * (states / (states - 1)) ** 2
    assert lattice.compare(stripes, aligned).correlation_mse.item() == pytest.approx(expected)


def test_samples_with_no_model_borrow_the_others():
    one, other = noise(SMALL, 0), noise(SMALL, 1)
    bare = datasets.from_spins(one.spins.values, SMALL.graph)
    xr.testing.assert_allclose(lattice.compare(bare, other), lattice.compare(one, other))
    assert "w2_energy" not in lattice.compare(bare, bare)


def test_sweeps_meet_one_reference_or_their_own():
    cells = [noise(SMALL, 0), results.independent(SMALL.at(0.5), 3, 4)]
    sweep = results.swept(cells)
    found = lattice.compare(sweep, cells[0])
    xr.testing.assert_allclose(found.sel(beta=0.5, drop=True), lattice.compare(*cells[::-1]))
    assert found.sel(beta=9).to_dataarray().isnull().all()
    assert (lattice.compare(sweep.isel(beta=[1, 0]), sweep).to_dataarray() == 0).all()
    with pytest.raises(ValueError, match="sweep over beta"):
        lattice.compare(sweep, sweep.isel(beta=[0]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lattice.Ising(lattice.square(4, 2), 0.3), "2x4 periodic .* 4x2 periodic"),
        (lattice.Potts(SMALL.graph, 0.3, 2), "Ising and 2-state Potts"),
    ],
)
def test_mismatches_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        lattice.compare(noise(SMALL, 0), noise(other, 0))


@pytest.mark.parametrize("states", [3, 20])
def test_long_rows_take_the_fft_to_the_same_end(states, monkeypatch):
    model = lattice.Potts(lattice.square(5, 13), 1, states)
    one, other = results.reweighted(noise(model, 0)), noise(model, 1)
    by_pairs = lattice.compare(one, other)
    monkeypatch.setattr(lattice.comparison, "LONG_ROW", 0)
    xr.testing.assert_allclose(lattice.compare(one, other), by_pairs, rtol=1e-12)


def test_tokens_are_refused_by_name():
    tokens = noise(SMALL, 0).rename(spins="tokens")
    with pytest.raises(ValueError, match=r"reference holds tokens.*fl\.distances"):
        lattice.compare(noise(SMALL, 0), tokens)

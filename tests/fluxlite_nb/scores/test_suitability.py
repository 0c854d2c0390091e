import numpy as np
import pytest
from scipy import ndimage, special

import fluxlite_nb as fl
import lattice
from fluxlite_nb.scores.residuals import fit_pseudo_likelihood
from fluxlite_nb.scores.suitability import require_ising
from fluxlite_nb.scores.surroundings import Surroundings

GRID = lattice.square(12)
RANDOM = np.random.default_rng(0)
SHAPE = (1000, 12, 12)


def drawn(model, samples=1000, rng=0):
    return lattice.reference(model, samples, burn_in=50, thin=2, rng=rng, threads=1)


def grids_of(data):
    return data.spins.values.reshape(-1, *data.spins.shape[2:])


def accept(data, model):
    data = lattice.as_samples(data, model.graph) if isinstance(data, np.ndarray) else data
    assert require_ising(data, grids_of(data), model) is None


def heat_bath(model, draws, share, random):
    """One slow chain, in which this `share` of the sites is redrawn between draws."""
    spins, chain = np.ones(model.graph.shape, np.int8), []
    colour = np.indices(spins.shape).sum(axis=0) % 2
    for step in range(-100, draws):
        for turn in (0, 1):
            near = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            up = random.random(spins.shape) < special.expit(2 * model.beta * near)
            redrawn = (colour == turn) & (random.random(spins.shape) < (share if step > 0 else 1))
            spins = np.where(redrawn, 2 * up - 1, spins)
        chain.append(spins)
    return np.array(chain[100:])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lattice.Ising(GRID, 1, np.repeat([0.3, 0.4], 144)), "anisotropic"),
        (lattice.Ising(lattice.square(12, periodic=False), 0.2), "open lattice"),
        (lattice.Ising(lattice.square(9, 40, periodic=False), 0.6), "open"),
        (lattice.Ising(GRID, 0.5, RANDOM.choice([-1, 1], 288)), "disorder"),
        (lattice.Ising(GRID, 0.5, RANDOM.random(288) < 0.8), "disorder"),
        (lattice.Ising(GRID, 0.3, field=RANDOM.normal(size=144)), "disorder"),
        (lattice.Ising(lattice.triangular(12), 0.2), "diagonal"),
    ],
)
def test_bare_samples_of_other_models_are_refused_with_the_cause(model, cause):
    with pytest.raises(ValueError, match=cause):
        fl.fit(grids_of(drawn(model)))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (ndimage.gaussian_filter(RANDOM.normal(size=SHAPE), (0, 2, 2), mode="wrap") > 0, "images"),
        (RANDOM.random(SHAPE) < ndimage.gaussian_filter(np.eye(12), 1) * 2, "images"),
        (
            np.broadcast_to(
                (np.arange(12) + RANDOM.integers(12, size=(1000, 1, 1))) % 12 < 5, SHAPE
            ),
            "walls",
        ),
        (
            RANDOM.choice([-1, 1], (1000, 12, 1)) * RANDOM.choice([-1, 1], (1000, 1, 12)),
            "plaquettes",
        ),
        (RANDOM.permuted(np.tile([0, 1], (1000, 72)), axis=1).reshape(SHAPE), "held fixed"),
    ],
)
def test_so_are_images(images, cause):
    with pytest.raises(ValueError, match=cause):
        fl.fit(images)


@pytest.mark.parametrize("count", [60, 600])
def test_so_are_glyphs_on_a_blank_margin_that_are_sorted_by_kind(count):
    random = np.random.default_rng(0)
    strokes = np.pad(random.random((10, 4, 4)) < 0.4, [(0, 0), (1, 1), (1, 1)])
    glyphs = np.kron(strokes, np.ones((3, 3))).repeat(count // 10, axis=0)
    with pytest.raises(ValueError, match="images"):
        fl.fit([ndimage.shift(glyph, random.normal(size=2), order=1) > 0.5 for glyph in glyphs])


@pytest.mark.parametrize("claim", [(0.3, 1, 0), (0.5, 1, 0), (0.4, -1, 0), (0.4, 1, 0.5)])
def test_a_stated_model_must_fit_the_data(claim):
    data, wrong = drawn(lattice.Ising(GRID, 0.4)), lattice.Ising(GRID, *claim)
    for arguments in [(data, wrong), (lattice.as_samples(data.spins, wrong),)]:
        with pytest.raises(ValueError, match=r"not from their stated model.* show βJ = 0.(39|4)"):
            fl.fit(*arguments)


def test_the_check_can_be_waived():
    wrong = lattice.Ising(lattice.square(4), 0.8)
    assert fl.fit(drawn(wrong.at(0.1)), wrong, check=False).trained_on == wrong


def test_weights_decide_which_law_the_data_have():
    cold, hot = (grids_of(drawn(lattice.Ising(GRID, beta, field=0.5))) for beta in (0.3, 0.1))
    data = lattice.as_samples(np.array([cold, hot]), GRID)
    data["weight"] = data.weight * np.array([[2], [0]])
    # From 144,000 spins, each has an error of about 0.003.
    np.testing.assert_allclose(
        fit_pseudo_likelihood(Surroundings(data, grids_of(data))), [0.3, 0.15], atol=0.015
    )


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (2, 9), (8, 8), (30, 41)])
@pytest.mark.parametrize("samples", [1, 24, 1200])
def test_ising_data_are_accepted(shape, samples):
    for coupling, field in [(0, 0), (0.44, 0), (0.7, 0), (3, 0), (-0.5, 0.3), (0.3, -1)]:
        model = lattice.Ising(lattice.square(*shape), 1, coupling, field)
        accept(drawn(model, samples), model)


@pytest.mark.parametrize("beta", [0.2, 0.44, 0.7])
def test_so_are_correlated_draws_and_copies(beta):
    model, random = lattice.Ising(GRID, beta), np.random.default_rng(1)
    accept(heat_bath(model, 50, 0.1, random), model)
    chain = heat_bath(model, 500, 1, random)
    accept(random.permutation(chain), model)
    accept(chain[25 * random.integers(20, size=2000)], model)


@pytest.mark.parametrize("chains", [1, 8])
def test_so_are_weighted_particles_with_shared_ancestors(chains):
    model = lattice.Ising(GRID, 0.5, field=0.1)
    run = fl.sample(model, particles=256, chains=chains, steps=12, moves="local", rng=0)
    assert len(np.unique(run.origin[0])) < 64
    accept(run, model)


@pytest.mark.parametrize("side", [4, 8, 16])
def test_so_are_many_copies_of_a_few_samples(side):
    model, random = lattice.Ising(lattice.square(side), 0.3), np.random.default_rng(0)
    for few in grids_of(drawn(model, 80)).reshape(20, 4, side, side):
        accept(random.choice(few, 200, p=[0.7, 0.1, 0.1, 0.1]), model)


def test_but_not_one_disordered_state_throughout():
    (state,) = grids_of(drawn(lattice.Ising(lattice.square(4), 0.1), 1))
    with pytest.raises(ValueError, match="copies of one sample"):
        fl.fit([state] * 100)
    with pytest.raises(ValueError, match="disorder"):
        fl.fit([state, -state] * 50)

"""Default samples against enumeration, exact values and known critical points."""

import math

import numpy as np
import pytest

import lattice
from lattice import Ising, Potts
from lattice.diagnostics import autocorrelation_time
from tests import truth
from tests.lattice.mcmc.cases import CASES

FIRST_ORDER = math.log(1 + math.sqrt(10))  # the transition of the 10-state square Potts model


def estimate(model, samples, name):
    """(mean, error) of one observable, from a default run that must have converged."""
    result = lattice.reference(model, samples, rng=1, threads=1)
    assert result.converged, result.reason
    assert autocorrelation_time(result.energy) < 2
    return lattice.summary(result)[name].sel(statistic=["mean", "error"]).values


def assert_energy(model, samples, exact):
    mean, error = estimate(model, samples, "energy_per_site")
    assert abs(mean - exact) < 4 * error


@pytest.mark.parametrize("name", CASES)
def test_default_samples_are_independent_draws_of_the_law(name):
    model = CASES[name]
    result = lattice.reference(model, 10_000, rng=0, threads=1)
    assert result.converged, result.reason
    spins = result.spins.values
    if model.states <= 127:
        assert truth.chi_square_p(model, spins) > 1e-4
    else:  # too many states for each to be seen: count those that the terms favour
        counts = np.mean(spins[..., 0] == spins[..., 1]), np.mean(spins[..., 0] == 0)
        weight = np.exp(0.5 * model.beta * (np.arange(model.states) == 0))
        law = np.outer(weight, weight) * np.exp(model.beta * np.eye(model.states))
        exact = np.array([law.trace(), law[0].sum()]) / law.sum()
        assert (abs(counts - exact) < 4 * np.sqrt(exact * (1 - exact) / 10_000)).all()


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (Ising(lattice.square(16), 0.2), -0.428229),
        (Ising(lattice.square(16), 0.4), -1.131318),
        (Ising(lattice.square(16), 0.6), -1.909086),
        (Ising(lattice.square(32), 0.4406867935), -1.433658),
        (Ising(lattice.square(8), 0.45, field=0.2), -1.888858),
        (Ising(lattice.square(8, periodic=False), 0.6), -1.507315),
        (Potts(lattice.square(3), 1, 3), -1.736258),
        (Potts(lattice.square(3), 1, 4), -1.559719),
    ],
    ids=str,
)
def test_known_energies(model, exact):
    assert_energy(model, 4000, exact)


@truth.needs_g11
@pytest.mark.parametrize(("beta", "exact"), [(0.5, -0.882279), (1, -1.257547)])
def test_the_spin_glass_g11(beta, exact):
    assert_energy(lattice.read_ising(truth.G11, beta), 400, exact)


@pytest.mark.parametrize(
    "model",
    [
        Ising(lattice.triangular(6, 12), 1.5, -1),
        Ising(lattice.square(8, 16), 1.5, field=2 * np.random.default_rng(0).normal(size=128)),
        Potts(lattice.square(4, 12), 3, 3, -1),
        Potts(lattice.square(4, 16, periodic=False), FIRST_ORDER, 10),
    ],
    ids=str,
)
def test_models_that_stall_clusters_match_the_transfer_matrix(model):
    assert_energy(model, 2000, lattice.exact_energy(model) / model.graph.n_sites)


def test_both_phases_of_a_first_order_transition_get_their_weight():
    # On a large torus each of the 10 ordered phases weighs as much as the disordered one. On this
    # one the peaks still overlap, which lowers the share below the middle energy.
    result = lattice.reference(Potts(lattice.square(12), FIRST_ORDER, 10), 4000, rng=0, threads=1)
    assert result.converged, result.reason
    energy = result.energy.values / 144
    latent, middle = 0.696, -(1 + 1 / math.sqrt(10))  # Baxter's values for the infinite lattice
    assert (energy < middle - latent / 2).any(axis=1).all()
    assert (energy > middle + latent / 2).any(axis=1).all()
    assert 0.7 < np.mean(energy < middle) < 10 / 11 + 4 * math.sqrt(10 / 121 / 4000)


@pytest.mark.parametrize(
    ("make", "sides", "critical"),
    [
        (lattice.square, (4, 8, 16), math.log(1 + math.sqrt(2)) / 2),
        (lattice.triangular, (4, 8, 16), math.log(3) / 4),
        (lattice.honeycomb, (3, 6, 12), math.log(2 + math.sqrt(3)) / 2),
        (lattice.cubic, (4, 8), 0.2216546),
    ],
    ids=["square", "triangular", "honeycomb", "cubic"],
)
def test_binder_cumulants_cross_at_the_critical_point(make, sides, critical):
    for sign in (-1, 1):  # they fall with size on the hot side, and rise on the cold one
        beta = critical * (1 + sign * 0.05)
        means, errors = np.transpose(
            [estimate(Ising(make(s), beta), 6000, "binder") for s in sides]
        )
        assert (sign * np.diff(means) > 0).all()
        assert sign * (means[-1] - means[0]) > 3 * np.hypot(errors[0], errors[-1])

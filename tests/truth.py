"""Brute-force answers for tiny models, which share no arithmetic with the packages."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import lattice

G11 = Path(__file__).parents[2] / "shared" / "data" / "G11.txt"
needs_g11 = pytest.mark.skipif(not G11.exists(), reason="G11.txt of the G set is not installed")


def all_states(model):
    """Every state as [state, site], counting upwards with the last site fastest."""
    n = model.graph.n_sites
    digits = np.indices((model.states,) * n, dtype=np.int8).reshape(n, -1).T
    return model.values[digits]


def state_index(model, spins):
    """The row of `all_states` that each sample equals, as one flat array."""
    n = model.graph.n_sites
    digits = np.searchsorted(model.values, np.asarray(spins).reshape(-1, n))
    return digits @ model.states ** np.arange(n)[::-1]


def energies(model, spins):
    """H of `spins` [sample, site], edge by edge and site by site."""
    spins = np.asarray(spins, dtype=int)
    one, other = (spins[:, end] for end in model.graph.edges.T)
    if isinstance(model, lattice.Ising):
        return -(model.coupling * one * other).sum(axis=1) - (model.field * spins).sum(axis=1)
    field = model.field if model.field.ndim else model.field * (np.arange(model.states) == 0)
    field = np.broadcast_to(field, (spins.shape[1], model.states))
    in_field = sum(field[site, spins[:, site]] for site in range(spins.shape[1]))
    return -(model.coupling * (one == other)).sum(axis=1) - in_field


def order_parameter(model, spins):
    """The magnetisation per site of `spins` [sample, site]."""
    if isinstance(model, lattice.Ising):
        return spins.mean(axis=1)
    largest = np.max([(spins == state).mean(axis=1) for state in range(model.states)], axis=0)
    return (model.states * largest - 1) / (model.states - 1)


def log_z(model):
    return special.logsumexp(-model.beta * energies(model, all_states(model)))


def probabilities(model):
    """The probability of each of `all_states`."""
    return special.softmax(-model.beta * energies(model, all_states(model)))


def observables(model):
    """The exact value of everything that `lattice.summary` estimates."""
    states, p, n = all_states(model), probabilities(model), model.graph.n_sites
    e, m = energies(model, states) / n, order_parameter(model, states)
    return {
        "energy_per_site": p @ e,
        "magnetization_per_site": p @ m,
        "abs_magnetization_per_site": p @ abs(m),
        "specific_heat": model.beta**2 * n * (p @ (e - p @ e) ** 2),
        "susceptibility": model.beta * n * (p @ (abs(m) - p @ abs(m)) ** 2),
        "binder": 1 - p @ m**4 / (3 * (p @ m**2) ** 2),
    }


def draw(model, shape, rng):
    """Independent exact samples, as [*shape, site]."""
    states = all_states(model)
    return states[np.random.default_rng(rng).choice(len(states), shape, p=probabilities(model))]


def chi_square_p(model, spins):
    """The p-value of independent, equally weighted `spins` under the model's law.

    States are pooled from the rarest upwards, so that every cell expects 10 samples or so.
    """
    p = probabilities(model)
    counts = np.bincount(state_index(model, spins), minlength=len(p))
    order = np.argsort(p)
    expected = p[order] * counts.sum()
    _, cell = np.unique((np.cumsum(expected) // 20).clip(1), return_inverse=True)
    observed, expected = np.bincount(cell, counts[order]), np.bincount(cell, expected)
    return stats.chisquare(observed, expected).pvalue

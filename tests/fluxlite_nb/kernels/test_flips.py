from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import fluxlite_nb as fl
import lattice
from fluxlite_nb.controls import bases
from fluxlite_nb.controls.named import rule_for
from fluxlite_nb.paths.diffusion.schemes import ExactDiffusion, Frozen
from fluxlite_nb.paths.diffusion.spin_walker import SpinWalker
from fluxlite_nb.paths.diffusion.walker import Level, Rates
from fluxlite_nb.smc.path import Swarm
from lattice.runtime.blocks import pack
from lattice.runtime.threads import Workers
from tests import scores, truth, twins

LEVEL = Level(sigma=0.4, ramp=0.6, ramp_rate=0.7)


def swarm_of(particles):
    return Swarm(3, range(1), particles, Workers(1))


def placed(walker, x, drift=False):
    """A state with the spins `x`, seen at LEVEL."""
    swarm = swarm_of(len(x))
    state = walker.draw(swarm) | {"spins": pack(x.reshape(len(x), -1), np.int8)}
    walker.evaluate(state, LEVEL, drift, swarm)
    return state, swarm


def rates_of(chosen, theta, mixing=0.0, dt=0.1, centre=0.0):
    return Rates(chosen, np.array([theta], float), mixing, dt, LEVEL, np.array([centre]))


@pytest.mark.parametrize("shape", [(3, 4), (11, 14)])
def test_step_matches_numpy_twin(shape):
    target = lattice.Ising(lattice.square(*shape), 0.5, field=0.2)
    score, swarm, theta = scores.wrong(target.graph), swarm_of(37), np.array([0.3, 0.2, 0.6, 0.5])
    walker = SpinWalker(target, score)
    frozen = Frozen(np.tile(theta, (10, 1)), np.zeros((10, 2)))
    path = ExactDiffusion(walker, rule_for("vcg", walker.regime), 10, frozen=frozen)
    state = path.start(swarm).state
    for step in range(10):
        x = path.values(state, swarm).reshape(-1, *shape).copy()
        gain = path.advance(state, step, np.full((1, 37), 1 / 37), swarm).log_gain
        moved = path.values(state, swarm).reshape(x.shape) != x
        here, there = path.level(step), path.level(step + 1)
        look = partial(twins.look, score=score, target=target, level=there)
        seen, dt = twins.look(x, score, target, here), here.sigma - there.sigma
        _, after, expected = twins.step(x, seen, look, theta, dt, lambda _, moved=moved: moved)
        np.testing.assert_allclose(gain, expected, atol=2e-3)
        np.testing.assert_allclose(state["source"], after["source"], atol=1e-3)
        np.testing.assert_allclose(state["divergence"], twins.divergence(after), 1e-4, 1e-2)


def test_sites_flip_with_the_stated_chance():
    target = lattice.Ising(lattice.square(4), 0.5, field=0.2)
    score, theta = scores.wrong(target.graph), [0.3, 0.2, 0.6, 0.5]
    walker = SpinWalker(target, score)
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), (1, 4, 4))
    state, swarm = placed(walker, x.repeat(20_000, axis=0))
    walker.propose(state, rates_of(rule_for("vcg", walker.regime).bases, theta, 1, 0.2), 0, swarm)
    flips = (walker.values(state, swarm) != x.ravel()).sum(axis=0)
    seen = twins.look(x, score, target, LEVEL)
    chance = twins.flip_chance(*twins.total_rates(seen, theta, 1), 0.2).ravel()
    chi_square = ((flips - 20_000 * chance) ** 2 / (20_000 * chance * (1 - chance))).sum()
    assert stats.chi2.sf(chi_square, 16) > 1e-3


def test_a_chance_of_one_in_a_billion_is_not_drawn_at_float32_spacing():
    walker = SpinWalker(lattice.Ising(lattice.square(64), 0.0), scores.wrong(lattice.square(64)))
    state, swarm = placed(walker, np.ones((512, 64, 64), np.int8))
    rates = rates_of((bases.anchor,), [0.0], mixing=2e-9, dt=1.0)
    for step in range(100):  # 2·10⁸ draws: 0.2 flips are expected, and 12 at 6·10⁻⁸
        walker.propose(state, rates, step, swarm)
    assert (walker.values(state, swarm) < 0).sum() <= 3


def neighbours_of(x):
    return x * (1 - 2 * np.eye(len(x), dtype=np.int8))


def heu_divergence(walker, x, centre):
    state, swarm = placed(walker, x[None], drift=True)
    walker.balance(state, rates_of((bases.reallocation,), [0.0], centre=centre), swarm)
    return state["divergence"][0, 0]


def test_heu_matches_the_source_taken_at_every_neighbour():
    target = lattice.Ising(lattice.square(10, 11), 0.5, field=0.2)
    walker = SpinWalker(target, scores.wrong(target.graph, odd=True))
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), 110)
    state, _ = placed(walker, np.vstack([x, neighbours_of(x)]))
    source, ratio = state["source"] - 1.5, np.exp(state["log_q"][1:] - state["log_q"][0])
    literal = (ratio * source[1:] - source[0]).sum()
    assert heu_divergence(walker, x, 1.5) == pytest.approx(literal, rel=1e-4)


def test_heu_matches_the_literal_expansion_on_a_truly_noised_law():
    walker = SpinWalker(fl.Tilt(1.7), scores.free_spins(lattice.square(4), field=0.5))
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), 16)
    state, swarm = placed(walker, np.vstack([x, neighbours_of(x)]))
    source = walker.balance(state, rates_of((bases.reallocation,), [0.0]), swarm)  # Σ κγ(1 − e^ℓ)
    ratio = np.exp(state["log_q"][1:] - state["log_q"][0])
    literal = (ratio * source[1:] - source[0]).sum()
    centre = state["source"][0] - source[0]  # the growth of p's normaliser
    assert heu_divergence(walker, x, centre) == pytest.approx(literal, rel=1e-4)


@pytest.mark.parametrize("odd", [False, True])
@pytest.mark.parametrize("shape", [(2, 4), (3, 3)])
def test_sweep_keeps_the_law_of_the_path(shape, odd):
    graph, rng = lattice.square(*shape), np.random.default_rng(0)
    coupling, field = rng.normal(0.5, 0.5, graph.n_edges), rng.normal(0.2, 0.3, graph.n_sites)
    target = lattice.Ising(graph, 0.5, coupling, field)
    walker, states = SpinWalker(target, scores.wrong(graph, odd)), truth.all_states(target)
    law = special.softmax(placed(walker, states)[0]["log_q"])
    state, swarm = placed(walker, np.ones((50_000, graph.n_sites), np.int8))
    for step in range(25):
        walker.sweep(state, LEVEL, step, swarm)
    counts = np.bincount(truth.state_index(target, walker.values(state, swarm)), minlength=len(law))
    assert stats.chisquare(counts, law * 50_000).pvalue > 1e-3


@pytest.mark.parametrize("odd", [False, True])
def test_sweep_keeps_the_law_of_wide_patches(odd):
    """Under q, the flips of any site that raise log q balance those that lower it."""
    target = lattice.Ising(lattice.square(10, 11), 0.4, field=0.1)
    walker = SpinWalker(target, scores.wrong(target.graph, odd, size=0.4))
    state, swarm = placed(walker, np.ones((2048, 110), np.int8))
    for step in range(60):
        walker.sweep(state, LEVEL, step, swarm)
    x = walker.values(state, swarm)
    _, ratios = walker.score.log_density(x, LEVEL.sigma)
    log_ratio = ratios - 2 * x * LEVEL.ramp * walker.couplings.reward_field
    for probe in (x, x * x.mean(axis=1, keepdims=True) - 1 / 110):  # each changes sign with x_i
        balance = (probe * special.expit(log_ratio)).mean(axis=1)
        assert abs(balance.mean()) < 4 * stats.sem(balance)

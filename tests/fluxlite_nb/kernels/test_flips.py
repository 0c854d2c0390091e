from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import fluxlite_nb as fl
import lattice
from fluxlite_nb.controls import bases
from fluxlite_nb.options import Control
from fluxlite_nb.paths.diffusion.proposal import Level, Rates
from fluxlite_nb.paths.diffusion.schemes import ExactDiffusion, Frozen
from fluxlite_nb.paths.diffusion.spin_proposal import SpinProposal
from fluxlite_nb.smc.path import RunContext
from lattice.runtime.blocks import pack
from lattice.runtime.threads import Workers
from tests import scores, truth, twins

LEVEL = Level(sigma=0.4, ramp=0.6, ramp_rate=0.7)


def swarm_of(particles):
    return RunContext(3, range(1), particles, Workers(1))


def placed(proposal, x, drift=False):
    """A state with the spins `x`, seen at LEVEL."""
    context = swarm_of(len(x))
    state = proposal.draw(context) | {"spins": pack(x.reshape(len(x), -1), np.int8)}
    proposal.evaluate(state, LEVEL, drift, context)
    return state, context


def rates_of(chosen, theta, mixing=0.0, dt=0.1, centre=0.0):
    return Rates(chosen, np.array([theta], float), mixing, dt, LEVEL, np.array([centre]))


@pytest.mark.parametrize("shape", [(3, 4), (11, 14)])
def test_step_matches_numpy_twin(shape):
    target = lattice.Ising(lattice.square(*shape), 0.5, field=0.2)
    score, context, theta = scores.wrong(target.graph), swarm_of(37), np.array([0.3, 0.2, 0.6, 0.5])
    proposal = SpinProposal(target, score)
    frozen = Frozen(np.tile(theta, (10, 1)), np.zeros((10, 2)))
    path = ExactDiffusion(proposal, Control.of("vcg").rule(proposal.regime), 10, frozen=frozen)
    state = path.start(context).state
    for step in range(10):
        x = path.values(state, context).reshape(-1, *shape).copy()
        increment = path.advance(state, step, np.full((1, 37), 1 / 37), context).log_increment
        moved = path.values(state, context).reshape(x.shape) != x
        here, there = path.level(step), path.level(step + 1)
        look = partial(twins.look, score=score, target=target, level=there)
        seen, dt = twins.look(x, score, target, here), here.sigma - there.sigma
        _, after, expected = twins.step(x, seen, look, theta, dt, lambda _, moved=moved: moved)
        np.testing.assert_allclose(increment, expected, atol=2e-3)
        np.testing.assert_allclose(state["source"], after["source"], atol=1e-3)
        np.testing.assert_allclose(state["divergence"], twins.divergence(after), 1e-4, 1e-2)


def test_sites_flip_with_the_stated_chance():
    target = lattice.Ising(lattice.square(4), 0.5, field=0.2)
    score, theta = scores.wrong(target.graph), [0.3, 0.2, 0.6, 0.5]
    proposal = SpinProposal(target, score)
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), (1, 4, 4))
    state, context = placed(proposal, x.repeat(20_000, axis=0))
    proposal.propose(
        state, rates_of(Control.of("vcg").rule(proposal.regime).bases, theta, 1, 0.2), 0, context
    )
    flips = (proposal.values(state, context) != x.ravel()).sum(axis=0)
    seen = twins.look(x, score, target, LEVEL)
    probability = twins.flip_probability(*twins.total_rates(seen, theta, 1), 0.2).ravel()
    chi_square = (
        (flips - 20_000 * probability) ** 2 / (20_000 * probability * (1 - probability))
    ).sum()
    assert stats.chi2.sf(chi_square, 16) > 1e-3


def test_a_chance_of_one_in_a_billion_is_not_drawn_at_float32_spacing():
    proposal = SpinProposal(
        lattice.Ising(lattice.square(64), 0.0), scores.wrong(lattice.square(64))
    )
    state, context = placed(proposal, np.ones((512, 64, 64), np.int8))
    rates = rates_of((bases.anchor,), [0.0], mixing=2e-9, dt=1.0)
    for step in range(100):  # 2·10⁸ draws: 0.2 flips are expected, and 12 at 6·10⁻⁸
        proposal.propose(state, rates, step, context)
    assert (proposal.values(state, context) < 0).sum() <= 3


def neighbours_of(x):
    return x * (1 - 2 * np.eye(len(x), dtype=np.int8))


def heu_divergence(proposal, x, centre):
    state, context = placed(proposal, x[None], drift=True)
    proposal.balance(state, rates_of((bases.reallocation,), [0.0], centre=centre), context)
    return state["divergence"][0, 0]


def test_heu_matches_the_source_taken_at_every_neighbour():
    target = lattice.Ising(lattice.square(10, 11), 0.5, field=0.2)
    proposal = SpinProposal(target, scores.wrong(target.graph, odd=True))
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), 110)
    state, _ = placed(proposal, np.vstack([x, neighbours_of(x)]))
    source, ratio = state["source"] - 1.5, np.exp(state["log_q"][1:] - state["log_q"][0])
    literal = (ratio * source[1:] - source[0]).sum()
    assert heu_divergence(proposal, x, 1.5) == pytest.approx(literal, rel=1e-4)


def test_heu_matches_the_literal_expansion_on_a_truly_noised_law():
    proposal = SpinProposal(fl.Tilt(1.7), scores.free_spins(lattice.square(4), field=0.5))
    x = np.random.default_rng(0).choice(np.int8([-1, 1]), 16)
    state, context = placed(proposal, np.vstack([x, neighbours_of(x)]))
    source = proposal.balance(
        state, rates_of((bases.reallocation,), [0.0]), context
    )  # Σ κγ(1 − e^ℓ)
    ratio = np.exp(state["log_q"][1:] - state["log_q"][0])
    literal = (ratio * source[1:] - source[0]).sum()
    centre = state["source"][0] - source[0]  # the growth of p's normaliser
    assert heu_divergence(proposal, x, centre) == pytest.approx(literal, rel=1e-4)


@pytest.mark.parametrize("odd", [False, True])
@pytest.mark.parametrize("shape", [(2, 4), (3, 3)])
def test_sweep_keeps_the_law_of_the_path(shape, odd):
    graph, rng = lattice.square(*shape), np.random.default_rng(0)
    coupling, field = rng.normal(0.5, 0.5, graph.n_edges), rng.normal(0.2, 0.3, graph.n_sites)
    target = lattice.Ising(graph, 0.5, coupling, field)
    proposal, states = SpinProposal(target, scores.wrong(graph, odd)), truth.all_states(target)
    law = special.softmax(placed(proposal, states)[0]["log_q"])
    state, context = placed(proposal, np.ones((50_000, graph.n_sites), np.int8))
    for step in range(25):
        proposal.sweep(state, LEVEL, step, context)
    counts = np.bincount(
        truth.state_index(target, proposal.values(state, context)), minlength=len(law)
    )
    assert stats.chisquare(counts, law * 50_000).pvalue > 1e-3


@pytest.mark.parametrize("odd", [False, True])
def test_sweep_keeps_the_law_of_wide_patches(odd):
    """Under q, the flips of any site that raise log q balance those that lower it."""
    target = lattice.Ising(lattice.square(10, 11), 0.4, field=0.1)
    proposal = SpinProposal(target, scores.wrong(target.graph, odd, size=0.4))
    state, context = placed(proposal, np.ones((2048, 110), np.int8))
    for step in range(60):
        proposal.sweep(state, LEVEL, step, context)
    x = proposal.values(state, context)
    _, ratios = proposal.score.log_density(x, LEVEL.sigma)
    log_ratio = ratios - 2 * x * LEVEL.ramp * proposal.couplings.reward_field
    for probe in (x, x * x.mean(axis=1, keepdims=True) - 1 / 110):  # each changes sign with x_i
        balance = (probe * special.expit(log_ratio)).mean(axis=1)
        assert abs(balance.mean()) < 4 * stats.sem(balance)

import numpy as np
import pytest
from scipy.linalg import expm

import fluxlite_nb as fl
import lattice
from fluxlite_nb.finite.enumeration import Enumeration
from fluxlite_nb.paths.diffusion.proposal import Level
from tests.fluxlite_nb.finite.listed import (
    NOISES,
    TARGET,
    noise_generator,
    small_chain,
    tilted,
)


@pytest.mark.parametrize("noise", NOISES)
def test_noised_law_solves_the_forward_equation(noise):
    chain = small_chain(noise)
    clean = np.pad(chain.law, (0, int(chain.masked))).ravel()
    expected = clean @ expm(0.7 * noise_generator(chain))
    np.testing.assert_allclose(chain.noised(0.7).ravel(), expected, rtol=1e-12)


@pytest.mark.parametrize("noise", NOISES)
def test_source_is_the_time_derivative_of_log_q(noise):
    enumeration, h = Enumeration(TARGET, small_chain(noise)), 1e-5
    before, after = (enumeration.log_q(Level(0.7 - t, 0.4 + 0.3 * t, 0.3)) for t in (-h, h))
    view = enumeration.view(Level(0.7, 0.4, 0.3))
    np.testing.assert_allclose(view.source + view.growth, (after - before) / (2 * h), atol=1e-7)


@pytest.mark.parametrize("noise", NOISES)
def test_exact_law_ignores_the_noise_and_the_error_of_the_score(noise):
    chain = small_chain(noise).perturbed(1.0, rng=0)
    exact, truth = fl.exact_law(TARGET, chain), tilted(chain)
    np.testing.assert_allclose(exact.probability.values.ravel(), truth / truth.sum())
    assert exact.log_z == pytest.approx(np.log(truth.sum()))


def test_a_reward_sees_masks_only_if_it_asks():
    largest = []

    def reward(x):
        largest.append(x.max())
        return np.zeros(len(x))

    fl.exact_law(fl.Tilt(reward=reward), small_chain("masked"))
    fl.exact_law(fl.Tilt(reward=fl.Reward(reward, sees_masks=True)), small_chain("masked"))
    assert largest == [2, 3]


def test_distances_of_a_weighted_run():
    chain = fl.FiniteChain([1, 1])
    run = fl.sample(fl.Tilt(), chain, particles=2, chains=1, steps=1, rng=0)
    run["tokens"][:], run["weight"][:] = [[[0], [1]]], [[0.9, 0.1]]
    found = fl.distances(run, fl.exact_law(fl.Tilt(), chain))
    assert found.total_variation == pytest.approx(0.4)
    assert found.kl == pytest.approx(np.log(0.5 / 0.3))


@pytest.mark.parametrize("chains", [0, slice(1)])
def test_distances_of_some_chains_count_their_weights_alone(chains):
    chain = fl.FiniteChain([1, 1])
    run = fl.sample(fl.Tilt(), chain, particles=2, chains=2, steps=1, rng=0)
    run["tokens"][:], run["weight"][:] = [[[0], [1]]], [[0.09, 0.01], [0.45, 0.45]]
    found = fl.distances(run.isel(chain=chains), fl.exact_law(fl.Tilt(), chain))
    assert found.total_variation == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.FiniteChain(np.ones((2, 3))), "one axis a position"),
        (lambda: fl.FiniteChain(1.0), "one axis a position"),
        (lambda: fl.FiniteChain([1, -1]), "0 or more"),
        (lambda: fl.FiniteChain([0, 0]), "not all 0"),
        (lambda: fl.FiniteChain([1, np.nan]), "finite"),
        (lambda: fl.FiniteChain([1, 1], "gaussian"), "noise"),
        (lambda: fl.FiniteChain([1, 1], "masked", error=[0, 0]), r"shape \(3,\)"),
        (lambda: fl.FiniteChain.random(2, 17), "at most 65536 states"),
        (lambda: fl.FiniteChain.random(2, 11, "masked"), "at most 65536 states"),
        (lambda: fl.FiniteChain.random(2000, 1), "edges"),
        (lambda: fl.FiniteChain.random(5, 10**9), "at most"),
        (lambda: fl.exact_law(fl.Tilt(-1), fl.FiniteChain([1, 0])), "gamma"),
        (lambda: fl.exact_law(fl.Tilt(-1), fl.FiniteChain([1, 2], "masked")), "gamma"),
    ],
)
def test_bad_chains_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_reward_that_leaves_no_target_is_refused(value):
    with pytest.raises(ValueError, match="reward"):
        fl.sample(fl.Tilt(reward=lambda x: np.full(len(x), value)), small_chain("uniform"))


def test_the_target_must_be_a_tilt():
    with pytest.raises(TypeError, match="must be a Tilt"):
        fl.sample(lattice.Ising(lattice.chain(3), 0.4), small_chain("uniform"))

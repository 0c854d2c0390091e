"""The default masked step where the target hides: rare loops, tails, motifs and constraints."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy import special

import fluxlite_nb as fl
import lattice
from fluxlite_nb.paths.masked.children import Children
from fluxlite_nb.paths.masked.law import MaskedLaw
from fluxlite_nb.paths.masked.pairs import Pairs
from runs.traps import masked as traps
from runs.traps.judging import judge
from tests import listed_models as listed
from tests import small


def independent(probabilities, length, **options):
    logs, states = np.log(probabilities), len(probabilities)
    return fl.MaskedDenoiser(
        lambda x: np.broadcast_to(logs, (*x.shape, states)), length, states, states, **options
    )


def assert_right(run, log_z):
    assert run.converged, run.reason
    assert abs(run.log_z - log_z) < 4.5 * run.log_z_error


@pytest.mark.parametrize(("length", "states", "rare"), [(32, 6, 0.004), (6, 400, 1e-4)])
def test_a_rare_loop_that_holds_the_weight_is_found(length, states, rare):
    common = np.append(np.full(states, 1 / states), 0)
    prior = traps.Patterns(common, np.full((1, length), states), np.array([rare]))
    denoiser = fl.MaskedDenoiser(prior.conditionals, length, states + 1, mask=states + 1)
    run = fl.sample(fl.Tilt(2), denoiser, rng=1)
    assert_right(run, 2 * np.log(rare))
    assert (run.tokens == states).weighted(run.weight).mean() > 0.999


@pytest.mark.parametrize("particles", [None, 16])
def test_the_errors_of_a_reward_in_the_tail_cover(particles):
    probabilities = np.array([0.7, 0.2, 0.1])
    states = np.indices([3] * 6).reshape(6, -1).T
    target = fl.Tilt(reward=lambda x: -2 * (x.sum(axis=1) - 10) ** 2)
    log_z = special.logsumexp(np.log(probabilities)[states].sum(axis=1) + target.reward(states))
    assert log_z == pytest.approx(-8.606, abs=5e-4)
    runs = [
        fl.sample(target, independent(probabilities, 6), particles=particles, rng=s)
        for s in range(9)
    ]
    misses = [float((run.log_z - log_z) / run.log_z_error) for run in runs]
    assert np.mean(np.square(misses)) < 3  # χ² of 9 degrees passes 27 once in 700
    assert particles or all(run.converged for run in runs)


@pytest.mark.parametrize("family", [*traps.FAMILIES.values(), *traps.HELD_OUT.values()])
def test_a_trap_of_each_family(family):
    target, denoiser, log_z = family(np.random.default_rng(0))
    assert_right(fl.sample(target, denoiser, rng=0), log_z)


def test_a_heavy_state_that_every_chain_kept_by_chance_widens_the_error():
    target, denoiser, log_z = traps.rare_patterns(np.random.default_rng(408))
    assert_right(fl.sample(target, denoiser, rng=408), log_z)


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        ("rare_patterns", 1005),
        ("cut_loop", 3009),
        ("strong_neighbours", 3011),
        ("blurred_pattern", 3523),
        ("rare_dialects", 4003),
        ("rare_dialects", 4042),
    ],
)
def test_faint_states_a_loop_cut_short_ordered_pairs_and_broad_modes(family, seed):
    verdict = judge(family, seed, tolerance=1)
    assert verdict.converged
    assert verdict.errors < 4.5


@pytest.mark.parametrize("order", ["left-to-right", "random"])
@pytest.mark.parametrize("states", [7, 20])
def test_the_outskirts_of_a_broad_rare_mode_are_kept(states, order):
    length, rare, kept = 20, 1e-5, 0.8
    law = np.zeros((length, states))
    law[:, :3] = kept, 0.1, 0.1
    law = np.random.default_rng(0).permuted(law, axis=1)
    priors = traps.Independent(np.full(law.shape, 1 / states)), traps.Independent(law)
    prior = traps.Mixture([1 - rare, rare], priors, length)
    denoiser = fl.MaskedDenoiser(prior.conditionals, length, states, states, order=order)
    run = fl.sample(fl.Tilt(2), denoiser, particles=64, rng=1)
    bulk = (1 - rare**2) / float(states) ** length
    assert_right(run, np.log(bulk + rare**2 * np.square(law).sum(axis=1).prod()))
    assert run.log_z_error < 0.03


def test_eight_particles_find_both_tails_of_a_reward():
    for seed in 3024, 3034:
        target, denoiser, log_z = traps.both_tails(
            np.random.default_rng([seed, zlib.crc32(b"both_tails")])
        )
        run = fl.sample(target, denoiser, particles=8, tolerance=1, rng=seed)
        assert abs(run.log_z - log_z) < 4.5 * run.log_z_error


def test_pilots_do_not_dispute_a_state_that_is_heavy_in_one_order_only():
    def fickle(x):  # it likes token 1 once the last site is revealed, and token 0 until then
        return np.tile(5.0 * np.eye(4)[(x[:, -1:] < 4).astype(int)], (1, 12, 1))

    run = fl.sample(fl.Tilt(3), fl.MaskedDenoiser(fickle, 12, 4, 4), rng=1)
    assert_right(run, 12 * np.log((np.exp(15) + 3) / (np.exp(5) + 3) ** 3))
    assert run.log_z_error < 0.002


@pytest.mark.parametrize("reward", [None, lambda x: x[:, 0] * x[:, 1]])
def test_a_denoiser_that_fails_in_the_preparation_is_named_once(reward):
    with pytest.raises(Exception, match=r"^step 0: the denoiser"):
        fl.sample(fl.Tilt(2, reward), fl.MaskedDenoiser(lambda x: 1 / 0, 8, 4, 4))


def test_the_budget_is_charged_for_the_pilots():
    spent = [
        fl.sample(fl.Tilt(gamma), independent([0.7, 0.3], 10), rng=1).budget_spent
        for gamma in (0.9, 1.1)
    ]
    # The first pilots hold most of Z in their own states, and so are repeated.
    assert spent[1] / spent[0] == pytest.approx(1 + 2 * (512 + 2048) / (16 * 256))


@pytest.mark.parametrize("order", ["left-to-right", "random"])
@pytest.mark.parametrize("states", [8, 20])
def test_eight_particles_keep_the_faint_states_that_the_pilot_found(states, order):
    patterns = np.random.default_rng(0).integers(states, size=(2, 14))
    prior = traps.Patterns(np.full(states, 1 / states), patterns, np.array([3e-6, 2e-6]))
    denoiser = fl.MaskedDenoiser(prior.conditionals, 14, states, states, order=order)
    assert_right(fl.sample(fl.Tilt(2), denoiser, particles=8, rng=1), prior.log_z(2))


def test_a_memorised_state_is_found_among_tokens_that_depend_on_their_neighbours():
    for seed in range(8):
        target, denoiser, log_z = traps.memorised_text(np.random.default_rng(seed))
        assert_right(fl.sample(target, denoiser, particles=32, rng=seed), log_z)


@pytest.mark.parametrize("order", ["left-to-right", "random"])
def test_a_strong_reward_on_distant_pairs_leaves_the_chains_in_agreement(order):
    probabilities, site = np.array([0.4, 0.3, 0.2, 0.1]), np.random.default_rng(0).permutation(20)
    pair, prior = 3 * np.roll(np.eye(4), 1, 0), np.tile(probabilities, (4, 1))
    target = fl.Tilt(reward=lambda x: pair[x[:, site[:-1]], x[:, site[1:]]].sum(axis=1))
    run = fl.sample(target, independent(probabilities, 20, order=order), particles=256, rng=1)
    assert_right(run, traps.Chain(probabilities, prior, 20).log_z(1, of_pair=pair))
    assert run.chain_log_z.std() < 0.4


def test_the_forecast_by_pairs_is_exact_where_no_two_masked_sites_interact():
    terms, log_p = np.random.default_rng(0).normal(size=(5, 3, 3)), np.log([0.5, 0.3, 0.2])

    def reward(x):
        return terms[np.arange(5), x[:, :-1], x[:, 1:]].sum(axis=1)

    pairs = Pairs.measure(MaskedLaw(fl.Tilt(reward=reward), independent(np.exp(log_p), 6)), 324, 0)
    x = np.indices([3] * 6).reshape(6, -1).T
    exact = special.logsumexp(
        (reward(x) + log_p[x[:, ::2]].sum(axis=1)).reshape([3] * 6), axis=(0, 2, 4)
    )
    # One particle for each choice at the sites 1 and 3, whose children reveal site 5.
    state, parent = pairs.start(9), np.arange(9)[None]
    for site, token in (1, parent // 3), (3, parent % 3):
        pairs.descend(state, Children(parent, token, 0, 0), np.full(9, site))
    children = Children(*np.indices((9, 3)).reshape(2, 1, -1), 0, 0)
    forecast = pairs.forecast(state, children, np.array([[5, 0, 2, 4]]))
    assert np.ptp(forecast - exact.ravel()) < 1e-4  # float32, and up to a constant


def test_the_traps_own_answers_match_enumeration():
    rng, x = np.random.default_rng(0), np.indices([3] * 4).reshape(4, -1).T
    chain = traps.Chain(rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3), 4)
    law = chain.first[x[:, 0]] * chain.moves[x[:, :-1], x[:, 1:]].prod(axis=1)
    log_z = special.logsumexp(2 * np.log(law) + np.sin(x.sum(axis=1)))
    assert chain.log_z(2, np.arange(3), np.sin) == pytest.approx(log_z)
    patterns = traps.Patterns(chain.first, x[[5, 40]], np.array([0.1, 0.2]))
    law = 0.7 * chain.first[x].prod(axis=1) + np.bincount([5, 40], [0.1, 0.2], 81)
    assert patterns.log_z(2) == pytest.approx(np.log(np.square(law).sum()))


@pytest.mark.parametrize(
    ("sites", "states", "gamma", "options"),
    [(5, 3, 2, {}), (5, 3, -1, {"completions": 0}), (3, 20, 2, {"changes": "none"})],
)
def test_z_and_the_law_are_unbiased_with_few_particles(sites, states, gamma, options):
    law, table = (listed.random_law(sites, states, seed, spread=0.7) for seed in (0, 1))

    def reward(x):
        return np.where(x[:, 0] == x[:, -1], -np.inf, np.log(table[tuple(x.T)]) + x[:, 1] / states)

    target = fl.Tilt(gamma, fl.Reward(reward, **options))
    run = fl.sample(target, listed.exact_denoiser(law), particles=2, chains=1500, rng=1)
    listed.assert_follows(run, listed.tilted(law, gamma, reward))
    assert run.log_z_error < 0.05


def test_the_search_for_loops_leaves_few_particles_their_efficiency():
    moves = np.random.default_rng(0).dirichlet(np.full(40, 0.15), 40) * 0.999 + 0.001 / 40
    prior = traps.Chain(moves[0], moves, 16)
    denoiser = fl.MaskedDenoiser(prior.conditionals, 16, 40, mask=40)
    branched, plain = (
        fl.sample(fl.Tilt(gamma), denoiser, particles=8, chains=48, rng=1) for gamma in (1.2, 1)
    )
    x = plain.tokens.values
    log_p = np.log(prior.first[x[..., 0]] * moves[x[..., :-1], x[..., 1:]].prod(axis=2))
    assert branched.chain_log_z.var() < special.logsumexp(0.2 * log_p, axis=1).var()


def test_tokens_with_a_huge_negative_logit_are_never_tried():
    def banning(x):
        assert (x != 2).all()
        return np.broadcast_to([0, 1, -1e9], (*x.shape, 3))

    assert (fl.sample(fl.Tilt(2), fl.MaskedDenoiser(banning, 5, 3, 3), rng=1).tokens < 2).all()


def test_no_chain_keeps_a_state_twice():
    run = fl.sample(fl.Tilt(3), independent([0.7, 0.2, 0.1], 8), particles=50, rng=1)
    assert all(len(np.unique(chain, axis=0)) == 50 for chain in run.tokens.values)


def test_chains_that_agree_have_no_error_only_if_they_enumerated_every_state():
    enumeration, sampling = (
        fl.sample(fl.Tilt(2), independent([0.5] * 2, n), rng=1) for n in (8, 20)
    )
    assert enumeration.log_z_error < 1e-4 < sampling.log_z_error
    assert_right(enumeration, -8 * np.log(2))
    assert_right(sampling, -20 * np.log(2))


@pytest.mark.parametrize("chains", [1, 3])
def test_few_chains_have_errors_that_cover(chains):
    prior = traps.Chain(np.array([0.5, 0.5]), np.array([[0.8, 0.2], [0.4, 0.6]]), 14)
    denoiser = fl.MaskedDenoiser(prior.conditionals, 14, 2, mask=2)
    runs = [
        fl.sample(fl.Tilt(1.5), denoiser, particles=128, chains=chains, rng=s) for s in range(9)
    ]
    assert all(abs(run.log_z - prior.log_z(1.5)) < 3 * run.log_z_error < 0.6 for run in runs)


def motif(x):
    return 12.0 * (x[:, 1:8] == [0, 1, 2, 3, 0, 1, 2]).all(axis=1)


def test_a_motif_that_plain_draws_miss_is_found_with_more_effort():
    run = fl.sample(fl.Tilt(reward=motif), independent([0.25] * 4, 10), rng=1)
    assert_right(run, np.log1p(np.expm1(12) / 4**7))


def flat_score(x, sigma):
    return np.zeros((*x.shape, 9))


@pytest.mark.parametrize(
    ("score", "scheme"),
    [
        (independent([1 / 9] * 9, 10), "exact"),
        (independent([1 / 9] * 9, 10), "paper"),
        (fl.ExternalScore(flat_score, 10, 9), "exact"),
        (fl.ExternalScore(flat_score, 10, 9), "paper"),
    ],
)
def test_a_reward_that_never_varied_fails_a_check(score, scheme):
    target = fl.Tilt(reward=fl.Reward(motif, lambda x: np.zeros((*x.shape, 9))))
    run = fl.sample(target, score, scheme=scheme, particles=8, steps=64, rng=1)
    assert not run.converged
    assert "the reward never varied" in run.reason


def test_so_it_is_for_the_built_in_score():
    score = small.score().on(lattice.square(8))
    target = fl.Tilt(reward=lambda x: 60.0 * (x == np.tile([1, -1], 32)).all(axis=1))
    assert "never varied" in fl.sample(target, score, particles=32, steps=16, rng=1).reason


@pytest.mark.parametrize(
    ("length", "reward"),
    [
        (3, lambda x: np.ones(len(x))),
        (20, fl.Inpainting([0] * 20, [True] * 20, sigma=0.001)),
        (20, lambda x: np.where(x[:, 0] == x[:, 1], 0, -np.inf)),
    ],
)
def test_one_reward_for_all_passes_if_enumerated_declared_or_chosen(length, reward):
    run = fl.sample(fl.Tilt(reward=reward), independent([0.5] * 2, length), particles=64, rng=1)
    assert run.converged, run.reason


def test_a_constraint_that_no_particle_meets_gets_more_effort_and_then_a_verdict():
    target = fl.Tilt(reward=lambda x: np.where((x == [3, 1, 4, 1, 5, 9]).all(axis=1), 0, -np.inf))
    run = fl.sample(target, independent([0.1] * 10, 6), chains=8, budget=1, rng=1)
    assert len(json.loads(run.attempts)) > 1
    assert run.budget_spent <= 1
    assert run.reason.endswith("raise budget")
    assert not run.converged
    assert "step 6: the target rules out every particle" in run.reason
    assert "log_z" not in run
    assert (run.tokens < 10).all()


def test_so_does_a_score_under_uniform_noise():
    target = fl.Tilt(reward=lambda x: np.full(len(x), -np.inf))
    run = fl.sample(target, fl.ExternalScore(flat_score, 4, 9), particles=8, steps=16, rng=1)
    assert "step 16: the target rules out every particle" in run.reason
    assert (run.chain_log_z == -np.inf).all()


def test_a_chain_that_dies_on_an_executor_leaves_the_others_to_finish():
    target = fl.Tilt(reward=fl.Reward(lambda x: np.where(x.any(axis=1), -np.inf, 0), "none"))
    size = {"particles": 2, "chains": 12, "rng": 1}
    run = fl.sample(target, independent([0.5] * 2, 4), **size)
    assert 0 < np.isfinite(run.chain_log_z).sum() < 12
    with ThreadPoolExecutor(1) as pool:
        apart = fl.sample(target, independent([0.5] * 2, 4), executor=pool, **size)
    xr.testing.assert_identical(apart, run)


@pytest.mark.parametrize("completions", [0, 1, 3])
def test_the_reward_is_called_no_more_than_its_completions_allow(completions):
    rows = []

    def counted(x):
        assert (x < 30_000).all()
        rows.append(len(x))
        return (x % 7).sum(axis=1) / 5

    target = fl.Tilt(reward=fl.Reward(counted, completions=completions))
    run = fl.sample(target, independent(np.full(30_000, 1 / 30_000), 5), particles=8, rng=1)
    # The result's own `reward` is one more call.
    assert sum(rows) <= 16 * 8 * (max(5 * completions, 1) + 1)
    log_z = 5 * np.log(np.exp(np.arange(30_000) % 7 / 5).mean())
    assert abs(run.log_z - log_z) < 4 * run.log_z_error < 0.5


def test_the_pilot_and_the_pairs_serve_a_prompt_a_constraint_and_an_executor():
    logs, prompt = np.log([0.4, 0.3, 0.2, 0.1]), [1, 0, 0, 2, 0, 0, 0, 0, 0, 3]  # the mask is 0
    denoiser = fl.MaskedDenoiser(lambda x: np.tile(logs, (*x.shape, 1)), 10, 4, 0, prompt=prompt)

    def reward(x):
        assert x.all()
        return np.where(x[:, 1] == x[:, 8], -np.inf, (x[:, 1:] != x[:, :-1]).sum(axis=1))

    target, free = fl.Tilt(2, reward), np.equal(prompt, 0)
    assert Pairs.measure(MaskedLaw(target, denoiser), 28**2, 0)
    x = np.tile(prompt, (3**7, 1))
    x[:, free] = 1 + np.indices([3] * 7).reshape(7, -1).T
    log_z = special.logsumexp(2 * (logs - np.log(0.6))[x[:, free]].sum(axis=1) + reward(x))
    run = fl.sample(target, denoiser, particles=32, rng=1)
    assert_right(run, log_z)
    with ThreadPoolExecutor(1) as pool:
        apart = fl.sample(target, denoiser, particles=32, rng=1, executor=pool)
    xr.testing.assert_identical(apart, run)

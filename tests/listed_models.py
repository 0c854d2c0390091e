"""Users' models whose law is a table, so that every answer can be enumerated."""

import numpy as np
from scipy import special, stats

import fluxlite_nb as fl


def random_law(sites, states, seed, spread=1.0):
    """A law with one axis for each site."""
    logits = spread * np.random.default_rng(seed).normal(size=(states,) * sites)
    return special.softmax(logits)


def all_tokens(law):
    return np.indices(law.shape).reshape(law.ndim, -1).T


def noised(law, sigma):
    for axis in range(law.ndim):
        law = np.exp(-sigma) * law - np.expm1(-sigma) * law.mean(axis=axis, keepdims=True)
    return law


def _each_token(table, x, states):
    """table[x with site i set to v] as [B, n, states]."""
    changed = np.eye(x.shape[1], dtype=bool)[:, None, :]
    neighbours = np.where(changed, np.arange(states)[:, None], x[:, None, None, :])
    return table[tuple(np.moveaxis(neighbours, -1, 0))]


def exact_ratios(law):
    def log_ratios(x, sigma):
        log_p = np.log(noised(law, sigma[0]))
        return _each_token(log_p, x, len(law)) - log_p[tuple(x.T)][:, None, None]

    return log_ratios


def exact_score(law, **options):
    return fl.ExternalScore(exact_ratios(law), law.ndim, len(law), **options)


def exact_conditionals(law):
    """Log-probabilities for tokens whose mask is just past the vocabulary."""
    table = law
    for axis in range(law.ndim):
        table = np.concatenate([table, table.sum(axis=axis, keepdims=True)], axis=axis)

    def log_probabilities(x):
        joint = _each_token(table, x, len(law))
        with np.errstate(divide="ignore"):
            return np.log(joint / joint.sum(axis=2, keepdims=True))

    return log_probabilities


def exact_denoiser(law, **options):
    return fl.MaskedDenoiser(exact_conditionals(law), law.ndim, len(law), len(law), **options)


def tilted(law, gamma=1.0, reward=None):
    """The unnormalised law^γ·e^r."""
    weight = np.where(law > 0, np.where(law > 0, law, 1) ** gamma, 0)
    return weight * np.exp(reward(all_tokens(law))).reshape(law.shape) if reward else weight


def chain_histograms(run, shape):
    """Each chain's share of the weight on each state, as [chain, state]."""
    x = run["tokens"].values if "tokens" in run else run["spins"].values.clip(0)
    index = np.ravel_multi_index(tuple(x.reshape(*x.shape[:2], -1).T), shape).T
    pairs = zip(index, run["weight"].values, strict=True)
    return np.array([np.bincount(i, w, np.prod(shape)) for i, w in pairs])


def total_variation(run, weight):
    found = chain_histograms(run, weight.shape).sum(axis=0)
    return abs(found - weight.ravel() / weight.sum()).sum() / 2


def assert_follows(run, weight):
    """The run has the law ∝ `weight`, and its log Z, within the errors between its chains."""
    truth, shares = weight.ravel() / weight.sum(), chain_histograms(run, weight.shape)
    assert not shares[:, truth == 0].any()
    cells = np.empty(len(truth), int)  # rare states are pooled, so that each error is near normal
    cells[np.argsort(truth)] = np.cumsum(np.sort(truth)) * 15.9 // 1
    members = cells[:, None] == np.unique(cells[truth > 0])
    residuals = (shares - shares.sum(axis=1, keepdims=True) * truth) @ members
    chains = len(residuals)
    errors = residuals.std(axis=0, ddof=1) * np.sqrt(chains)
    limit = stats.t(chains - 1).isf(1e-4 / members.shape[1])
    assert (abs(residuals.sum(axis=0)) <= limit * errors + 1e-12).all()
    assert errors.max() < 0.02  # or the check would be empty
    if "log_z" in run:
        assert abs(run["log_z"] - np.log(weight.sum())) < 4 * run["log_z_error"] + 1e-5

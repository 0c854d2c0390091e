"""Small chains, with their generators and tilts written out state by state."""

import itertools

import numpy as np

import fluxlite_nb as fl

NOISES = ["uniform", "masked"]


def small_chain(noise):
    """No state is so rare that a test's particles could miss it."""
    return fl.FiniteChain([[3, 1, 2], [2, 6, 1], [5, 2, 9]], noise)


def reward(x):
    return 0.8 * (x[:, 0] == x[:, -1]) - 0.5 * x[:, 0]


TARGET = fl.Tilt(1.5, reward)


def states(shape):
    return list(itertools.product(*map(range, shape)))


def tilted(chain, target=TARGET):
    """p^γ·e^r, flat and not normalised."""
    bonus = 1 if target.reward is None else np.exp(target.reward(np.array(states(chain.law.shape))))
    return chain.law.ravel() ** target.gamma * bonus


def noise_generator(chain):
    """The forward rates [x, y]."""
    listed = states(chain.shape)
    rates = np.zeros((len(listed), len(listed)))
    for (i, x), (j, y) in itertools.product(enumerate(listed), repeat=2):
        new = [b for a, b in zip(x, y, strict=True) if a != b]
        if len(new) == 1:
            rates[i, j] = new[0] == chain.states if chain.masked else 1 / chain.states
    return rates - np.diag(rates.sum(axis=1))


def histograms(run):
    """Each chain's estimate of the target before it is normalised, as [chain, state].

    Without a log Z, their mean sums to 1.
    """
    shape = (run.attrs["states"],) * run.sizes["position"]
    index = np.ravel_multi_index(np.moveaxis(run.tokens.values, -1, 0), shape)
    mass = run.weight.values * np.exp(run.chain_log_z.values).sum()
    return np.array([np.bincount(*pair, np.prod(shape)) for pair in zip(index, mass, strict=True)])


def worst_deviation(estimates, truth):
    """The largest miss of the mean of `estimates` [repeat, ...], in standard errors."""
    error = estimates.std(axis=0, ddof=1) / np.sqrt(len(estimates))
    return np.max(abs(estimates.mean(axis=0) - truth) / (error + 1e-12))

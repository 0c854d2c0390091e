"""Tells a score under absorbing (masked) noise from one under uniform noise.

Both give log ratios that are 0 at the current token. They differ in the odds of leaving a token,
Σ e^ℓ over the others. A mask's are 1/(e^σ − 1) whatever the data, so they vanish as the noise
grows, where uniform noise makes all tokens alike.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..calls import FunctionError, name_of
from ..kernels.tokens import Table
from ..smc.path import Floats
from .external import ExternalScore

LEVELS = (4.0, 1.0, 0.1)  # of the score's own σ, over which a mask's log odds rise by 6.2
LEEWAY = 1.5  # in those log odds, for a network that has only learnt them roughly
UNCUT = np.float32(60)  # a limit on log ratios that only keeps their odds finite


def possible_masks(
    score: ExternalScore, x: NDArray[np.int32], table: Table, odds: NDArray[Any], sigma: float
) -> list[int]:
    """Tokens to examine, given the ratios at random states `x` and the `odds` of leaving them.

    There are none if uniform noise could give these, so a sound score is called no more for it.
    """
    if odds.min() >= _least_odds(score, sigma) / 2 and table.values.max() <= table.limit + 1:
        return []
    likeliest = x.flat[np.argmin(abs(odds - _mask_odds(score.own_sigma(sigma))))]
    return list(dict.fromkeys([score.states - 1, 0, int(likeliest)]))  # SEDD's is the last


def refuse_masks(score: ExternalScore, candidates: list[int]) -> None:
    """Raise an error if one of the `candidates` is a mask."""
    tokens = np.array(candidates, np.int32)
    for mask in tokens[_are_masks(score, tokens)][:1]:
        raise FunctionError(
            f"the score {name_of(score.fn)!r} is of an absorbing model, whose mask is token "
            f"{mask}, but ExternalScore takes uniform noise. Its log ratios at masked sites are "
            f"logits: give them to fl.MaskedDenoiser(fn, {score.sites}, {score.states}, "
            f"mask={mask}), as a function of x alone"
        )


def _are_masks(score: ExternalScore, tokens: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Which `tokens` have a mask's odds, at most sites of a state that holds no other.

    Uniform noise cannot give the first level's, and a score that rules tokens out for good does
    not give the rise after it.
    """
    x, sigmas = tokens[:, None].repeat(score.sites, axis=1), np.multiply(LEVELS, score.redraws)
    first = _odds(score, x, sigmas[0])
    suspect = first < _least_odds(score, sigmas[0]) / 2
    if not suspect.any():
        return np.zeros(len(tokens), bool)
    odds = np.array([first, *(_odds(score, x, sigma) for sigma in sigmas[1:])])
    expected = np.array([_mask_odds(score.own_sigma(sigma)) for sigma in sigmas])
    ratios = odds / expected[:, None, None]
    steady = ratios.max(axis=0) < np.exp(LEEWAY) * ratios.min(axis=0)
    return np.asarray((suspect & steady).mean(axis=1) > 0.5)


def _odds(score: ExternalScore, x: NDArray[np.int32], sigma: float) -> Floats:
    """The odds of leaving each token of `x`, as [state, site]."""
    values, rows, _ = score.log_ratios(x, sigma, lasting=False)
    others = np.arange(score.states) != x[:, :1]
    pairs = zip(rows, others, strict=True)
    return np.array([np.exp(values[row].clip(max=UNCUT)) @ other for row, other in pairs], float)


def _mask_odds(sigma: float) -> float:
    return float(np.exp(-sigma) / -np.expm1(-sigma))


def _least_odds(score: ExternalScore, sigma: float) -> float:
    """Under uniform noise: those of a token that the clean data always hold."""
    others, kept = score.states - 1, np.exp(-score.within_range(sigma))
    return float(others * (1 - kept) / (1 + others * kept))

"""The arithmetic of one edge x → y, where y is x with one site changed.

Each function takes NumPy arrays from Python, and lanes of particles inside a kernel.
"""

from typing import Any, NamedTuple

import numpy as np

from lattice.runtime.jit import formula
from lattice.runtime.lane_math import bounded_exp

LOG_RATIO_LIMIT = 25.0  # rates are built from ratios within e^±25, so that none overflows float32
TINY = 1e-36


class Edge(NamedTuple):
    """What a basis may read. p is the score's distribution, and q ∝ p^γ·e^r is the path's.

    Examples
    --------
    >>> def downhill(edge):  # a flux towards lower energy
    ...     return edge.kappa * np.maximum(edge.energy, 0)
    >>> fl.VCG(["backward", downhill])
    VCG(['backward', 'downhill'], damping=1.0, penalty=None, sweep=False)
    """

    score: Any
    """ℓ = log p(y) − log p(x)."""
    reward: Any
    """r(y) − r(x), at the reward's present strength."""
    energy: Any
    """−β·(H(y) − H(x)) for the target's H less its field; 0 if there is no H."""
    source: Any
    """g⁰(x) = ∂ log q(x)/∂t, less its mean over the particles."""
    drift: Any
    """g⁰(y) − g⁰(x)."""
    odds: Any
    """e^ℓ."""
    annealed: Any
    """e^(γℓ)."""
    ratio: Any
    """ρ = q(y)/q(x)."""
    gamma: Any
    kappa: Any
    """The noise's rate on each edge."""


@formula
def make_edge(changes: tuple[Any, Any, Any, Any], source: Any, gamma: Any, kappa: Any) -> Edge:
    """An edge from its `changes`: score, reward, energy and drift."""
    score, reward, energy, drift = changes
    odds = bounded_exp(score, LOG_RATIO_LIMIT)
    annealed = bounded_exp(gamma * score, LOG_RATIO_LIMIT)
    ratio = bounded_exp(gamma * score + reward, LOG_RATIO_LIMIT)
    return Edge(score, reward, energy, source, drift, odds, annealed, ratio, gamma, kappa)


@formula
def reverse(edge: Edge) -> Edge:
    """The edge y → x, which needs no second look at the score."""
    return Edge(
        -edge.score,
        -edge.reward,
        -edge.energy,
        edge.source + edge.drift,
        -edge.drift,
        1 / edge.odds,
        1 / edge.annealed,
        1 / edge.ratio,
        edge.gamma,
        edge.kappa,
    )


@formula
def divergence(edge: Edge, rate_out: Any, rate_back: Any) -> Any:
    """The net flux out along this edge, for each unit of q(x)."""
    return rate_out - edge.ratio * rate_back


@formula
def score_source(edge: Edge) -> Any:
    """This edge's share of ∂ log p^γ/∂t, if the score is that of a truly noised distribution."""
    return edge.gamma * edge.kappa * (1 - edge.odds)


@formula
def mixing_rates(edge: Edge, strength: Any) -> tuple[Any, Any]:
    """Heat-bath rates out and back. They carry no net flux, and make every move possible."""
    back = strength / (1 + edge.ratio)
    return edge.ratio * back, back


@formula
def time_reversed(edge: Edge, rate_out: Any, rate_back: Any) -> tuple[Any, Any]:
    """The rates out and back that carry the same flux the other way."""
    return edge.ratio * rate_back, rate_out * (1 / edge.ratio)


@formula
def flip_probabilities(rate_out: Any, rate_back: Any, dt: Any) -> tuple[Any, Any]:
    """The probabilities that a two-state site with frozen rates has flipped after `dt`, or not."""
    total = rate_out + rate_back + TINY
    decayed, share = np.expm1(-dt * total), 1 / total
    # Not 1 − flip, which would lose a small probability of staying to rounding.
    return -decayed * rate_out * share, (rate_back + TINY + rate_out * (1 + decayed)) * share

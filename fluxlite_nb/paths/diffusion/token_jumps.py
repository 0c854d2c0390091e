"""Jumps between any number of tokens under uniform noise, in NumPy.

Arrays of edges are [site, other token], where the sites of all particles follow one another. They
are taken a piece at a time, so that the temporaries stay in the cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams

from ...kernels import edges
from ...kernels.edges import TINY, Edge
from ...smc.path import Floats, State
from .walker import Rates

PIECE = 2**14  # edges
CHANGES = ("score", "reward", "energy", "drift")  # in the state, unless they are 0


class Piece(NamedTuple):
    """Some sites' edges, with each basis's rates and their weighted sum, out and back."""

    sites: slice
    edge: Edge
    each: list[tuple[Any, Any]]
    out: NDArray[np.float32]
    back: NDArray[np.float32]


def _pieces(state: State, rates: Rates, gamma: float) -> Iterator[Piece]:
    particles, sites, choices = state["score"].shape
    per_chain, kappa = particles // len(rates.theta), 1 / (choices + 1)
    centred = state["source"] - rates.centre.repeat(per_chain)
    numbers = np.vstack([centred, rates.theta.T.repeat(per_chain, axis=1)], dtype=np.float32)
    flat = {name: state[name].reshape(-1, choices) for name in CHANGES if name in state}
    size = max(1, PIECE // choices)
    for first in range(0, particles * sites, size):
        span = slice(first, min(first + size, particles * sites))
        owners = slice(first // sites, (span.stop - 1) // sites + 1)
        own = numbers[:, owners].repeat(sites, axis=1)[:, first % sites :, None]
        source, *theta = own[:, : span.stop - first]
        changes: Any = [flat[name][span] if name in flat else np.float32(0) for name in CHANGES]
        edge = edges.make_edge(changes, source, gamma, kappa)
        reverse = edges.reverse(edge)
        each = [(basis(edge), basis(reverse)) for basis in rates.bases]
        # A site mixes as fast as a spin does, however many tokens it may go to.
        out, back = edges.mixing_rates(edge, 2 * kappa * rates.mixing)
        for coefficient, (basis_out, basis_back) in zip(theta, each, strict=True):
            out += coefficient * basis_out
            back += coefficient * basis_back
        yield Piece(span, edge, each, out, back)


def _chances(out: NDArray[Any], back: NDArray[Any], dt: float) -> tuple[Any, Any, Any]:
    """For each site, the chances of leaving and of staying, and each token's share of the first."""
    total = np.einsum("sv->s", out)
    shares = out / (total[:, None] + TINY)
    return *edges.flip_chances(total, np.einsum("sv,sv->s", shares, back), float(dt)), shares


def propose(state: State, rates: Rates, gamma: float, keys: NDArray[np.uint64]) -> Floats:
    """Move all sites at once, and return the log chance of that move."""
    x = state["tokens"]
    uniforms = streams.uniforms(streams.derive(keys[:, None], np.arange(x.shape[1]))).ravel()
    moved, chances = x.flatten(), np.empty(x.size, np.float32)
    for piece in _pieces(state, rates, gamma):
        leave, stay, shares = _chances(piece.out, piece.back, rates.dt)
        leaves = np.flatnonzero(uniforms[piece.sites] < leave)
        # Given that a site leaves, its number over `leave` is uniform again.
        cumulative = shares[leaves].cumsum(axis=1, dtype=float)
        goal = uniforms[piece.sites][leaves] / leave[leaves] * cumulative[:, -1]
        other = (cumulative[:, :-1] < goal[:, None]).sum(axis=1)
        tokens = moved[piece.sites]
        tokens[leaves] = other + (other >= tokens[leaves])
        stay[leaves] = leave[leaves] * shares[leaves, other]
        chances[piece.sites] = stay
    state["previous"], state["tokens"] = x, moved.reshape(x.shape)
    return _log_product(chances, len(x))


def weigh(state: State, rates: Rates, gamma: float) -> Floats:
    """The log chance that the time-reversed rates undo the last move. Sets `divergence`."""
    x, previous = state["tokens"].ravel(), state["previous"].ravel()
    chances = np.empty(x.size, np.float32)
    divergences = np.empty((len(rates.bases), x.size), np.float32)
    for piece in _pieces(state, rates, gamma):
        for basis, (out, back) in enumerate(piece.each):
            divergences[basis, piece.sites] = np.einsum(
                "sv->s", edges.divergence(piece.edge, out, back)
            )
        out, back = edges.time_reversed(piece.edge, piece.out, piece.back)
        leave, stay, shares = _chances(out, back, rates.dt)
        here, there = x[piece.sites], previous[piece.sites]
        left = np.flatnonzero(here != there)
        stay[left] = leave[left] * shares[left, there[left] - (there[left] > here[left])]
        chances[piece.sites] = stay
    by_particle = divergences.reshape(-1, *state["tokens"].shape)
    state["divergence"] = by_particle.sum(axis=2, dtype=float).T
    return _log_product(chances, len(state["tokens"]))


def _log_product(chances: NDArray[np.float32], particles: int) -> Floats:
    return np.log(np.maximum(chances, TINY)).reshape(particles, -1).sum(axis=1, dtype=float)

"""One Metropolis trial at one site, for each kind of model, and the tables that it reads.

A trial is `trial(terms, spins, slot, heat, noise)`, for the site in place `slot` of the sweep. It
returns the spin, the value on offer, the rise in H that taking it would bring, and its chance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lattice
from lattice.mcmc.colouring import sweep_order
from lattice.mcmc.noise import below
from lattice.models import Model
from lattice.runtime.blocks import cast, load
from lattice.runtime.jit import borrowing_formula, formula
from lattice.runtime.lanes import TABLE, lookup
from lattice.runtime.streams import lane_bits

LEAST_RESTRAINT = 0.03
HOT_RESTRAINT = {False: 0.22, True: 0.42}  # if steered: fluxes act only on trials left to chance


class Terms(NamedTuple):
    """A model in the order of the sweep. Slot i meets `neighbours[start[i] : start[i + 1]]`."""

    order: NDArray[np.uint32]
    start: NDArray[np.uint32]
    neighbours: NDArray[np.uint32]
    coupling: NDArray[np.float32]
    field: NDArray[np.float32]
    """h as [site, column], with one row if all sites share it. Ising spins have one column."""
    favoured: NDArray[Any]
    """The Potts state of each column."""
    states: int
    degree: tuple[int, ...]
    """An entry for each neighbour if all sites have as many, else none. Its length is compiled."""


class Heat(NamedTuple):
    """The numbers of one half sweep."""

    beta: np.float32
    restraint: np.float32
    rises: NDArray[np.float32]
    """For `_uniform_trial`, by the number of neighbours that agree with the spin."""
    chances: NDArray[np.float32]


@formula
def acceptance(odds: Any, uphill: Any, restraint: Any) -> Any:
    """The chance of a move whose less likely end has these `odds`, at most 1, against the other.

    Metropolis's rule decorrelates three times faster than a heat bath, but in a fixed order its
    certain moves can cycle. The `restraint` holds back those between ends of like odds.
    """
    return np.where(uphill, odds, 1.0) * (1 - restraint * odds)


@formula
def _chance(rise: Any, heat: Heat) -> Any:
    return acceptance(np.exp(-heat.beta * abs(rise)), rise > 0, heat.restraint)


@borrowing_formula
def links_of(start: Any, degree: tuple[int, ...], row: Any) -> Any:
    """Where a row of neighbours starts, and its length. See `Terms.degree`."""
    links, first = np.uint64(len(degree)), np.uint64(start[row])
    return (row * links, links) if links else (first, start[row + np.uint64(1)] - first)


@borrowing_formula
def _uniform_trial(terms: Terms, spins: Any, slot: Any, heat: Heat, noise: Any) -> Any:
    """Ising spins with one J, no field and one degree, whose few chances fit a table."""
    spin, count = load(spins, terms.order[slot]), cast(0, np.int8)
    first, links = links_of(terms.start, terms.degree, slot)
    for k in range(links):
        count += cast(load(spins, terms.neighbours[first + k]) == spin, np.int8)
    alike = cast(count, np.int32)
    return spin, -spin, lookup(heat.rises, alike), lookup(heat.chances, alike)


@borrowing_formula
def _ising_trial(terms: Terms, spins: Any, slot: Any, heat: Heat, noise: Any) -> Any:
    site = terms.order[slot]
    pull = cast(terms.field[min(site, np.uint32(len(terms.field) - 1)), 0], np.float32)
    first, links = links_of(terms.start, terms.degree, slot)
    for k in range(links):
        pull += terms.coupling[first + k] * cast(
            load(spins, terms.neighbours[first + k]), np.float32
        )
    spin = load(spins, site)
    rise = 2 * pull * cast(spin, np.float32)
    return spin, -spin, rise, _chance(rise, heat)


@borrowing_formula
def _potts_trial(terms: Terms, spins: Any, slot: Any, heat: Heat, noise: Any) -> Any:
    """Offers any other state."""
    site = terms.order[slot]
    spin = load(spins, site)
    low, high, counter = noise
    offer = cast(below(lane_bits(low, high, ~counter), terms.states - 1), spins.dtype.type)
    offer += cast(offer >= spin, spins.dtype.type)
    rise = cast(0, np.float32)
    first, links = links_of(terms.start, terms.degree, slot)
    for k in range(links):
        rise += terms.coupling[first + k] * _lost(
            load(spins, terms.neighbours[first + k]), spin, offer
        )
    row = min(site, np.uint32(len(terms.field) - 1))
    for column in range(len(terms.favoured)):
        rise += terms.field[row, column] * _lost(terms.favoured[column], spin, offer)
    return spin, offer, rise, _chance(rise, heat)


@formula
def _lost(state: Any, spin: Any, offer: Any) -> Any:
    """[spin = state] − [offer = state]."""
    return cast(cast(spin == state, np.int8) - cast(offer == state, np.int8), np.float32)


COSTS = {_uniform_trial: (0.4, 0.03), _ising_trial: (0.9, 0.1), _potts_trial: (1.6, 0.2)}


def prepare(model: Model) -> tuple[Callable[..., Any], Terms, float]:
    """The fastest trial that serves `model`, its tables, and the nanoseconds of a sweep."""
    start, neighbours, edge = model.graph.adjacency
    order = sweep_order(model.graph)
    degrees: NDArray[Any] = np.diff(start.astype(np.intp))[order]
    ends = np.cumsum(degrees)
    links = np.arange(len(neighbours)) + np.repeat(start[order] - (ends - degrees), degrees)
    coupling = np.broadcast_to(model.coupling, model.graph.n_edges)[edge[links]]
    degree = degrees[0] if degrees[0] < TABLE and not np.ptp(degrees) else 0
    trial = _ising_trial
    favoured, field = model.values[:0], model.field.reshape(-1, 1)
    if isinstance(model, lattice.Potts):
        trial, columns = _potts_trial, model.field_table.any(axis=0)
        favoured, field = model.values[columns], model.field_table[:, columns]
    elif degree and not model.coupling.ndim and not field.any():
        trial = _uniform_trial
    tables = (np.ascontiguousarray(table, np.float32) for table in (coupling, field))
    start = np.append(0, ends).astype(np.uint32)
    terms = (order, start, neighbours[links], *tables, favoured, model.states, (0,) * degree)
    by_site, by_link = COSTS[trial]
    return trial, Terms._make(terms), by_site * len(order) + by_link * len(links)


def heats(model: Model, betas: NDArray[np.float64], steered: bool) -> NDArray[np.float32]:
    """A row for each of `betas`, which `heat_of` reads."""
    degree = 2 * len(model.graph.edges) / model.graph.n_sites
    # When hot, Metropolis would flip nearly every two-state spin, which changes little.
    coupling = np.abs(model.agreement).mean() / 2 if degree else 0.0
    cold = np.minimum(betas * coupling * max(degree - 1, 1), 10)
    restraint = LEAST_RESTRAINT + HOT_RESTRAINT[steered] * (model.states == 2) * np.exp(-(cold**6))
    rise = 2 * model.coupling.sum() * (2 * np.arange(TABLE) - degree)
    odds = np.exp(-np.outer(betas, np.abs(rise)))
    chances = acceptance(odds, rise > 0, restraint[:, None])
    return np.column_stack([betas, restraint, np.tile(rise, (len(betas), 1)), chances]).astype(
        np.float32
    )


@formula
def heat_of(row: NDArray[np.float32]) -> Heat:
    return Heat(row[0], row[1], row[2 : 2 + TABLE], row[2 + TABLE :])

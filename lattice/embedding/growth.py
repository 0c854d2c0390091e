"""The rigid part of a graph, grown from one plaquette on the infinite lattice.

Each site near the front has a list of the places left to it, which arc consistency narrows. A site
with one place left is fixed there. When that stalls, each choice of a site is tried in turn, and
those that lead to a contradiction are dropped (singleton arc consistency). An edge between places
far apart is passed over: it crosses the seam of a cylinder or a torus.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.jit import borrowing_formula, kernel
from ..runtime.streams import fork
from ..traversal import Neighbours, Sites

ROW = 2**32  # a place is row·ROW + column
DIAGONAL = ROW + 1
NOWHERE = -(2**62)

# Of 96 lattices of 128² to 256² sites with 15 to 30% of their bonds missing, these values left 2
# unrecognised. Trying only sites with 4 choices, and trusting 12 fixed sites, left 10.
MAX_CHOICES = 32  # a site with more places has no list
MAX_TRIED = 12  # nor are the choices of one with more tried
TRUSTED = 30  # sites that a trial must fix without contradiction to be kept: a flap on a hinge
TRIAL_LENGTH = 512  # changes to the lists, after which a trial stops
NEAR = 3  # rows and columns within which a misfit is a contradiction, and not a seam

NARROW, LIST, TRY = range(3)  # the queues, by what their sites wait for
ROWS, HEIGHT, MISFITS = range(3)  # the entries of the tally

Places = NDArray[np.int64]


class _Growth(NamedTuple):
    start: Sites
    neighbours: Sites
    steps: Places  # [parity of the column, direction]
    places: Places  # [site]
    occupants: Sites  # a hash table of the fixed sites by place
    counts: Sites  # [site]: how many places are left to it, or 0 if they are not listed
    slots: Sites  # [site]: its row of `choices`, in which the places left come first
    choices: Places
    spare: Sites  # a stack of the rows of `choices` that are not in use
    queues: Sites  # [queue, entry]: rings of sites
    is_queued: NDArray[np.bool_]  # [queue, site]
    heads: Places  # [queue]
    tails: Places  # [queue]
    trail: Sites  # a stack of (site, its count before), by which a trial is undone
    tally: Places  # the rows of `choices` in use, the height of `trail`, and the edges that misfit


def grow(graph: Neighbours, steps: Places, seed: Sites, seed_places: Places) -> Places:
    """The place of each site that those of the `seed` determine, and `NOWHERE` for the others."""
    n_sites = len(graph[0]) - 1
    growth = _Growth(
        *graph,
        steps,
        places=np.full(n_sites, NOWHERE),
        occupants=np.full(2 << n_sites.bit_length(), -1, np.int32),
        counts=np.zeros(n_sites, np.int32),
        slots=np.empty(n_sites, np.int32),
        choices=np.empty((n_sites, MAX_CHOICES), np.int64),  # few rows are ever touched
        spare=np.arange(n_sites, dtype=np.int32),
        queues=np.empty((3, n_sites), np.int32),
        is_queued=np.zeros((3, n_sites), bool),
        heads=np.zeros(3, np.int64),
        tails=np.zeros(3, np.int64),
        trail=np.empty((TRIAL_LENGTH, 2), np.int32),
        tally=np.zeros(3, np.int64),
    )
    _grow(growth, seed, seed_places)
    return growth.places


@kernel
def _grow(growth: _Growth, seed: Sites, seed_places: Places) -> None:
    for k in range(len(seed)):
        growth.places[seed[k]], growth.counts[seed[k]] = seed_places[k], 1
        growth.occupants[_bucket(growth, seed_places[k])] = seed[k]
        _wake_neighbours(growth, seed[k])
    while _propagate(growth, -1) >= 0 and growth.heads[TRY] < growth.tails[TRY]:
        site = _pop(growth, TRY)
        if not 1 < growth.counts[site] <= MAX_TRIED:
            continue
        choices, count, kept, most = growth.choices[growth.slots[site]], growth.counts[site], 0, 0
        for k in range(count):  # the best choice goes first, and those that fail go last
            choices[0], choices[k] = choices[k], choices[0]
            fixed = _propagate(growth, site)
            choices[0], choices[k] = choices[k], choices[0]
            if fixed >= 0:
                choices[kept], choices[k] = choices[k], choices[kept]
                if fixed > most:
                    choices[0], choices[kept], most = choices[kept], choices[0], fixed
                kept += 1
        if most >= TRUSTED or 0 < kept < count:
            growth.counts[site] = 1 if most >= TRUSTED else kept
            _push(growth, NARROW, site)
            _wake_neighbours(growth, site)


@kernel
def _propagate(growth: _Growth, tried: int) -> int:
    """Narrow the choices as far as they go. Count the sites that this fixes; −1 if it cannot be.

    Unless `tried` is −1, that site takes its first choice, and afterwards all is undone.
    """
    tally, is_trial, fixed = growth.tally, tried >= 0, 0
    misfits = tally[MISFITS]
    if is_trial:
        growth.trail[0, 0], growth.trail[0, 1], tally[HEIGHT] = tried, growth.counts[tried], 1
        growth.counts[tried] = 1
        _push(growth, NARROW, tried)
    while growth.heads[NARROW] < growth.tails[NARROW] or growth.heads[LIST] < growth.tails[LIST]:
        site = _pop(growth, NARROW if growth.heads[NARROW] < growth.tails[NARROW] else LIST)
        if fixed < 0 or tally[HEIGHT] == len(growth.trail) or growth.places[site] != NOWHERE:
            continue  # a trial that has ended still empties the queues
        before = growth.counts[site]
        if not before and not _list_choices(growth, site):
            continue
        is_possible = _narrow(growth, site)
        if is_trial and (growth.counts[site] != before or before == 1):
            growth.trail[tally[HEIGHT], 0], growth.trail[tally[HEIGHT], 1] = site, before
            tally[HEIGHT] += 1
        # Near a seam a few contradictions are to be expected. Many mean that this is no lattice.
        if not is_possible and (is_trial or tally[MISFITS] > 64 + growth.heads[NARROW] // 8):
            fixed = -1
        elif growth.counts[site] == 1 and is_possible:
            _fix(growth, site, is_trial)
            fixed += 1
        elif not is_trial:
            _push(growth, TRY, site)
        if growth.counts[site] != before or growth.places[site] != NOWHERE:
            _wake_neighbours(growth, site)
    while tally[HEIGHT]:
        tally[HEIGHT] -= 1
        site, before = growth.trail[tally[HEIGHT], 0], growth.trail[tally[HEIGHT], 1]
        if growth.places[site] != NOWHERE:
            growth.occupants[_bucket(growth, growth.places[site])] = -1
        growth.places[site], growth.counts[site] = NOWHERE, before
        tally[ROWS] -= not before
    if is_trial and tally[MISFITS] > misfits:  # a trial that met a seam proves little
        tally[MISFITS], fixed = misfits, min(fixed, 0)
    return fixed


@borrowing_formula
def _bucket(growth: _Growth, place: int) -> int:
    """Where the hash table holds the site at `place`, or would."""
    mask = len(growth.occupants) - 1
    bucket = (np.int64(fork(np.uint64(0), place >> 3)) + (place & 7)) & mask
    while growth.occupants[bucket] >= 0 and growth.places[growth.occupants[bucket]] != place:
        bucket = (bucket + 1) & mask
    return int(bucket)


@borrowing_formula
def _option(growth: _Growth, site: int, k: int) -> int:
    """The k-th of the places that are left to `site`."""
    place = growth.places[site]
    return place if place != NOWHERE else growth.choices[growth.slots[site], k]


@borrowing_formula
def _push(growth: _Growth, queue: int, site: int) -> None:
    if growth.places[site] == NOWHERE and not growth.is_queued[queue, site]:
        growth.is_queued[queue, site] = True
        growth.queues[queue, growth.tails[queue] % len(growth.places)] = site
        growth.tails[queue] += 1


@borrowing_formula
def _pop(growth: _Growth, queue: int) -> int:
    site = growth.queues[queue, growth.heads[queue] % len(growth.places)]
    growth.heads[queue] += 1
    growth.is_queued[queue, site] = False
    return site


@borrowing_formula
def _wake_neighbours(growth: _Growth, site: int) -> None:
    for other in growth.neighbours[growth.start[site] : growth.start[site + 1]]:
        _push(growth, NARROW if growth.counts[other] or growth.counts[site] == 1 else LIST, other)


@borrowing_formula
def _list_choices(growth: _Growth, site: int) -> bool:
    """List the places beside those of the neighbour that has fewest, if they are few."""
    best, fewest = -1, MAX_CHOICES + 1
    for other in growth.neighbours[growth.start[site] : growth.start[site + 1]]:
        if 0 < growth.counts[other] < fewest:
            best, fewest = other, growth.counts[other]
    if best < 0:
        return False
    slot, count = growth.spare[growth.tally[ROWS]], 0
    choices = growth.choices[slot]
    for option in range(fewest):
        origin = _option(growth, best, option)
        for step in growth.steps[origin & 1]:
            is_new = True
            for k in range(count):
                is_new &= choices[k] != origin + step
            if is_new:
                if count == MAX_CHOICES:
                    return False
                choices[count] = origin + step
                count += 1
    growth.slots[site], growth.counts[site] = slot, count
    growth.tally[ROWS] += 1
    return True


@borrowing_formula
def _narrow(growth: _Growth, site: int) -> bool:
    """Drop the places that are taken or out of a neighbour's reach, unless that is all of them."""
    choices, kept = growth.choices[growth.slots[site]], 0
    for k in range(growth.counts[site]):
        if growth.occupants[_bucket(growth, choices[k])] < 0:
            choices[kept], choices[k] = choices[k], choices[kept]
            kept += 1
    for other in growth.neighbours[growth.start[site] : growth.start[site + 1]]:
        if kept and growth.counts[other]:
            growth.counts[site], kept, is_near = kept, 0, False
            for k in range(growth.counts[site]):
                fits = False
                for option in range(growth.counts[other]):
                    jump = _option(growth, other, option) - choices[k]
                    down, across = divmod(jump + NEAR * DIAGONAL, ROW)
                    is_near |= 0 <= down <= 2 * NEAR and across <= 2 * NEAR
                    for step in growth.steps[choices[k] & 1]:
                        fits |= jump == step
                if fits:
                    choices[kept], choices[k] = choices[k], choices[kept]
                    kept += 1
            if not is_near:
                kept = growth.counts[site]
            growth.tally[MISFITS] += not (is_near and kept)
    growth.counts[site] = kept or growth.counts[site]
    return kept > 0


@borrowing_formula
def _fix(growth: _Growth, site: int, is_trial: bool) -> None:
    """Put `site` in its last place, and wake those that may have wanted it."""
    place = growth.choices[growth.slots[site], 0]
    growth.occupants[_bucket(growth, place)], growth.places[site] = site, place
    if not is_trial:
        growth.tally[ROWS] -= 1
        growth.spare[growth.tally[ROWS]] = growth.slots[site]
    for step in growth.steps[place & 1]:
        near = growth.occupants[_bucket(growth, place + step)]
        if near >= 0:
            _wake_neighbours(growth, near)

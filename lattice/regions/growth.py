"""Trial states, grown outwards from a random site, so that no labelling of the spins is favoured.

Each site takes the state that its placed neighbours vote for. Growths differ at random in whether
the fields vote, whether all bonds have one vote, and which bonds are strong enough to grow along.
A patch of a known state may also be melted, or be taken from another known state.
"""

from typing import Any

import numpy as np

from ..runtime.jit import borrowing_formula, kernel
from ..runtime.streams import fork, uniforms
from .terms import States, Terms

UNPLACED, QUEUED, PLACED = range(3)
BONDS, FIELDS, EQUAL = 1, 2, 4  # who votes, and whether each has one vote whatever its strength
MELT, GRAFT = 0, 8  # nobody votes: sites take random states, or the donor's
WHOLE = np.array([*[BONDS, BONDS | EQUAL, BONDS | FIELDS] * 2, BONDS | FIELDS | EQUAL, FIELDS])
PATCHES = np.array([GRAFT, BONDS, MELT, GRAFT, BONDS | EQUAL, BONDS, GRAFT, BONDS | FIELDS])


def grow(terms: Terms, count: int, key: Any) -> States:
    """`count` states [state, site]."""
    blank = np.zeros((count, terms.sites), np.int16)
    return _grown(terms, blank, blank[:0], WHOLE, key)


def patch(terms: Terms, known: States, count: int, key: Any) -> States:
    """`count` of the `known` states, each with a patch grown anew."""
    bases, donors = known[np.random.default_rng(int(key)).integers(len(known), size=(2, count))]
    return _grown(terms, bases, donors, PATCHES, key)


def _grown(terms: Terms, states: States, donors: States, styles: Any, key: Any) -> States:
    fields = terms.pairs[terms.bonds :, 1] - terms.sites, terms.coupling[terms.bonds :]
    favourite = np.bincount(*fields, minlength=terms.states).argmax()
    _grow_each(terms, states, donors, styles, favourite, np.uint64(key))
    return states


@borrowing_formula
def _below(key: Any, label: int, limit: int) -> int:
    return int(uniforms(fork(key, label)) * limit)


@kernel
def _grow_each(
    terms: Terms, states: Any, donors: Any, styles: Any, favourite: int, key: Any
) -> None:
    """Grow all of each state, breadth first; or only a patch, if there are `donors`."""
    sites, patches = states.shape[1], len(donors) > 0
    status, queue = np.empty(sites, np.int8), np.empty(sites, np.int64)
    votes = np.zeros(terms.states)
    for index in range(len(states)):
        own, stream, style = states[index], fork(key, index), styles[index % len(styles)]
        coins = fork(stream, sites)
        rooting, size = _below(coins, 0, 3), sites
        if patches and _below(coins, 1, 2):
            size = int(sites ** uniforms(fork(coins, 2))) + 1
        root, weakest = _below(coins, 3, sites), 0.0
        if terms.bonds and _below(coins, 4, 4):
            term = _below(coins, 5, terms.bonds)  # so that hubs are often roots
            root, weakest = terms.pairs[term, _below(coins, 6, 2)], abs(terms.coupling[term]) / 2
        for site in range(sites):
            status[site] = UNPLACED
        head = tail = 0
        while head < min(size, sites) and not (patches and head == tail > 0):
            if head == tail:
                while status[root] != UNPLACED:
                    root = (root + 1) % sites
                queue[tail], tail = root, tail + 1
            site, head = queue[head], head + 1
            if style == GRAFT:
                if own[site] == donors[index, site]:
                    continue
                own[site] = donors[index, site]
            else:  # a root takes the fields' favourite, its own field's, or a random state
                drawn = (
                    favourite
                    if site == root and rooting == 0
                    else _below(stream, site, terms.states)
                )
                ballot = style | FIELDS * (site == root and rooting == 1)
                own[site] = _elect(terms, own, status, site, drawn, ballot, votes)
            status[site] = PLACED
            for link in range(terms.start[site], terms.start[site + 1]):
                other, strong = terms.neighbours[link], abs(terms.strength[link]) >= weakest
                if other < sites and status[other] == UNPLACED and strong:
                    queue[tail], tail, status[other] = other, tail + 1, QUEUED


@borrowing_formula
def _elect(
    terms: Terms, own: Any, status: Any, site: int, drawn: int, ballot: int, votes: Any
) -> int:
    """The state with the most votes at `site`. Among equals it is the first from `drawn` on."""
    sites, states = len(own), terms.states
    links = range(terms.start[site], terms.start[site + 1])
    for link in links:
        other, strength = int(terms.neighbours[link]), terms.strength[link]
        if ballot & FIELDS if other >= sites else ballot & BONDS and status[other] == PLACED:
            state = other - sites if other >= sites else own[other]
            votes[state] += np.sign(strength) if ballot & EQUAL else strength
    best = drawn
    for step in range(1, states):  # a state that nobody voted against, if there is one
        if votes[best] >= 0:
            break
        if votes[(drawn + step) % states] > votes[best]:
            best = (drawn + step) % states
    for clearing in (False, True):
        for link in links:
            other = int(terms.neighbours[link])
            state = other - sites if other >= sites else own[other]
            if clearing:
                votes[state] = 0
            elif votes[state] > votes[best]:
                best = state
    return best

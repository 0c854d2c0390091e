"""Sweeps along a schedule of the laws e^(−βH − λD), where D counts the sites off an anchor state.

They serve every model alike, in double precision, since couplings may span many decades. Local
trials offer a site its neighbours' states more often than others, which for many states is nearly
as good as a heat bath. Cluster sweeps between them exchange the states of whole domains.

A sweep that would cross a wall is undone. That is Metropolis's rule, which needs sweeps that are
reversible, so a local sweep goes forwards or backwards by the toss of a coin.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..moves import swendsen_wang as clusters
from ..moves.edges import by_block, list_edges
from ..moves.layout import Layout, Measures, bond_sum
from ..moves.noise import lane_keys
from ..moves.swendsen_wang import Clusters, bond_threshold, cluster_sweep
from ..resampling import Floats
from ..runtime.blocks import LANES, cast, load, store
from ..runtime.borrowing import borrowed
from ..runtime.jit import borrowing_formula, formula, kernel
from ..runtime.lanes import bit_mask
from ..runtime.streams import fork, lane_uniform, uniforms
from ..runtime.threads import Workers
from .terms import States, Terms, terms_of
from .walls import NO_WALLS, Walls, is_inside

PERIOD = 4  # local sweeps for each cluster sweep, where the two are to take about as long
LAZINESS = 0.3  # holds back certain flips of two-state spins, which could cycle in a fixed order
# Nominal nanoseconds for each site and each link, in a local sweep and in a cluster sweep.
LOCAL_COST, CLUSTER_COST = (0.6, 0.15), (3.0, 0.6)
ONE_THREAD = Workers(1)  # of the CPU, even if the job has a GPU


class Schedule(NamedTuple):
    """β and λ before the first sweep, and then during each."""

    beta: Floats
    pin: Floats
    anchor: States
    period: int
    """A cluster sweep comes before the first local sweep, and again after this many."""
    walls: Walls = NO_WALLS
    allowed: NDArray[np.bool_] = np.ones(1, bool)
    """The regions that particles may be in. Any that start elsewhere lose their weight."""


class SweepResult(NamedTuple):
    """What a schedule did to each particle."""

    log_weight: Floats
    energy: Floats
    """[sweep, particle], after each of the last few sweeps."""
    rejected: Floats
    """The share of its local sweeps that a wall undid."""


class Scratch(NamedTuple):
    """One thread's tables, which follow β and λ, and its working memory."""

    clusters: Clusters
    cluster_memory: clusters.Scratch
    agreement: Floats
    """K, laid out like `clusters.threshold`."""
    swap: States
    proposal_weight: NDArray[np.float32]
    """For each link, how much more often than others the state at its far end is offered."""
    spins: States
    before: States
    """The rows as they were before a sweep."""
    halves: NDArray[np.uint32]


class Sweeper:
    """Moves the particles of one model."""

    def __init__(self, model: Model, workers: Workers) -> None:
        self.model, self.workers, self.terms = model, workers, terms_of(model)
        self._agreement, self._layout = by_block(model.agreement), Layout(model)
        self._clusters = Clusters(
            edges=list_edges(model.graph),
            threshold=np.empty(0, np.uint32),
            opposed=-(self._agreement < 0).astype(np.int16),
            field=np.empty(0),
            swaps=clusters.pairings(np.arange(model.states, dtype=np.int16), model.agreement),
            states=model.states,
        )

    def cost(self, period: Any) -> Any:
        """Of a sweep of one particle, in nominal nanoseconds."""
        size = self.terms.sites + 8, len(self.terms.neighbours)
        return np.dot(LOCAL_COST, size) + np.dot(CLUSTER_COST, size) / period

    def isothermal(self, beta: float, sweeps: int, period: int) -> Schedule:
        """So many `sweeps` at one `beta`, with no pin and no walls."""
        return self.unpinned(np.full(sweeps + 1, beta), period)

    def unpinned(self, beta: Floats, period: int) -> Schedule:
        return Schedule(beta, np.zeros(len(beta)), np.zeros(self.terms.sites, np.int16), period)

    def run(self, spins: States, schedule: Schedule, key: Any, recorded: int = 1) -> SweepResult:
        """Follow `schedule` in place, and give the energies after the last `recorded` sweeps."""
        blocks, terms = len(spins), self.terms
        totals = np.empty((recorded + 2, blocks, LANES))
        out = SweepResult(totals[0], totals[2:], totals[1])
        in_field = terms.bonds < len(terms.pairs) or bool(schedule.pin.any())

        def share(first: int, last: int) -> None:
            own = self._scratch(in_field)
            _follow(first, last, spins, terms, schedule, np.uint64(key), own, out)

        sweeps = len(schedule.beta) - 1
        self.workers.launch(share, blocks, int(sweeps * self.cost(schedule.period) * 2))
        return SweepResult(
            out.log_weight.ravel(), out.energy.reshape(recorded, -1), out.rejected.ravel()
        )

    def satisfied(self, spins: States) -> NDArray[np.uint8]:
        """Whether the two ends of each term agree, as [term, particle] packed 8 to a byte."""
        bits = np.empty((len(self.terms.pairs), len(spins)), np.uint16)
        _compare(spins, self.terms.pairs, bits)
        return bits.view(np.uint8)

    def measure(self, spins: States) -> Measures:
        """The energy and the magnetisation of each lane."""
        values = self.model.values
        states = spins[:, : self.terms.sites].astype(values.dtype, order="C")
        return self._layout.measure(values[0] + (values[1] - values[0]) * states, ONE_THREAD)

    def _scratch(self, in_field: bool) -> Scratch:
        terms = self.terms
        tables = self._clusters._replace(
            threshold=np.empty(self._agreement.shape, np.uint32),
            field=np.zeros((terms.sites * in_field, terms.states)),
        )
        return Scratch(
            clusters=tables,
            cluster_memory=clusters.allocate(tables, terms.sites),
            agreement=self._agreement,
            swap=np.empty(1, np.int16),
            proposal_weight=np.empty(len(terms.neighbours), np.float32),
            spins=np.empty(terms.sites, np.int16),
            before=np.empty((terms.sites, LANES), np.int16),
            halves=np.empty((2, LANES), np.uint32),
        )


@kernel
def _compare(spins: Any, pairs: Any, bits: Any) -> None:
    for block in range(len(spins)):
        for term in range(len(pairs)):
            one, other = load(spins, (block, pairs[term, 0])), load(spins, (block, pairs[term, 1]))
            bits[term, block] = bit_mask(one == other)


@kernel
def _follow(
    first: int,
    last: int,
    spins: Any,
    terms: Terms,
    plan: Schedule,
    key: Any,
    own: Scratch,
    out: Any,
) -> None:
    spins, terms, plan, own = borrowed((spins, terms, plan, own))
    sweeps, walled = len(plan.beta) - 1, len(plan.allowed) > 1
    for block in range(first, last):
        rows, rejected = spins[block], cast(0, np.float64)
        energy, distance = _measure(rows, terms, plan.anchor)
        inside = is_inside(rows, energy, terms, plan.walls, plan.allowed)
        log_weight = np.where(inside, cast(0, np.float64), -np.inf)
        for sweep in range(sweeps):
            beta, pin = plan.beta[sweep + 1], plan.pin[sweep + 1]
            log_weight -= (beta - plan.beta[sweep]) * energy + (pin - plan.pin[sweep]) * distance
            for local in range(sweep % plan.period > 0, 2):
                stream = fork(fork(key, block), 2 * sweep + local)
                for site in range(len(own.before) * walled):
                    store(own.before, site, load(rows, site))
                if local:
                    keys, law = lane_keys(stream, own.halves), (beta, pin, plan.anchor)
                    turn = 1 if uniforms(fork(stream, LANES)) < 0.5 else -1
                    delta, left = _local_sweep(rows, terms, law, keys, own.proposal_weight, turn)
                    after = energy + delta, distance + left
                else:
                    _set_tables(terms, beta, pin, plan.anchor, own)
                    _cluster_sweeps(rows, plan.anchor, pin, stream, own)
                    after = _measure(rows, terms, plan.anchor)
                inside = is_inside(rows, after[0], terms, plan.walls, plan.allowed)
                energy = np.where(inside, after[0], energy)
                distance = np.where(inside, after[1], distance)
                for site in range(len(own.before) * (bit_mask(inside) != 2**LANES - 1)):
                    store(rows, site, np.where(inside, load(rows, site), load(own.before, site)))
            rejected = np.where(inside, rejected, rejected + 1 / sweeps)
            store(out.energy, (max(0, sweep + len(out.energy) - sweeps), block), energy)
        store(out.log_weight, block, log_weight)
        store(out.rejected, block, rejected)


@borrowing_formula
def _measure(rows: Any, terms: Terms, anchor: Any) -> Any:
    """H and D."""
    energy = -bond_sum(rows, terms.pairs, terms.coupling) - terms.offset
    distance = cast(0, np.int32)
    for site in range(len(anchor)):
        distance += cast(load(rows, site) != anchor[site], np.int32)
    return energy, cast(distance, np.float64)


@borrowing_formula
def _proposal_weight(strength: float, states: int) -> float:
    """For a link of this βK. A heat bath favours the state of two neighbours by about e^(2βK).

    The bound keeps every other state's proposal probability from vanishing.
    """
    return min(math.expm1(2 * max(strength, 0.0)), states / 2)


@borrowing_formula
def _set_tables(terms: Terms, beta: float, pin: float, anchor: Any, own: Scratch) -> None:
    """Bring the tables to this β and λ. A run of equal couplings takes one exponential."""
    known, value = math.nan, 0.0
    for block in range(len(own.agreement)):
        for lane in range(LANES):
            if own.agreement[block, lane] != known:
                known = own.agreement[block, lane]
                value = bond_threshold(beta * known)
            own.clusters.threshold[block, lane] = value
    known = math.nan
    for link in range(len(own.proposal_weight) if terms.states > 2 else 0):
        if terms.strength[link] != known:
            known = terms.strength[link]
            value = _proposal_weight(beta * known, terms.states)
        own.proposal_weight[link] = value
    field = own.clusters.field
    for site in range(len(field)):
        field[site, anchor[site]] = pin
    for term in range(terms.bonds, len(terms.pairs)):
        site, state = terms.pairs[term, 0], terms.pairs[term, 1] - len(anchor)
        field[site, state] = beta * terms.coupling[term] + pin * (state == anchor[site])


@formula
def _cluster_sweeps(rows: Any, anchor: Any, pin: float, key: Any, own: Scratch) -> None:
    """A Swendsen–Wang sweep of each lane.

    Among many states, a cluster that has left its anchor would seldom be offered the way back. So
    most pinned sweeps swap the state of a random site with another, which is its anchor's
    half of the time. That choice depends on the spin, and a field on the one site makes up for it.
    """
    spins, usual = own.spins, own.clusters
    for lane in range(LANES):
        stream, tables, bias = fork(key, lane), usual, 0.0
        for site in range(len(spins)):
            spins[site] = rows[site, lane]
        site = int(uniforms(fork(stream, 0)) * len(spins))
        other = int(uniforms(fork(stream, 1)) * 2.5 * usual.states)
        partner = anchor[site]
        if pin and usual.states > 2 and other < 2 * usual.states:
            own.swap[0] = spins[site] ^ (other if other < usual.states else anchor[site])
            if not own.swap[0]:
                continue
            edges, threshold, opposed, field, _, states = usual
            tables = Clusters(edges, threshold, opposed, field, own.swap, states)
            if anchor[site] ^ own.swap[0] < states:
                partner, bias = anchor[site] ^ own.swap[0], math.log(states + 1)
        held = usual.field[site, partner] if bias else 0.0
        if bias:
            usual.field[site, partner] = held + bias
        cluster_sweep(spins, fork(stream, 2), tables, own.cluster_memory)
        if bias:
            usual.field[site, partner] = held
        for site in range(len(spins)):
            rows[site, lane] = spins[site]


@borrowing_formula
def _local_sweep(
    rows: Any, terms: Terms, law: Any, keys: Any, proposal_weight: Any, turn: int
) -> Any:
    """A Metropolis–Hastings trial at each site. Gives the changes in H and in D."""
    (beta, pin, anchor), states = law, terms.states
    anchor_weight = np.float32(_proposal_weight(pin, states))
    delta_total, left = cast(0, np.float64), cast(0, np.int32)
    ahead = lane_uniform(keys[0], keys[1], 1)  # drawn a site early, so that no trial waits for it
    for site in terms.order[::turn]:
        first, last = np.uint64(terms.start[site]), np.uint64(terms.start[site + np.uint32(1)])
        spin, home, delta = load(rows, site), cast(anchor[site], np.int16), cast(0, np.float64)
        offer, back, forth = spin ^ 1, cast(1, np.float32), cast(1, np.float32)
        if states == 2:
            for link in range(first, last):
                strength = cast(terms.strength[link], np.float64)
                delta += np.where(load(rows, terms.neighbours[link]) == spin, strength, -strength)
        else:
            total = passed = np.float32(states) + anchor_weight
            for link in range(first, last):
                total += proposal_weight[link]
            drawn = ahead * total
            offer = np.where(drawn < states, cast(np.minimum(drawn, states - 1), np.int16), home)
            back = np.where(spin == home, 1 + anchor_weight, back)
            for link in range(first, last):
                met = load(rows, terms.neighbours[link])
                offer = np.where(drawn > passed, met, offer)
                passed += proposal_weight[link]
                delta = np.where(met == spin, delta + terms.strength[link], delta)
                back = np.where(met == spin, back + proposal_weight[link], back)
            forth = np.where(offer == home, 1 + anchor_weight, forth)
            for link in range(first, last):
                met = load(rows, terms.neighbours[link])
                delta = np.where(met == offer, delta - terms.strength[link], delta)
                forth = np.where(met == offer, forth + proposal_weight[link], forth)
            ahead = lane_uniform(keys[0], keys[1], 2 * int(site) + 3)
        leaves = cast(spin == home, np.int32) - cast(offer == home, np.int32)
        pinning = np.float32(pin) * cast(leaves, np.float32)
        odds = back * np.exp(-cast(beta * delta, np.float32) - pinning)
        if states == 2:
            forth = np.maximum(odds, 1) + LAZINESS * np.minimum(odds, 1)
        taken = lane_uniform(keys[0], keys[1], 2 * int(site)) * forth <= odds
        store(rows, site, np.where(taken, offer, spin))
        delta_total, left = (
            np.where(taken, delta_total + delta, delta_total),
            np.where(taken, left + leaves, left),
        )
    return delta_total, cast(left, np.float64)

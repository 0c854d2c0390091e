"""Exact log Z, mean energy and samples of a narrow model, by summing its sites out one at a time.

On a strip this is the transfer matrix, applied site by site; on a complete graph it is enumeration.
Each sum also gives the law of its site given its scope, from which the sites are drawn in reverse
order.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..runtime import streams
from ..runtime.jit import borrowing_formula, kernel
from ..runtime.threads import Workers
from ..traversal import Sites
from . import ordering, tables
from .ordering import Tree
from .tables import Floats

MAX_SITES = 2**24
MAX_WORK = 2**32  # entries in the tables of all sites
MAX_MEMORY = 2**30  # bytes
BATCH = 64  # samples that are drawn together, in vector instructions
TILE = 256  # sites of a batch that are transposed together, in the first-level cache

# Nominal costs, from CPU times on one core of an AMD EPYC.
NANOSECONDS_PER_ENTRY = 3.0  # 2 on a 16×16 lattice, and more in memory that is new to the process
NANOSECONDS_PER_SITE = 200.0  # beside its entries: a chain of a million sites takes 0.2 s
NANOSECONDS_PER_DRAW = 5.0  # of one site in one sample: 2 on a tree, and 5 on strips and chains


class Plan(NamedTuple):
    """How to sum the sites out, and what that takes."""

    tree: Tree
    work: int  # entries in all tables
    memory: int  # bytes, for sampling


def plan(model: Model, most_work: float = MAX_WORK, most_memory: float = MAX_MEMORY) -> Plan | None:
    """The cheapest plan found, or None if it needs more table entries or bytes than allowed."""
    graph, states = model.graph, model.states
    # Sampling keeps a float for each entry, except those of a site's last state.
    most_work = int(min(most_work, MAX_WORK, most_memory / 8 * states / (states - 1)))
    if graph.n_sites > MAX_SITES or graph.n_sites * states > most_work:
        return None
    if not (order := ordering.cheapest(graph, model.agreement != 0, states, most_work)):
        return None
    tree = ordering.arrange(order, states)
    floats = order.work - order.work // states + sum(tables.scratch_sizes(tree, states))
    memory = 8 * floats + sum(array.nbytes for array in tree)
    return Plan(tree, order.work, memory) if memory <= most_memory else None


def log_z(model: Model, beta: complex, planned: Plan | None = None) -> complex:
    """log Z of `model` at `beta`, to first order in the imaginary part of that."""
    if (planned := planned or plan(model, most_memory=math.inf)) is None:
        raise ValueError(f"{model} is too wide for elimination")
    if not beta.imag:
        return float(tables.sum_out(model, planned.tree, [beta.real], np.empty(0))[0])
    value, slope = tables.sum_out(model, planned.tree, [beta.real, 1.0], np.empty(0))
    return complex(value, slope * beta.imag)


class Conditionals:
    """The law of each site given those that are summed out after it, and the model's `log_z`."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan = model, plan
        self._cumulative = np.empty(plan.work - plan.work // model.states)
        self.log_z = float(tables.sum_out(model, plan.tree, [model.beta], self._cumulative)[0])

    def draw(self, keys: NDArray[np.uint64], workers: Workers) -> NDArray[Any]:
        """One exact sample for each of `keys`, which alone decides it, as [key, site]."""
        values, tree = self.model.values, self.plan.tree
        spins = np.empty((len(keys), len(tree.sites)), values.dtype)
        laws = (tree, self._cumulative, values)
        workers.launch(_draw, len(keys), len(tree.sites), np.array(keys, np.uint64), *laws, spins)
        return spins

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditionals, (self.model, self.plan)  # tables are about as quick to make as to send


@kernel
def _draw(
    first: int,
    last: int,
    keys: NDArray[np.uint64],
    tree: Tree,
    cumulative: Floats,
    values: NDArray[Any],
    spins: NDArray[Any],
) -> None:
    drawn = np.empty((len(tree.sites), min(BATCH, last - first)), values.dtype)
    places, floats = np.empty((2, BATCH), np.uint32), np.empty((2, BATCH))
    for key in range(first, last, BATCH):
        batch = keys[key : min(key + BATCH, last)]
        _draw_batch(batch, tree, cumulative, len(values), drawn, places, floats)
        _transpose(drawn, tree.steps, values, spins[key : key + len(batch)])


@borrowing_formula
def _draw_batch(
    keys: NDArray[np.uint64],
    tree: Tree,
    cumulative: Floats,
    states: int,
    drawn: NDArray[Any],
    places: NDArray[np.uint32],
    floats: Floats,
) -> None:
    """Set drawn[step, key] to the number of cumulative probabilities below a uniform number."""
    given, found, uniforms, bounds, widest_jump = places[0], places[1], floats[0], floats[1], 1
    while 2 * widest_jump < states:
        widest_jump *= 2
    for step in range(len(drawn) - 1, -1, -1):
        for j in range(len(keys)):
            given[j] = found[j] = 0
            uniforms[j] = streams.uniforms(streams.fork(keys[j], step))
        for entry in range(tree.start[step], tree.start[step + 1]):
            known = drawn[tree.scopes[entry]]
            for j in range(len(keys)):
                given[j] = given[j] * states + known[j]
        table = cumulative[(states - 1) * tree.firsts[step] :]
        size, jump = tree.sizes[step], widest_jump
        while jump:  # bisection
            for j in range(len(keys)):
                state = min(found[j] + jump, states - 1)
                bounds[j] = table[np.uint64((state - 1) * size + given[j])]
            for j in range(len(keys)):  # apart from the look-ups, so that it vectorises
                found[j] = min(found[j] + jump * (bounds[j] < uniforms[j]), states - 1)
            jump >>= 1
        row = drawn[step]
        for j in range(len(keys)):
            row[j] = found[j]


@borrowing_formula
def _transpose(
    drawn: NDArray[Any], steps: Sites, values: NDArray[Any], spins: NDArray[Any]
) -> None:
    for first in range(0, len(steps), TILE):
        rows = steps[first : first + TILE]
        for key in range(len(spins)):
            sample = spins[key, first:]
            for j in range(len(rows)):
                sample[j] = values[np.uint16(drawn[np.uint32(rows[j]), key])]

"""How particles lie in memory, with all that must know it besides the moves' own kernels."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import FEW_STATES, Model
from ..runtime.blocks import LANES, cast, load, pack, store, unpack
from ..runtime.jit import borrowing_formula, kernel
from ..runtime.threads import Workers, twinned
from .noise import random_spins

Keys = NDArray[np.uint64]

RUN = 127  # sites or edges whose count fits in 8 bits


class Measures(NamedTuple):
    """Totals for each particle, spare lanes included."""

    energy: NDArray[np.float64]
    magnetization: NDArray[np.float64]


class Hamiltonian(NamedTuple):
    """−H = `scale`·Σ `agreement`·[s = s'] + Σ `field`[site, s] + `offset`.

    Uniform terms multiply whole counts, so that equal energies round alike.
    """

    edges: NDArray[np.int32]
    agreement: NDArray[np.float64]
    """One for each edge; or none, which stands for 1 on every edge."""
    scale: float
    field: NDArray[np.float64]
    """A row for each site, one row for all, or none."""
    offset: float
    values: NDArray[Any]


def field_rows(model: Model) -> NDArray[np.float64]:
    """`model.field_table`, with no row if there is no field."""
    return model.field_table[: None if model.field.any() else 0]


class Layout:
    """One number a spin, as [block, site, lane], on the workers' device.

    The samplers touch particles only through these methods, so a move may bring another layout.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    def random(self, keys: Keys, workers: Workers) -> Any:
        """Uniformly random particles, one for each key."""
        return random_spins(keys, self.model.graph.n_sites, workers, self.model.values)

    def pack(self, spins: NDArray[Any], workers: Workers) -> Any:
        """From [particle, site], in the model's values."""
        return workers.put(pack(spins))

    def adopt(self, spins: Any) -> Any:
        """From [block, site, lane] on the workers' device."""
        return spins

    def unpack(self, spins: Any, particles: int) -> NDArray[Any]:
        return unpack(spins, particles)

    def take(self, spins: Any, ancestors: NDArray[np.intp], workers: Workers) -> None:
        """Resample in place."""
        workers.take(spins, ancestors)

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        model, agreement = self.model, self.model.agreement
        bonds = (np.array(agreement), 1.0) if agreement.ndim else (np.empty(0), float(agreement))
        field = np.array(field_rows(model))
        return Hamiltonian(model.graph.edges, *bonds, field, model.offset, model.values)

    @twinned
    def measure(self, spins: Any, workers: Workers) -> Measures:
        """What `model.energy` and `model.magnetization` give."""
        blocks, states = len(spins), self.model.states
        energy = np.empty((blocks, LANES))
        counts = np.zeros((blocks * LANES, states if states <= FEW_STATES else 1))
        work = spins.shape[1] * LANES // 8  # light work
        workers.launch(_measure, blocks, work, spins, self.hamiltonian, energy, counts)
        return Measures(energy.ravel(), self.model.order(counts))


@kernel
def _measure(first: int, last: int, spins: Any, h: Hamiltonian, energy: Any, kept: Any) -> None:
    """Of many states only the largest count is `kept`, which is all that their order needs."""
    counts = np.empty((len(h.values), LANES), np.int32)
    for block in range(first, last):
        count_states(spins[block], h.values, counts)
        store(energy, block, energy_of(spins[block], h, counts, energy[block]))
        for state in range(len(counts)):
            column = state if kept.shape[1] > 1 else 0
            for lane in range(LANES):
                if counts[state, lane] > kept[block * LANES + lane, column]:
                    kept[block * LANES + lane, column] = counts[state, lane]


@borrowing_formula
def count_states(spins: Any, values: Any, counts: Any) -> None:
    """Fill `counts` [state, lane] for `spins` [site, lane]."""
    if len(values) > FEW_STATES:
        for state in range(len(values)):
            store(counts, state, cast(0, np.int32))
        for site in range(len(spins)):
            for lane in range(LANES):
                counts[np.uint64(spins[site, lane]), lane] += 1
        return
    rest = cast(len(spins), np.int32)
    for state in range(1, len(values)):
        total, value = cast(0, np.int32), values[state]
        for begin in range(0, len(spins), RUN):
            count = cast(0, np.int8)
            for site in range(begin, min(begin + RUN, len(spins))):
                count += cast(load(spins, site) == value, np.int8)
            total += cast(count, np.int32)
        store(counts, state, total)
        rest -= total
    store(counts, 0, rest)


@borrowing_formula
def bond_sum(spins: Any, edges: Any, agreement: Any) -> Any:
    """Σ K·[s = s'] over the `edges`, where K is 1 if `agreement` is empty."""
    total = cast(0, np.float64)
    for edge in range(np.uint64(len(agreement))):
        agree = load(spins, edges[edge, 0]) == load(spins, edges[edge, 1])
        total += np.where(agree, cast(agreement[edge], np.float64), 0)
    for begin in range(len(agreement), len(edges), RUN):
        count = cast(0, np.int8)
        for edge in range(np.uint64(begin), np.uint64(min(begin + RUN, len(edges)))):
            count += cast(load(spins, edges[edge, 0]) == load(spins, edges[edge, 1]), np.int8)
        total += cast(count, np.float64)
    return total


@borrowing_formula
def energy_of(spins: Any, h: Hamiltonian, counts: Any, buffer: Any) -> Any:
    """H of `spins` [site, lane]. A uniform field needs their `counts`. It overwrites `buffer`."""
    field, in_field = h.field, cast(0, np.float64)
    if len(field) == 1:
        for state in range(len(counts)):
            in_field += field[0, state] * cast(load(counts, state), np.float64)
    elif len(h.values) == 2:
        for site in range(len(field)):
            up = load(spins, site) == 1
            in_field += np.where(up, cast(field[site, 1], np.float64), field[site, 0])
    else:
        store(buffer, (), in_field)
        for site in range(len(field)):
            for lane in range(LANES):
                buffer[lane] += field[site, np.uint64(spins[site, lane])]
        in_field = load(buffer, ())
    return -(h.scale * bond_sum(spins, h.edges, h.agreement) + h.offset) - in_field

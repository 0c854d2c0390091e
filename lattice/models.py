"""The Ising and Potts models. Each has the distribution e^(−βH)."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .graphs import Graph
from .runtime import checks

BATCH_SITES = 2**20  # samples are measured this many sites at a time, to bound the memory
FEW_STATES = 12  # counting one state at a time is quicker than a histogram of all
MAX_STATES = 2**15  # spins are stored in 16 bits at most


class Model(ABC):
    """A spin model on a graph.

    `coupling` and `field` are read-only arrays in their shortest form: a uniform one has no axes.
    The samplers read every model in one form: −H = Σ K·[s = s'] + Σ h_i(s_i) + `offset`.
    """

    states: int
    field: NDArray[np.float64]

    def __init__(self, graph: Graph, beta: float, coupling: ArrayLike) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, such as lattice.square(16), got {graph!r}")
        self.graph = graph
        self.beta = checks.number("beta", beta, least=0)
        self.coupling = _terms("coupling", coupling)
        if self.coupling.shape not in ((), (graph.n_edges,)):
            raise ValueError(
                f"coupling must be one number, or one for each of the {graph.n_edges} edges, "
                f"got the shape {self.coupling.shape}"
            )
        self.coupling = _shortest(self.coupling)

    @property
    @abstractmethod
    def values(self) -> NDArray[Any]:
        """The values that a spin takes, in order, in the type that stores them."""

    @property
    @abstractmethod
    def agreement(self) -> NDArray[np.float64]:
        """K, by which H is lower where the ends of an edge agree: one number, or one an edge."""

    @property
    @abstractmethod
    def field_table(self) -> NDArray[np.float64]:
        """h as [site, state], with a single row if all sites share it."""

    @cached_property
    def offset(self) -> float:
        """−H if no edge's ends agreed, in no field."""
        excess = self.coupling - self.agreement
        return float(excess.sum() * (1 if excess.ndim else self.graph.n_edges))

    @cached_property
    def may_be_frustrated(self) -> bool:
        """False if one state on all sites satisfies every coupling and every field."""
        table = self.field_table
        favoured_everywhere = (table == table.max(axis=1, keepdims=True)).all(axis=0)
        return bool((self.coupling < 0).any() or not favoured_everywhere.any())

    @abstractmethod
    def order(self, counts: NDArray[Any]) -> NDArray[np.float64]:
        """The total magnetisation, from how many sites hold each state, as [..., state]."""

    def at(self, beta: float) -> Self:
        """The same model at another inverse temperature."""
        model = copy.copy(self)
        model.beta = checks.number("beta", beta, least=0)
        return model

    def energy(self, spins: ArrayLike) -> NDArray[np.float64]:
        """The total H of `spins`, given flat or as grids, with any leading axes."""
        return self._measure(spins, self._energy)

    def magnetization(self, spins: ArrayLike) -> NDArray[np.float64]:
        """The total magnetisation of `spins`: n times the order parameter m."""
        return self._measure(spins, lambda x: self.order(self._counts(x)))

    def checked(self, spins: ArrayLike) -> NDArray[Any]:
        """`spins`, flat and in the type of `values`, or an error if any is not among those."""
        flat = self.graph.flatten(spins)
        if not (legal := self.is_legal(flat)).all():
            raise ValueError(f"spins must be {self.legal_values}, got {flat[~legal][0]}")
        return flat.astype(self.values.dtype, copy=False)

    def _measure(self, spins: ArrayLike, measure: Callable[..., Any]) -> NDArray[np.float64]:
        flat = self.graph.flatten(spins)
        samples = flat.reshape(-1, self.graph.n_sites)
        result = np.empty(len(samples))
        size = max(1, BATCH_SITES // max(self.graph.n_sites, self.graph.n_edges, self.states))
        for first in range(0, len(samples), size):
            batch = samples[first : first + size]  # on a 1×n lattice, one row would pass for a grid
            result[first : first + size] = measure(self.checked(batch).reshape(batch.shape))
        return result.reshape(flat.shape[:-1])[()]

    def _energy(self, spins: NDArray[Any]) -> NDArray[np.float64]:
        in_field = self._field_sum(spins) if self.field.any() else 0
        return -(_weighted_sum(self.graph.agreeing(spins), self.agreement) + self.offset) - in_field

    def _counts(self, spins: NDArray[Any]) -> NDArray[Any]:
        """How many sites hold each state, as [sample, state]."""
        if self.states <= FEW_STATES:
            return np.array([_weighted_sum(spins == value, np.ones(())) for value in self.values]).T
        bins = spins + self.states * np.arange(len(spins))[:, None]
        return np.bincount(bins.ravel(), minlength=len(spins) * self.states).reshape(len(spins), -1)

    @property
    @abstractmethod
    def legal_values(self) -> str:
        """The values that a spin takes, in words."""

    @abstractmethod
    def is_legal(self, spins: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of `spins` are among the model's values."""

    @abstractmethod
    def _field_sum(self, spins: NDArray[Any]) -> NDArray[np.float64]: ...

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and (self.graph, self.beta, self.states) == (other.graph, other.beta, other.states)
            and np.array_equal(self.coupling, other.coupling)
            and np.array_equal(self.field, other.field)
        )

    def __hash__(self) -> int:
        return hash((self.graph, self.beta))

    def __repr__(self) -> str:
        coupling, field = (f"{a:g}" if a.ndim == 0 else "…" for a in (self.coupling, self.field))
        states = f", states={self.states}" if isinstance(self, Potts) else ""
        settings = f"beta={self.beta:g}{states}, coupling={coupling}, field={field}"
        return f"{type(self).__name__}({self.graph}, {settings})"


class Ising(Model):
    """H = −Σ J·s·s' − Σ h·s, with s = ±1.

    Parameters
    ----------
    graph : Graph
    beta : float
        The inverse temperature, 0 or more.
    coupling : float or array
        J, or one for each row of `graph.edges`. Positive is ferromagnetic.
    field : float or array
        h, or one for each site, flat or as a grid.

    Examples
    --------
    >>> float(lattice.Ising(lattice.chain(3), beta=1, field=0.5).energy([1, 1, -1]))
    0.5
    """

    states = 2
    legal_values = "-1 or 1"

    def __init__(
        self, graph: Graph, beta: float, coupling: ArrayLike = 1.0, field: ArrayLike = 0.0
    ) -> None:
        super().__init__(graph, beta, coupling)
        fields = _terms("field", field)
        if fields.shape not in ((), graph.shape, (graph.n_sites,)):
            raise ValueError(
                f"field must be one number, or one for each of the {graph.n_sites} sites, "
                f"got the shape {fields.shape}"
            )
        self.field = _shortest(fields.ravel())

    @property
    def values(self) -> NDArray[np.int8]:
        return np.array([-1, 1], np.int8)

    @property
    def agreement(self) -> NDArray[np.float64]:
        return 2 * self.coupling  # s·s' = 2·[s = s'] − 1

    @property
    def field_table(self) -> NDArray[np.float64]:
        return np.outer(self.field, self.values)

    def order(self, counts: NDArray[Any]) -> NDArray[np.float64]:
        return np.subtract(counts[..., 1], counts[..., 0], dtype=float)

    def is_legal(self, spins: NDArray[Any]) -> NDArray[np.bool_]:
        return np.abs(spins) == 1

    def _field_sum(self, spins: NDArray[Any]) -> NDArray[np.float64]:
        return _weighted_sum(spins, self.field)


class Potts(Model):
    """H = −Σ J·[s = s'] − Σ h_i(s_i), with s from 0 to `states` − 1.

    Parameters
    ----------
    graph : Graph
    beta : float
        The inverse temperature, 0 or more.
    states : int
    coupling : float or array
        J, or one for each row of `graph.edges`. Positive is ferromagnetic.
    field : float or array
        One number, which favours state 0; one for each state; or one for each site and state.

    References
    ----------
    F. Y. Wu, Rev. Mod. Phys. 54, 235 (1982).

    Examples
    --------
    >>> float(lattice.Potts(lattice.chain(3), beta=1, states=3).energy([2, 2, 0]))
    -1.0
    """

    def __init__(
        self,
        graph: Graph,
        beta: float,
        states: int,
        coupling: ArrayLike = 1.0,
        field: ArrayLike = 0.0,
    ) -> None:
        super().__init__(graph, beta, coupling)
        self.states = checks.count("states", states, least=2, most=MAX_STATES)
        self.field = _terms("field", field)
        if self.field.shape in ((*graph.shape, states), (graph.n_sites, states)):
            self.field = _shortest(self.field.reshape(graph.n_sites, states))
        elif self.field.shape not in ((), (states,)):
            raise ValueError(
                f"field must be one number, or have the shape ({states},) or "
                f"({graph.n_sites}, {states}), got the shape {self.field.shape}"
            )

    @property
    def values(self) -> NDArray[Any]:
        return np.arange(self.states).astype(np.int8 if self.states <= 127 else np.int16)

    @property
    def agreement(self) -> NDArray[np.float64]:
        return self.coupling

    @property
    def field_table(self) -> NDArray[np.float64]:
        by_state = self.field if self.field.ndim else self.field * (self.values == 0)
        return np.atleast_2d(by_state)

    def order(self, counts: NDArray[Any]) -> NDArray[np.float64]:
        return (float(self.states) * counts.max(axis=-1) - self.graph.n_sites) / (self.states - 1)

    @property
    def legal_values(self) -> str:
        return f"whole numbers from 0 to {self.states - 1}"

    def is_legal(self, spins: NDArray[Any]) -> NDArray[np.bool_]:
        whole = spins.dtype.kind != "f" or spins == np.floor(spins)
        return (spins >= 0) & (spins < self.states) & whole

    def _field_sum(self, spins: NDArray[Any]) -> NDArray[np.float64]:
        if self.field.ndim == 0:
            return _weighted_sum(spins == 0, self.field)
        table = self.field_table
        return table[np.arange(len(table)), spins].sum(axis=1)


def _terms(name: str, given: ArrayLike) -> NDArray[np.float64]:
    """Couplings or fields, of which even the largest is a number that kernels can hold."""
    terms = checks.finite_array(name, given)
    for extreme in (terms.min(initial=0), terms.max(initial=0)):
        checks.number(name, extreme)
    return terms


def _shortest(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """`array` without its first axis if nothing varies along it."""
    uniform = array.ndim and len(array) and (array == array[0]).all()
    return checks.finite_array("array", array[0]) if uniform else array


def _weighted_sum(terms: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Σ weights·terms for each row. The terms are 8-bit, so the sum needs a wider type."""
    terms = terms.view(np.int8)  # NumPy is slow to widen booleans
    if weights.ndim == 0:
        return weights * np.einsum("ij->i", terms, dtype=np.int32)
    # In one order of memory, so that rounding does not depend on how many rows come together.
    return np.einsum("ij,j->i", np.ascontiguousarray(terms), weights)

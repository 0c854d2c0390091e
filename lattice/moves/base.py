"""What a user's move must have, and what annealing and references ask of every move."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..models import Model
from ..resampling import Floats
from ..runtime import streams
from ..runtime.threads import Workers
from .layout import Keys, Layout

if TYPE_CHECKING:
    from .metropolis import Fluxes
    from .wolff import Wolff

Arrays = dict[str, NDArray[Any]]

LONGEST_CALL = 1024  # sweeps in one call of `anneal` for chains, which bounds its tables


class Span(NamedTuple):
    """Sweeps `first` + 1 to `last` of a chain, with a draw after sweep `due` and every `thin`."""

    first: int
    last: int
    due: int
    thin: int


class Move(ABC):
    """A Markov kernel that leaves a model's distribution invariant.

    Subclass it and write `sweep`. An instance can then be passed as `moves` to `fl.sample` and
    `lattice.reference`. Test it first with `lattice.check_move`.

    Attributes
    ----------
    thread_safe : bool
        Set it to let several threads call `sweep` at once. That pays if it releases the GIL.
    cost : float, optional
        Nanoseconds for one sweep of one configuration, by which runs are planned.

    Examples
    --------
    >>> class Reflection(lattice.Move):
    ...     def sweep(self, model, spins, rng):
    ...         log_ratio = model.beta * (model.energy(spins) - model.energy(-spins))
    ...         accepted = np.log(rng.random(len(spins))) < log_ratio
    ...         return np.where(accepted[:, None], -spins, spins)
    >>> model = lattice.Ising(lattice.chain(4), beta=0.5, field=0.3)
    >>> lattice.check_move(Reflection(), model, samples=2000, rng=0) > 0.001
    True
    """

    thread_safe = False

    @abstractmethod
    def sweep(self, model: Model, spins: NDArray[Any], rng: np.random.Generator) -> ArrayLike:
        """Update each row of `spins` independently, and return them all.

        Parameters
        ----------
        model : Ising or Potts
            The distribution to keep. Its `beta` changes from call to call in annealing.
        spins : (configuration, site) array
            C-contiguous, with the values and the type of `model.values`. It may be overwritten.
        rng : numpy.random.Generator
            The only randomness to use, if seeds are to repeat a run. Numba accepts it.
        """

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(eq=False)
class NativeMove(Move):
    """A move as the samplers run it, on particles in its own layout. Write `update` and `cost`.

    Its fields are its settings, which a file stores.

    Examples
    --------
    >>> move = lattice.moves.Metropolis().on(lattice.Ising(lattice.square(4), beta=0.3))
    >>> move.name, move.cost > 0
    ('local', True)
    """

    model = cast(Model, None)
    """Set by `on`. Every member but `sweep` may need it."""
    name, thread_safe = "", True
    gpu_annealing = gpu_chains = False
    """Whether `anneal` and `run_chains` have CUDA kernels."""

    def __init_subclass__(cls) -> None:
        if "sweep" in vars(cls):
            raise TypeError(
                f"the samplers would not call {cls.__name__}.sweep: subclass lattice.Move, and "
                "call the built-in move's sweep from your own"
            )

    def on(self, model: Model) -> Self:
        """A copy for `model`, whose cached properties hold the tables that it needs."""
        bound = replace(self)
        bound.model = model
        return bound

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """What a reference records of it."""
        return {"moves": self.name, "rungs": 0, "local_period": 0}

    @cached_property
    @abstractmethod
    def cost(self) -> float:
        """Of one sweep of one configuration, in nominal nanoseconds: plans never read a clock."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.model)

    @cached_property
    def fluxes(self) -> "Fluxes | None":
        """Its steered form, if it has one."""
        return None

    @cached_property
    def wolff(self) -> "Wolff | None":
        """Cluster flips that may be mixed in, if any serve its model and its layout."""
        return None

    @abstractmethod
    def update(self, spins: Any, beta: float, keys: Keys, workers: Workers) -> None:
        """Sweep once, in place and in its layout. `keys` are [chain, particle]."""

    def sweep(self, model: Model, spins: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        move, spins = self.on(model), np.asarray(spins)
        rows = model.checked(spins).reshape(-1, model.graph.n_sites)
        keys = np.random.default_rng(rng).integers(2**64, size=(1, len(rows)), dtype=np.uint64)
        with Workers(1) as workers:
            packed = move.layout.pack(rows, workers)
            move.update(packed, model.beta, keys, workers)
        return np.ascontiguousarray(move.layout.unpack(packed, len(rows))).reshape(spins.shape)

    def anneal(
        self, spins: Any, energy: Floats, betas: Floats, keys: Keys, workers: Workers
    ) -> Floats:
        """Sweep once on the way from each of `betas` to the next, from particles of this `energy`.

        Returns each particle's log-weight increment, −Σ Δβ·H, as in annealed importance sampling.
        """
        log_increment = np.zeros(keys.size)
        for turn, (before, beta) in enumerate(pairwise(betas)):
            if turn and beta != before:
                energy = self.layout.measure(spins, workers).energy[: keys.size]
            log_increment -= (beta - before) * energy
            self.update(spins, beta, streams.derive(keys, turn), workers)
        return log_increment

    def start_chains(self, spins: NDArray[Any]) -> Arrays:
        """The state of Markov chains that start at `spins`, as arrays [chain, ...]."""
        return {"spins": spins}

    def run_chains(
        self, state: Arrays, keys: Keys, span: Span, draws: Any, workers: Workers
    ) -> None:
        """Advance `state` over `span`, with a key a chain, and fill `draws` [chain, draw, site]."""
        spins, unweighted = self.layout.pack(state["spins"], workers), np.zeros(len(keys))
        due = range(span.due, span.last + 1, span.thin)
        boundaries = {*range(span.first, span.last, LONGEST_CALL), *due, span.last}
        for first, last in pairwise(sorted(boundaries)):
            betas = np.full(last - first + 1, self.model.beta)
            self.anneal(spins, unweighted, betas, streams.derive(keys[None], first), workers)
            if last in due:
                draws[:, due.index(last)] = self.layout.unpack(spins, len(keys))
        state["spins"][...] = self.layout.unpack(spins, len(keys))

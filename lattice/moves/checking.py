"""A test that a move keeps its target, whose false-alarm rate is known exactly."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..models import Model
from ..resampling import Floats, probabilities
from ..runtime import checks, streams
from ..runtime.threads import Workers
from .base import Move, NativeMove
from .choosing import resolve

MOST_STATES = 2**18  # 4×4 Ising spins and 3×3 Potts spins of 4 states fit
QUANTILES = 16  # of the energy and the magnetisation
SWEEPS = (1, 8)  # one sweep shows an error that would cancel, and several one that builds up

Event = tuple[float, str]
"""A p-value, and what it is of."""


def check_move(
    move: Move | str,
    model: Model,
    *,
    samples: int = 100_000,
    false_alarm: float = 1e-3,
    rng: streams.Seed = None,
) -> float:
    """Raise ValueError if `move` does not leave the distribution of `model` invariant.

    Exact samples are swept, at the model's β and at half of it, since annealing changes β. Binomial
    tests, with Bonferroni's correction, then compare the frequencies of configurations, energies,
    magnetisations, spins and bonds with their exact probabilities. How fast the move mixes is not
    tested: one that does nothing passes.

    Parameters
    ----------
    move : Move or str
    model : Ising or Potts
        Small enough to enumerate: at most 2¹⁸ configurations. Give it every kind of term that the
        move is meant for, such as fields and unequal couplings.
    samples : int
        Errors in a probability of about 3/√samples or more are found.
    false_alarm : float
        A correct move is refused with at most this probability.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    float
        The corrected p-value, which is at least `false_alarm`.

    Examples
    --------
    >>> class Reflection(lattice.Move):
    ...     def sweep(self, model, spins, rng):
    ...         return -spins
    >>> lattice.check_move(Reflection(), lattice.Ising(lattice.chain(4), 0.5), rng=0) > 0.001
    True
    >>> lattice.check_move(Reflection(), lattice.Ising(lattice.chain(4), 0.5, field=0.1), rng=0)
    Traceback (most recent call last):
    ValueError: Reflection() does not keep the target: ...
    """
    states = _enumerated(model)
    samples = checks.count("samples", samples)
    false_alarm = checks.number("false_alarm", false_alarm, 0, 1)
    if (chosen := resolve(move)) is None:
        raise ValueError("move must be a lattice.Move or the name of one, got None")
    generator = np.random.default_rng(streams.resolve_seed(rng))
    with Workers() as workers:
        found = [
            event
            for beta in (model.beta, model.beta / 2)
            for event in _tests(chosen.on(model.at(beta)), states, samples, generator, workers)
        ]
    least, evidence = min(found)
    if (p_value := min(1.0, least * len(found))) < false_alarm:
        raise ValueError(f"{move!r} does not keep the target: {evidence} (p = {p_value:.1g})")
    return p_value


def _enumerated(model: Model) -> NDArray[Any]:
    """Every configuration, as [state, site]."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a lattice.Ising or a lattice.Potts, got {model!r}")
    sites = model.graph.n_sites
    if sites > np.log2(MOST_STATES) or model.states**sites > MOST_STATES:
        raise ValueError(
            f"model must have at most {MOST_STATES:,} configurations, got {model.states}^{sites}: "
            "check the move on a smaller one of the same kind"
        )
    return model.values[np.indices((model.states,) * sites).reshape(sites, -1).T]


def _tests(
    move: NativeMove, states: NDArray[Any], samples: int, rng: np.random.Generator, workers: Workers
) -> Iterator[Event]:
    """The worst event of each family, after each number of `SWEEPS`."""
    model, layout = move.model, move.layout
    exact = probabilities(-model.beta * model.energy(states))
    start = states[rng.choice(len(states), samples, p=exact)]
    keys = rng.integers(2**64, size=(1, samples), dtype=np.uint64)
    spins, again = layout.pack(start, workers), layout.pack(start, workers)
    move.update(again, model.beta, streams.derive(keys, 1), workers)
    for sweep in range(1, max(SWEEPS) + 1):
        move.update(spins, model.beta, streams.derive(keys, sweep), workers)
        swept = layout.unpack(spins, samples)
        if sweep == 1 and not np.array_equal(swept, layout.unpack(again, samples)):
            raise ValueError(
                f"{move.name} gave two results for one seed: draw from its argument rng alone"
            )
        if sweep in SWEEPS:
            digits = np.searchsorted(model.values, swept.T)
            index = np.ravel_multi_index(tuple(digits), (model.states,) * len(digits))
            seen = np.bincount(index, minlength=len(states))
            for p_value, what in _families(model, states, np.array([seen, exact])):
                yield (
                    p_value,
                    f"after {sweep} sweep{'s' * (sweep > 1)} at β = {model.beta:g}, {what}",
                )


def _families(model: Model, states: NDArray[Any], both: Floats) -> Iterator[Event]:
    """The worst of each family of events. `both` has each state's count, and its probability."""
    samples, digits = round(both[0].sum()), np.searchsorted(model.values, states.T)

    def worst(totals: Floats) -> tuple[float, int, str]:
        seen, exact = totals[0], totals[1].clip(0, 1)
        tails = stats.binom.cdf(seen, samples, exact), stats.binom.sf(seen - 1, samples, exact)
        p_values = 2 * len(seen) * np.minimum(*tails)
        at = int(np.lexsort((-abs(seen / samples - exact), p_values))[0])
        return p_values[at], at, f"with frequency {seen[at] / samples:.4g}, not {exact[at]:.4g}"

    def by(labels: NDArray[Any], count: int) -> Floats:
        return np.array([np.bincount(labels, weights, count) for weights in both])

    p_value, at, how = worst(both)
    yield p_value, f"the configuration {states[at].tolist()} occurs {how}"
    for name in ("energy", "magnetization"):
        levels, labels = np.unique(getattr(model, name)(states).round(9), return_inverse=True)
        below = by(labels, len(levels)).cumsum(axis=1)
        cuts = np.unique(np.searchsorted(below[1], np.arange(1, QUANTILES) / QUANTILES))
        p_value, at, how = worst(below[:, cuts])
        yield p_value, f"the {name} is at most {levels[cuts[at]]:g} {how}"
    p_value, at, how = worst(np.hstack([by(digit, model.states) for digit in digits]))
    yield p_value, f"site {at // model.states} holds {model.values[at % model.states]} {how}"
    if model.graph.n_edges:
        p_value, at, how = worst(
            np.array([both @ agree for agree in model.graph.agreeing(states).T]).T
        )
        yield p_value, f"the sites {model.graph.edges[at].tolist()} agree {how}"

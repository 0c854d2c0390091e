"""The search for states that last, that could hold weight, and that given samples are nowhere near.

It finds only candidates. A leg of their own then shows whether they matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..resampling import Floats, normalise, systematic
from ..runtime import streams
from ..runtime.blocks import LANES
from .growth import patch
from .profiles import (
    FAR,
    LEAST_IMPACT,
    SHIFTED,
    Distance,
    Profile,
    Window,
    log_conditionals,
    persisting,
    shift,
    valley_log_z,
)
from .sweeps import PERIOD, Sweeper
from .terms import States, as_states
from .trials import RELAXATION, low_states

SLACK = 1.2  # on a share of Z, for the error of log Z
SHORTFALL = 0.3  # in log Z, below the weight of one valley: three errors at the default tolerance
FIRM = 0.9  # the conditional probability above which a spin counts as held by its neighbours
LARGE = 2**12  # sites, above which half as many trial states are grown
# Samples are swept on for about the lifetime below which a valley does not count as lasting. The
# work, in nominal nanoseconds, is 1.5% of an ordinary run's. Fewer samples would show nothing.
TAIL_SWEEPS, TAIL_WORK, TAIL_SAMPLES, TAIL_ERRORS = 48, 3e7, 256, 3


def may_hide_regions(model: Model) -> bool:
    """False at β = 0, and for two-state ferromagnets, whose cluster moves reach every region."""
    return bool(model.beta and model.graph.n_edges and model.coupling.any()) and (
        model.states > 2 or model.may_be_frustrated
    )


class Findings(NamedTuple):
    candidates: States
    """[state, site], lowest first."""
    gap: float = 0.0
    """If the first surely holds weight that the samples lack, how far below them it is in H."""


def missed(
    sweeper: Sweeper, spins: NDArray[Any], weight: Floats, key: Any, log_z: float = math.inf
) -> Findings:
    """What the `spins` [sample, site], with this `weight`, may have missed.

    A state need not last if its own weight, beside their `log_z`, shows that they lack it.
    """
    model, terms = sweeper.model, sweeper.terms
    count = int(np.clip(2**24 // len(terms.pairs), LANES, min(2**10, 4 * len(weight))))
    typical = as_states(spins[systematic(weight, 0.5, count)])
    profile = Profile.of(sweeper, typical)
    fresh = low_states(
        sweeper, LANES if terms.sites <= LARGE else LANES // 2, streams.derive(key, 1)
    )

    lowest = fresh[[model.energy(model.values[fresh]).argmin()]]
    if _underweighted(model, lowest[0], profile, log_z):
        return Findings(
            lowest, profile.mean[0] / model.beta - model.energy(model.values[lowest[0]])
        )
    ceiling = profile.mean[0] + profile.spread[0]

    def distance(window: Window) -> Floats:
        found = window.distance(profile, ceiling)
        own = slice(len(fresh))
        found[own] = np.maximum(
            found[own], shift(window.totals[own, 0], profile.mean[0], profile.spread[0])
        )
        return found

    found = lasting_trials(sweeper, fresh, typical, len(fresh), distance, key)
    if not len(found) and _relaxes_slowly(sweeper, fresh, profile, streams.derive(key, 4)):
        found = _lowest_if_tail_grows(sweeper, spins, weight, streams.derive(key, 5))
    # Samples may all be in the right valley, and have come too late to show its weight.
    if not len(found) and log_z + SHORTFALL < _least_log_z(sweeper, lowest[0]):
        found = lowest
    return Findings(found)


def _least_log_z(sweeper: Sweeper, state: States) -> float:
    """Of the valley of `state`, and of its relabellings if a firmly held spin keeps them apart."""
    energy = _relabelled_energies(sweeper.model, state)
    apart = log_conditionals(sweeper, state).max() > math.log(FIRM)
    return valley_log_z(sweeper, state) + apart * float(normalise(energy[0] - energy)[1])


def _relaxes_slowly(sweeper: Sweeper, low: States, profile: Profile, key: Any) -> bool:
    """Whether the `low` states are still below a `profile` after a few sweeps."""
    beta = sweeper.model.beta
    swept = sweeper.run(sweeper.terms.pack(low), sweeper.isothermal(beta, PERIOD, PERIOD), key)
    below = (profile.mean[0] - beta * swept.energy[0, : len(low)]) / profile.spread[0]
    return bool(np.median(below) > SHIFTED or below.max() > FAR)


def _lowest_if_tail_grows(
    sweeper: Sweeper, given: NDArray[Any], weight: Floats, key: Any
) -> States:
    """The lowest of the samples after more sweeps, as [0 or 1, site], if their low tail has grown.

    A valley that its trial states soon leave is also soon filled, from samples that lack it.
    """
    model, terms = sweeper.model, sweeper.terms
    affordable = TAIL_WORK / (TAIL_SWEEPS * sweeper.cost(PERIOD))
    if (count := int(min(affordable, weight.sum() ** 2 / (weight @ weight)))) < TAIL_SAMPLES:
        return as_states(given[:0])
    chosen = as_states(given[systematic(weight, 0.5, count)])
    spins, schedule = terms.pack(chosen), sweeper.isothermal(model.beta, TAIL_SWEEPS, PERIOD)
    after = model.beta * sweeper.run(spins, schedule, key).energy[0, :count]
    before = model.beta * model.energy(model.values[chosen])
    old, new = ((before.mean() - energy).clip(0) ** 2 for energy in (before, after))
    error = math.sqrt(2 * (old.var() + (before.var() + 1) ** 2 / 2) / count)
    grown = new.mean() - old.mean() > TAIL_ERRORS * error
    return terms.unpack(spins, count)[[after.argmin()]] if grown else chosen[:0]


def _relabelled_energies(model: Model, state: States) -> Floats:
    """βH of `state` and of its cyclic relabellings."""
    table, shifts = model.field_table, np.arange(model.states)[:, None]
    row = np.arange(len(state)) * (len(table) > 1)
    fields = np.zeros(model.states)
    if table.any():
        fields = table[row, (state + shifts) % model.states].sum(axis=1)
    return np.asarray(model.beta * (model.energy(model.values[state]) + fields[0] - fields))


def _underweighted(model: Model, state: States, profile: Profile, log_z: float) -> bool:
    """Whether `state` and its cyclic relabellings hold a share of Z that a `profile` belies.

    It does if its samples are too seldom as low, or if that share lies too far in their tail.
    """
    energy = _relabelled_energies(model, state)
    low = energy.min()
    share = np.exp(np.minimum(-energy[energy <= low + 1] - log_z, 0)).sum()
    seen, count = np.mean(profile.energies <= low + 1), len(profile.energies)
    deviations = (profile.mean[0] - low) / profile.spread[0]
    tail = deviations > FAR and share * deviations**2 > LEAST_IMPACT / 10  # its valley holds more
    return bool(tail or share > SLACK * seen + FAR * math.sqrt(seen / count) + FAR / count)


def lasting_trials(
    sweeper: Sweeper,
    fresh: States,
    known: States,
    count: int,
    distance: Distance,
    key: Any,
) -> States:
    """Those of some trial states whose `distance` stays over 1 at the model's β, lowest first.

    They are the `fresh` states, and `count` of the `known` ones with a patch grown anew.
    """
    terms, beta = sweeper.terms, sweeper.model.beta
    patched = patch(terms, known, count, streams.derive(key, 0))
    spins = terms.pack(np.concatenate([fresh, patched]))
    sweeper.run(spins, sweeper.isothermal(beta, RELAXATION, PERIOD), streams.derive(key, 2))
    lasting, window = persisting(sweeper, spins, beta, distance, streams.derive(key, 3))
    order = np.argsort(window.totals[:, 0], kind="stable")
    return terms.unpack(spins, len(order))[order[lasting[order]]]

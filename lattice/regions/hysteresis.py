"""The sign of a first-order transition: cooling and warming disagree, and go on doing so."""

from typing import Any

import numpy as np

from ..resampling import Floats
from ..runtime import streams
from ..runtime.blocks import LANES
from .profiles import FAR, Window, persisting, quantile, shift
from .sweeps import PERIOD, Sweeper
from .terms import States
from .trials import RELAXATION, low_states, random_states, temperatures

LOOP_SWEEPS = 48  # each way round the loop
BISECTIONS = 4  # which narrow the loop to three sweeps


def hysteresis(sweeper: Sweeper, key: Any) -> States:
    """A low state that stays far below cooled ones at some β of the path, as [0 or 1, site]."""
    terms, betas = sweeper.terms, temperatures(sweeper.model, LOOP_SWEEPS)
    low = terms.pack(low_states(sweeper, LANES, streams.derive(key, 0)))
    noise = terms.pack(random_states(sweeper, LANES, streams.derive(key, 1)))

    def anneal(start: States, path: Floats, label: int) -> tuple[States, Floats]:
        spins, schedule = start.copy(), sweeper.unpinned(np.append(path[0], path), PERIOD)
        return spins, sweeper.run(spins, schedule, streams.derive(key, label), len(path)).energy

    cooled, warmed = anneal(noise, betas, 2)[1], anneal(low, betas[::-1], 3)[1][::-1]
    gap = betas * (cooled.mean(axis=1) - warmed.min(axis=1))
    loop = np.flatnonzero(_below(betas * cooled.T, betas * warmed.T).max(axis=0) > 1)

    def distance(window: Window) -> Floats:
        return np.append(np.zeros(LANES), _below(*np.split(window.totals[:, 0], 2)))

    # Any quick loop lags. So bisect it for a β at which neither branch decays into the other.
    for turn in range(BISECTIONS):
        if not len(loop):
            break
        at = loop[len(loop) // 2 if turn else gap[loop].argmax()]
        branches = anneal(noise, betas[: at + 1], 2)[0], anneal(low, betas[at:][::-1], 3)[0]
        own = streams.derive(key, 4, turn)
        lasting, window = persisting(sweeper, np.concatenate(branches), betas[at], distance, own)
        if lasting.any():
            lowest = np.where(lasting, window.totals[:, 0], np.inf).argmin() - LANES
            return terms.unpack(anneal(low, np.full(RELAXATION, betas[-1]), 5)[0], LANES)[[lowest]]
        too_cold = (
            window.totals[:, 0].mean() < betas[at] * (cooled[at].mean() + warmed[at].min()) / 2
        )
        loop = loop[loop < at] if too_cold else loop[loop > at]
    return terms.unpack(low, 0)


def _below(cool: Floats, warm: Floats) -> Floats:
    """The distance of the `warm` βH [particle, ...] below the `cool`, alone or taken together."""
    ranked = np.sort(cool, axis=0)
    low, middle, high = (quantile(ranked, share) for share in (0.16, 0.5, 0.84))
    alone = (cool.mean(axis=0) - warm) / (FAR * np.hypot(cool.std(axis=0), 1))
    return np.maximum(alone, shift(warm, middle, 2 * np.hypot((high - low) / 2, 1)))

"""What is measured on each draw, and what those series say about the chains."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..diagnostics import MIN_DRAWS, autocorrelation_time, r_hat
from ..models import Model
from ..runtime.threads import Workers
from .chains import Schedule

Series = dict[str, NDArray[np.float64]]  # each [chain, draw]

CHUNK_SITES = 2**18  # measured at a time; fixed, so that rounding does not depend on the threads
HUGE_SITES = 2**23  # larger samples are measured on one thread, to save memory
MIN_SAMPLES = 32  # fewer say nothing about mixing
MIN_TIMES = 20  # autocorrelation times that correlated chains must last
BURN_IN_TIMES = 4  # autocorrelation times that must pass before the first draw
MAX_R_HAT = 1.05
RARE_EXCITATION = 15  # the βH by which one draw of a cold, all but constant chain may stand out
FALSE_ALARM = 1e-4  # the chance that independent draws are said to disagree


def observe(model: Model, spins: NDArray[Any], workers: Workers) -> Series:
    """The energy, magnetisation and overlap of `spins` [chain, draw, site].

    The overlap is with the next chain, beyond chance and without its sign. It sees a glass that
    is frozen in different states of much the same energy.
    """
    chains, draws, sites = spins.shape
    flat, size = spins.reshape(-1, sites), max(1, CHUNK_SITES // sites)
    measured = np.empty((3, len(flat)))

    def share(first: int, last: int) -> None:
        for start in range(first * size, last * size, size):
            own = flat[start : start + size]
            rows = start + np.arange(len(own))
            agreeing = (own == flat[(rows + draws) % len(flat)]).sum(axis=1, dtype=np.int32)
            overlap = np.abs(agreeing - sites / model.states)
            measured[:, rows] = model.energy(own), model.magnetization(own), overlap

    chunks = -(-len(flat) // size)
    if sites > HUGE_SITES:
        share(0, chunks)
    else:
        workers.launch(share, chunks, CHUNK_SITES)
    names = ("energy", "magnetization", "overlap")
    return dict(zip(names, measured.reshape(3, chains, draws), strict=True))


def join(parts: Iterable[Series]) -> Series:
    """The series of consecutive batches as one."""
    kept = [part for part in parts if part["energy"].size]
    return {name: np.hstack([part[name] for part in kept]) for name in kept[0]}


def slowest(series: Series) -> tuple[float, float]:
    """The longest autocorrelation time, in draws, and the largest R-hat."""
    watched = [*series.values(), np.abs(series["magnetization"])]
    return max(map(autocorrelation_time, watched)), max(map(r_hat, watched))


def can_judge(chains: int, draws: int) -> bool:
    """Whether there are enough draws for `faults` to go by."""
    return draws >= MIN_DRAWS and chains * draws >= MIN_SAMPLES


def least_burn_in(tau: float, thin: int) -> int:
    """The sweeps to discard so that the first draw has forgotten the start. `tau` is in sweeps."""
    return math.ceil(BURN_IN_TIMES * (tau - 1)) - thin


def faults(series: Series, beta: float, schedule: Schedule) -> list[str]:
    """The evidence, if any, that these draws cannot be trusted, with what to raise."""
    chains, (burn_in, thin, draws) = len(series["energy"]), schedule
    if not can_judge(chains, draws):
        return []
    tau, spread = slowest(series)
    correlated = tau > 2 + 24 / math.sqrt(chains * draws)  # more than noise would give
    found = []
    if spread > MAX_R_HAT and spread > _chance_r_hat(chains, draws):
        found.append(f"the chains disagree (R-hat is {spread:.2f}): raise burn_in and thin")
    if correlated and draws < MIN_TIMES * tau:
        found.append(
            f"each chain lasts {draws * thin} sweeps, under {MIN_TIMES} autocorrelation times of "
            f"{tau * thin:.0f} or more: raise thin or samples"
        )
    too_soon = correlated and burn_in < least_burn_in(tau * thin, thin)
    if too_soon or _unsettled(beta * series["energy"]):
        found.append(f"the chains had not settled after {burn_in} sweeps: raise burn_in")
    return found


def _chance_r_hat(chains: int, draws: int) -> float:
    """The R-hat that nearly independent draws pass only by a `FALSE_ALARM`, from the F law."""
    from scipy.special import fdtri

    halves, length = 2 * chains, draws // 2
    ratio = 1.5 * fdtri(halves - 1, halves * (length - 1), 1 - FALSE_ALARM)  # 1.5 allows for τ
    return math.sqrt(1 + (ratio - 1) / length)


def _unsettled(energy: NDArray[np.float64]) -> bool:
    """Whether a quarter of the chains begin at a βH well outside the range of the later halves."""
    late = energy[:, energy.shape[1] // 2 :]
    margin = 2 * late.std() + RARE_EXCITATION
    outside = (energy[:, 0] < late.min() - margin) | (energy[:, 0] > late.max() + margin)
    return bool(outside.mean() >= 0.25)

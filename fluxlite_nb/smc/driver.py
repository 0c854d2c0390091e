"""Sequential Monte Carlo: move, weigh, resample."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import ancestors_of, offspring
from lattice.runtime import streams
from lattice.runtime.jit import small_kernel

from ..calls import naming_step
from .path import RESAMPLE, Floats, Path, RunContext, State, Transition

FAMILY_PARTS = 8  # of a chain, for the jackknife: as many as the summary gives each of 16 chains


class Cloud(NamedTuple):
    """The weighted particles after `step` steps. With its path and context, enough to go on."""

    step: int
    state: State
    log_weight: Floats
    weight: Floats
    """[chain, particle]; each chain's weights sum to 1."""
    log_z: Floats
    """[chain]: the log of the weights' running mean."""
    origin: NDArray[np.intp]
    """[chain, particle]: the first ancestor."""
    parent: NDArray[np.intp]
    """[chain, particle]: the ancestor one step ago."""
    diagnostics: dict[str, NDArray[Any]]
    """What the last step adds to the history, as [chain, ...]."""


def begin(path: Path, context: RunContext) -> Cloud:
    """The cloud before the first step."""
    own, weight = context.own_indices, np.full(context.shape, 1 / context.particles)
    with naming_step(0):
        move = path.start(context)
    even = Cloud(-1, {}, np.log(weight), weight, np.zeros(len(weight)), own, own, {})
    return _weigh(even, move, own)


def run(
    path: Path, context: RunContext, threshold: float, cloud: Cloud | None = None
) -> Iterator[Cloud]:
    """Yield the cloud after each step, from `cloud` or the start. Each reuses the last's arrays.

    A chain is resampled when its ESS/N is under `threshold`, unless the step itself selected.
    """
    cloud = cloud or begin(path, context)
    for step in range(cloud.step, path.steps):
        with naming_step(step + 1):
            move = path.advance(cloud.state, step, cloud.weight, context)
        cloud = _weigh(cloud, move, context.own_indices)
        if move.descent is None:
            last = cloud.step == path.steps  # resampling now would only add noise
            due = cloud.diagnostics["resampled"] = cloud.diagnostics["ess"] < threshold * (not last)
            if np.count_nonzero(due):
                cloud = _resample(cloud, due, path, context)
        yield cloud


def began_with(
    history: Mapping[str, NDArray[Any]], first: Cloud, steps: int, atol: float = 1e-8
) -> bool:
    """Whether a saved `history` of `steps` steps is of the run whose `first` step was just taken.

    It is not if the user has since passed another function, which no file can identify.
    """
    return all(
        name in history
        and history[name].shape == (len(values), steps, *values.shape[1:])
        and np.allclose(history[name][:, 0], values, rtol=1e-7, atol=atol, equal_nan=True)
        for name, values in first.diagnostics.items()
    )


def _weigh(cloud: Cloud, move: Transition, own: NDArray[np.intp]) -> Cloud:
    """The cloud after `move`."""
    step, before, (parent, origin) = cloud.step + 1, cloud.log_weight, (own, cloud.origin)
    if move.descent is not None:
        parent, origin = move.descent
        before = np.take_along_axis(before, parent, axis=1)
    increment = np.ascontiguousarray(move.log_increment, float).reshape(before.shape)
    log_weight, weight = np.empty(before.shape), np.empty(before.shape)
    log_z, ess = cloud.log_z.copy(), np.empty(len(before))
    if not _reweight(before, increment, log_weight, weight, log_z, ess):
        raise FloatingPointError(
            f"step {step}: a log-weight is NaN or +inf, so the score, the reward or a basis "
            "gave a value that is not finite"
        )
    diagnostics = {"log_z": log_z, "ess": ess, **move.diagnostics}
    if move.observed:
        values = np.concatenate([*move.observed.values()], axis=None).reshape(-1, *weight.shape)
        sums = np.zeros((len(values), len(weight), FAMILY_PARTS))
        _add_by_family(values, weight, origin, sums)
        diagnostics.update(zip(move.observed, sums, strict=True))
    if move.rewards is not None:
        rewards = move.rewards.reshape(len(weight), -1)
        diagnostics["least_reward"] = np.fmin.reduce(rewards, axis=1)
        diagnostics["most_reward"] = np.fmax.reduce(rewards, axis=1)
    if move.descent is not None:
        diagnostics["resampled"] = np.ones(len(weight), bool)
    return Cloud(step, move.state, log_weight, weight, log_z, origin, parent, diagnostics)


@small_kernel
def _reweight(
    before: Floats, increment: Floats, after: Floats, weight: Floats, log_z: Floats, ess: Floats
) -> bool:
    """Fill in the normalised log-weights `after`, their `weight` and ESS/N, and update `log_z`.

    A chain with no weight left gets even weights and log Z = −inf. False means NaN or +inf.
    """
    chains, particles = before.shape
    for c in range(chains):
        top, total, squares = -np.inf, 0.0, 0.0
        for i in range(particles):
            after[c, i] = before[c, i] + increment[c, i] if before[c, i] > -np.inf else -np.inf
            if not after[c, i] < np.inf:
                return False
            top = max(top, after[c, i])
        for i in range(particles):
            after[c, i] = after[c, i] - top if top > -np.inf else 0.0
            weight[c, i] = math.exp(after[c, i])
            total += weight[c, i]
            squares += weight[c, i] * weight[c, i]
        log_total = math.log(total)
        for i in range(particles):
            after[c, i] -= log_total
            weight[c, i] /= total
        log_z[c] += top + log_total
        ess[c] = min(total * total / (particles * squares), 1.0)
    return True


@small_kernel
def _add_by_family(values: Floats, weight: Floats, origin: NDArray[np.intp], sums: Floats) -> None:
    """Add the weighted `values` [name, chain, particle] to `sums` [name, chain, part]."""
    for c in range(len(weight)):
        for i in range(weight.shape[1]):
            for name in range(len(values)):
                sums[name, c, origin[c, i] % FAMILY_PARTS] += weight[c, i] * values[name, c, i]


def _resample(cloud: Cloud, due: NDArray[np.bool_], path: Path, context: RunContext) -> Cloud:
    """Systematic resampling of the chains that are `due`."""
    particles, log_weight, weight = context.particles, cloud.log_weight, cloud.weight
    offsets = streams.uniforms(context.keys(cloud.step, RESAMPLE)[::particles])
    children = np.ones(context.shape, np.intp)
    children[due] = offspring(weight[due], offsets[due], particles)
    ancestors = ancestors_of(children)
    log_weight[due], weight[due] = -math.log(particles), 1 / particles
    return cloud._replace(
        state=_select(path.leg_at(cloud.state), cloud.state, ancestors, context),
        parent=context.own_indices.take(ancestors).reshape(context.shape),
        origin=cloud.origin.take(ancestors).reshape(context.shape),
    )


def _select(path: Path, state: State, ancestors: NDArray[np.intp], context: RunContext) -> State:
    packed = {name: state.pop(name) for name in path.packed if name in state}
    for array in packed.values():
        path.take(array, ancestors, context)
    state = path.select(state, ancestors)
    state.update(packed)  # in place: a second dict would keep the last step's arrays alive
    return state

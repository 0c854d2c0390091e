"""Metropolis sweeps on a GPU. They go one colour at a time, and so make the CPU's very trials."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from ...runtime.blocks import LANES, cast, load, store
from ...runtime.cuda.gpu import Gpu, twin_of
from ...runtime.cuda.loops import (
    MOST_ROWS,
    Loop,
    barrier,
    device_function,
    report,
    row_share,
    teams,
)
from ..metropolis import Mode, Scratch, Sweeps, run_of, sweep_kernel
from ..scales import NO_TREE, Tree, add, add_projections, find_biases
from ..trials import Terms, table_of


class Schedule(NamedTuple):
    """The slots of a sweep in tasks, each for one row, and the tasks in phases.

    No two sites of a phase are bonded, and no two tasks of a phase share a cell of the tree.
    Each array holds where an item starts in the next, and then the end.
    """

    halves: NDArray[np.int64]
    phases: NDArray[np.int64]
    tasks: NDArray[np.int64]
    slots: NDArray[np.int64]


def make_schedule(terms: Terms, tree: Tree) -> Schedule:
    """Cut the sweep at its middle, and wherever a site is bonded to one since the last cut."""
    sites = len(terms.order)
    owner = np.repeat(np.arange(sites), (terms.start[1:] - terms.start[:-1]).astype(int))
    met = np.argsort(terms.order)[terms.neighbours]
    latest = np.full(sites, -1)  # the last slot before each that it is bonded to
    np.maximum.at(latest, owner[met < owner], met[met < owner])
    reach, middle, cuts = np.maximum.accumulate(latest), (sites + 1) // 2, [0]
    while cuts[-1] < sites:
        end = middle if cuts[-1] < middle else sites
        cuts.append(min(int(np.searchsorted(reach, cuts[-1])), end))
    phase = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
    task = phase * sites + (np.arange(sites) if tree is NO_TREE else tree.cell)
    slots = np.argsort(task, kind="stable")
    tasks = np.append(np.flatnonzero(np.diff(task[slots], prepend=-1)), sites)
    halves = np.searchsorted(cuts, [0, middle, sites])
    return Schedule(halves, np.searchsorted(tasks, cuts), tasks, slots)


@device_function
def _clear(array: Any) -> None:
    for row in row_share(0, len(array)):
        store(array, row, cast(0, array.dtype.type))


@device_function
def _sum_second_half(spins: Any, structure: Any, sums: Any) -> None:
    terms, tree, schedule = structure
    _clear(sums)
    barrier()
    for phase in range(schedule.halves[1], schedule.halves[2]):
        for task in row_share(schedule.phases[phase], schedule.phases[phase + 1]):
            for place in range(schedule.tasks[task], schedule.tasks[task + 1]):
                slot = schedule.slots[place]
                add(sums, tree.cell[slot], load(spins, terms.order[slot]))
        barrier()


def _loop_of(trial: Callable[..., Any], mode: Mode) -> Loop:
    run, (_, blocks, learning) = run_of(trial, mode), mode

    def sweep(
        spins: Any, structure: Any, given: Any, memory: Any, log_increment: Any, gradient: Any
    ) -> None:
        block, row = cuda.blockIdx.x, cuda.threadIdx.y
        (terms, tree, schedule), (tables, ahead, keys, thetas) = structure, given
        uniforms = cuda.shared.array((MOST_ROWS, 1, LANES), np.float32)
        own, theta, floats = spins[block], thetas[block], memory[1][block]
        scratch = Scratch(uniforms[row], memory[0][block], floats[0], floats[1], floats[2])
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        total, energy_gradient = cast(0, np.float64), cast(0, np.float32)
        if blocks:
            _sum_second_half(own, structure, scratch.sums)
        for turn in range(len(tables)):
            if blocks:  # the tree is small beside the lattice, so one row climbs it
                if row == 0:
                    find_biases(tree, theta, scratch.sums, scratch.means, scratch.biases)
                barrier()
                _clear(scratch.sums)
                _clear(scratch.gradient)
                barrier()
            drawn = np.uint64(turn * len(own))
            setting = table_of(tables[turn]), load(theta, 0), low, high, drawn
            energy_change = twist = cast(0, np.float32)
            for phase in range(schedule.halves[turn % 2], schedule.halves[turn % 2 + 1]):
                for task in row_share(schedule.phases[phase], schedule.phases[phase + 1]):
                    for place in range(schedule.tasks[task], schedule.tasks[task + 1]):
                        slots = (np.uint64(schedule.slots[place]), np.uint64(1))
                        parts = run(own, (terms, tree), slots, setting, scratch)
                        energy_change, twist = energy_change + parts[0], twist + parts[1]
                        energy_gradient += parts[2]
                barrier()
            total -= ahead[turn] * cast(energy_change, np.float64) + cast(twist, np.float64)
            if learning and blocks and row == 0:
                add_projections(tree, scratch.means, scratch.gradient, gradient[block])
        report(log_increment, block, total)
        if learning:
            report(gradient, (block, 0), energy_gradient)

    return Loop(sweep, outputs=2)


@twin_of(sweep_kernel)
@functools.cache
def _sweep_kernel(trial: Callable[..., Any], mode: Mode) -> Callable[..., None]:
    """The CPU's kernel, which from now on has a twin."""
    loop, original = _loop_of(trial, mode), sweep_kernel(trial, mode)

    @twin_of(original)
    def launch(gpu: Gpu, blocks: int, spins: Any, terms: Terms, tree: Tree, s: Sweeps) -> None:
        memory = (
            gpu.scratch("cell sums", (blocks, int(tree.first[1]), LANES), np.int8),
            gpu.scratch("tree", (blocks, 3, int(tree.first[-1]) + 1, LANES), np.float32),
        )
        structure = terms, tree, gpu.once(make_schedule, terms, tree)
        given = s.tables, s.ahead, s.keys, s.theta
        gpu.run(loop, teams(blocks), spins, structure, given, memory, s.log_increment, s.gradient)

    return original

"""How CUDA loops are compiled, and the two ways in which they share out their work.

A *team* is one block of threads, which serves one block of particles. Its threads form rows of
`LANES`. A row acts as one value of `Lanes`, so the CPU's formulas run unchanged, and its loads are
adjacent in memory. The rows share out the sites.

A *flat grid* has independent threads, for work that scatters, such as joining clusters. Such a
thread calls a formula by `cast` on the way in and `number` on the way out.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from ..devices import simulated
from ..jit import cache_by_callees
from ..lanes import LANES, Lanes, cast, intrinsic, load, store

MOST_ROWS = 32  # sizes a team's shared memory
ROWS = 1 if simulated() else MOST_ROWS  # each barrier costs the simulator milliseconds
THREADS = LANES * MOST_ROWS  # in a block, at most; the compiler keeps the registers within reach
MOST_BLOCKS = 4096  # along each side of a flat grid

Shape = tuple[tuple[int, ...], tuple[int, ...]]
"""The blocks of a grid, and the threads of a block."""

if simulated():
    from . import emulation  # noqa: F401  (importing it gives the intrinsics a meaning in Python)
else:
    from numba.cuda.extending import models, register_model

    @register_model(Lanes)
    class _OneLane(models.PrimitiveModel):
        def __init__(self, manager: Any, lanes: Lanes) -> None:
            super().__init__(manager, lanes, manager.lookup(lanes.dtype).get_value_type())


device_function: Callable[[Callable[..., Any]], Any] = cuda.jit(device=True)


class Loop:
    """A CUDA kernel, compiled on first use. It writes to its last `outputs` host arrays."""

    def __init__(self, function: Callable[..., None], outputs: int = 0, cache: bool = True) -> None:
        self.name, self.outputs = function.__name__, outputs
        if simulated():
            self.kernel = cuda.jit(_quietly(device_function(function)))
            return
        self.kernel = cache_by_callees(cuda.jit(function, launch_bounds=THREADS), cache)

    @classmethod
    def writing(cls, outputs: int) -> Callable[[Callable[..., None]], "Loop"]:
        """The decorator for a loop with `outputs`."""
        return lambda function: cls(function, outputs)

    def start(self, shape: Shape, *args: Any) -> None:
        """Queue the kernel, on arguments that are on the GPU."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # a small job cannot fill a GPU
            self.kernel[shape](*args)


def _quietly(function: Callable[..., None]) -> Callable[..., None]:
    """Stop NumPy from warning of the overflows on which the random streams rely."""

    def simulate(*args: Any) -> None:
        with np.errstate(all="ignore"):
            function(*args)

    return simulate


def teams(blocks: int) -> Shape:
    """One team for each block of particles."""
    return (blocks,), (1 if simulated() else LANES, ROWS)


def flat_grid(groups: int, items: int) -> Shape:
    """Threads for `groups` of so many `items` each."""
    if simulated():
        return (1, 1), (ROWS,)
    across = max(1, -(-items // THREADS))
    return (min(across, MOST_BLOCKS), min(groups, MOST_BLOCKS)), (THREADS,)


@device_function
def row_share(first: int, last: int) -> range:
    """This row's share of a team's items."""
    return range(first + cuda.threadIdx.y, last, cuda.blockDim.y)


@device_function
def barrier() -> None:
    """Wait for all rows of the team, and see what they wrote. Every row must come here."""
    if cuda.blockDim.y > 1:
        cuda.syncthreads()


@device_function
def team_sum(buffer: Any, value: Any) -> Any:
    """The sum of `value` over the rows, in a fixed order, through shared `buffer` [row, lane].

    Every row gets the same sum. It is a barrier too.
    """
    store(buffer, cuda.threadIdx.y, value)
    barrier()
    total = load(buffer, 0)
    for row in range(1, cuda.blockDim.y):
        total += load(buffer, row)
    barrier()
    return total


@device_function
def report(totals: Any, index: Any, value: Any) -> None:
    """Store the `team_sum` of `value`, taken in float64, at `totals[index]`."""
    total = team_sum(cuda.shared.array((MOST_ROWS, LANES), np.float64), cast(value, np.float64))
    if cuda.threadIdx.y == 0:
        store(totals, index, cast(total, totals.dtype.type))


@device_function
def own_groups(groups: int) -> range:
    """The groups that this thread of a flat grid works on."""
    return range(cuda.blockIdx.y, groups, cuda.gridDim.y)


@device_function
def own_items(items: int) -> range:
    """This thread's items within each of its groups."""
    return range(cuda.grid(1), items, cuda.gridsize(1))


@intrinsic
def number(_: Any, lanes: Any) -> Any:
    """This thread's lane, as a plain number."""
    return lanes.dtype(lanes), lambda context, builder, signature, args: args[0]

"""A GPU in the place of `Workers`: it holds the particles, and runs each kernel's twin.

Everything goes through the default stream, so copies and kernels happen in the order of the calls.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from ..blocks import LANES, copy_particles
from ..threads import Workers
from .loops import Loop, Shape, flat_grid, own_groups, own_items, teams

Twin = TypeVar("Twin")
TWINS: dict[Any, Any] = {}


def twin_of(original: Any) -> Callable[[Twin], Twin]:
    """Name what a GPU runs in the place of `original`.

    A kernel's twin is a `Loop` for teams, which takes the same arguments after `first` and `last`,
    or a function of the GPU, the number of items, and those arguments.
    """
    return lambda twin: TWINS.setdefault(original, twin)


def free_memory() -> float:
    """The bytes that the GPU has left."""
    return cuda.current_context().get_memory_info().free


class Gpu(Workers):
    """Arrays from `zeros` and `put` stay on the GPU. Work that has no twin stays on the CPU."""

    device = "cuda"

    def __init__(self, threads: int | None = None) -> None:
        super().__init__(threads)
        self._sent: dict[Any, Any] = {}

    def version(self, function: Any) -> Any:
        return TWINS.get(function, function)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self.put(np.zeros(shape, dtype))

    def put(self, array: NDArray[Any]) -> Any:
        placed = self.empty(array.shape, array.dtype)
        placed.copy_to_device(np.ascontiguousarray(array))
        return placed

    def launch(self, kernel: Any, items: int, sites: int, *args: Any) -> None:
        twin = self.version(kernel)
        if isinstance(twin, Loop):
            self.run(twin, teams(items), *args)
        elif twin is kernel:
            super().launch(kernel, items, sites, *args)
        else:
            twin(self, items, *args)

    def run(self, loop: Loop, shape: Shape, *args: Any) -> None:
        """Start `loop`. Host arrays among `args` are copied over, and its outputs are copied back.

        An input that is the very array of the last call is not copied again, so tables cross once.
        Never change one in place.
        """
        outputs = range(len(args) - loop.outputs, len(args))
        sent = [self._send(arg, (loop, place)) for place, arg in enumerate(args)]
        loop.start(shape, *sent)
        for place in outputs:
            args[place][...] = sent[place].copy_to_host()
            del self._sent[loop, place]

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return cuda.device_array(shape, dtype)

    def once(self, function: Callable[..., Any], *tables: Any) -> Any:
        """`function(*tables)`, which is worked out anew only for other `tables`."""
        if list(map(id, self._sent.get(function, ()))) != list(map(id, tables)):
            self._sent[function], self._buffers[function] = tables, function(*tables)
        return self._buffers[function]

    def _send(self, arg: Any, slot: tuple[Any, ...]) -> Any:
        if isinstance(arg, tuple):
            parts = [self._send(part, (*slot, place)) for place, part in enumerate(arg)]
            return getattr(arg, "_make", tuple)(parts)
        if not isinstance(arg, np.ndarray):
            return arg
        buffer = self.scratch(slot, arg.shape, arg.dtype)
        if arg.size and self._sent.get(slot) is not arg:
            buffer.copy_to_device(np.ascontiguousarray(arg))
            self._sent[slot] = arg
        return buffer

    def __exit__(self, *failure: object) -> None:
        self._sent.clear()
        super().__exit__(*failure)


@twin_of(copy_particles)
def _launch_copy(gpu: Gpu, rows: int, packed: Any, ancestors: NDArray[np.intp]) -> None:
    if len(moved := np.flatnonzero(ancestors != np.arange(len(ancestors)))):
        gpu.run(_copy_particles, flat_grid(len(moved), rows), packed, ancestors[moved], moved)


@Loop
def _copy_particles(packed: Any, ancestors: Any, moved: Any) -> None:
    for move in own_groups(len(moved)):
        source, target = ancestors[move], moved[move]
        for row in own_items(packed.shape[1]):
            value = packed[source // LANES, row, source % LANES]
            packed[target // LANES, row, target % LANES] = value

"""Threads owned by one run.

Kernels release the GIL, so a plain pool runs them side by side. Unlike Numba's `prange`, a pool
survives a later fork and being used from two threads at once.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import checks
from .blocks import LANES, aligned, copy_particles
from .jit import Function

Made = TypeVar("Made")

SITES_PER_THREAD = 40_000  # less work than this costs more to hand over than to do


def resolve_threads(threads: int | None) -> int:
    """`threads`, or by default the number of cores that this process may use."""
    if threads is not None:
        return checks.count("threads", threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def twinned(function: Function) -> Function:
    """Let a GPU replace all of `function`, whose last argument is the workers."""

    @functools.wraps(function)
    def choose(*args: Any) -> Any:
        twin = args[-1].version(choose)
        return (function if twin is choose else twin)(*args)

    return cast(Function, choose)


class Workers:
    """Runs a kernel over a range of independent items, split between threads.

    It also says where particles live, which for a `cuda.gpu.Gpu` is not in the host's memory.
    """

    device = "cpu"

    def __init__(self, threads: int | None = None) -> None:
        self.threads = resolve_threads(threads)
        self._pool = ThreadPoolExecutor(max(self.threads - 1, 1))
        self._buffers: dict[Any, Any] = {}

    def launch(self, kernel: Callable[..., Any], items: int, sites: int, *args: Any) -> None:
        """Call `kernel(first, last, *args)` over all `items`; one item updates `sites` sites."""
        shares = min(self.threads, items, items * sites // SITES_PER_THREAD)
        if shares < 2:
            kernel(0, items, *args)
            return
        own, *others = pairwise(items * share // shares for share in range(shares + 1))
        futures = [self._pool.submit(kernel, *span, *args) for span in others]
        kernel(*own, *args)
        for future, span in zip(futures, others, strict=True):
            if future.cancel():  # on a busy machine, its thread may not have started yet
                kernel(*span, *args)
            else:
                future.result()

    def version(self, function: Any) -> Any:
        """What does the work of `function` on this device."""
        return function

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """A new array on this device."""
        return aligned(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """The same, but it may hold anything."""
        return aligned(shape, dtype)

    def scratch(self, name: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """Working memory on this device. It is kept under `name`, as allocation is slow."""
        held = self._buffers.get(name)
        if held is None or held.shape != shape or held.dtype != dtype:
            held = self._buffers[name] = self.empty(shape, dtype)
        return held

    def kept(self, name: Any, version: Any, make: Callable[[], Made]) -> Made:
        """What `make` gives, which is kept under `name` until another `version` is asked for."""
        if self._buffers.get(name, (None,))[0] != version:
            self._buffers.pop(name, None)  # first, as both may not fit in memory
            self._buffers[name] = version, make()
        return self._buffers[name][1]

    def take(self, packed: NDArray[Any], ancestors: NDArray[np.intp]) -> None:
        """Make particle i of `packed` a copy of `ancestors[i]`. Each ancestor is its own."""
        self.launch(copy_particles, packed.shape[1], len(ancestors) // LANES, packed, ancestors)

    def put(self, array: NDArray[Any]) -> NDArray[Any]:
        """`array` on this device. `blocks.on_host` brings it back."""
        return array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._buffers.clear()
        self._pool.shutdown()

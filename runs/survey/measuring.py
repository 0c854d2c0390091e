"""What a feature is, and how one of its jobs is measured."""

import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from numba.core import event

ROOT = Path(__file__).parents[2]


class Call(NamedTuple):
    """A job in Python. `work` counts the feature's units."""

    run: Callable[[], object]
    work: float


class Command(NamedTuple):
    """A job for `fluxlite`. A `cold` one finds no compiled kernels."""

    args: str
    work: float = 1
    cold: bool = False
    before: Callable[[], object] = lambda: None


class Feature(NamedTuple):
    """`prepare(size)` makes the inputs of a job, which is not timed.

    The `sizes` are tiny, usual, ten times the usual, and then shapes that nobody tuned.
    """

    unit: str
    prepare: Callable[[Any], Call | Command]
    sizes: Sequence[Any]
    latency: float = 0.25
    """The seconds that the tiny job may take."""


class Cost(NamedTuple):
    seconds: float
    memory: float
    work: float


def measure(job: Call | Command, tries: int = 1) -> Cost:
    """The best of some `tries`. One in which a call compiles or loads a kernel does not count."""
    if isinstance(job, Command):
        return min(_spawn(job) for _ in range(1 if job.cold else tries))
    timer = timeit.Timer(job.run, timer=time.process_time)
    with event.install_recorder("numba:compiler_lock") as compiled:
        first = timer.timeit(1)
    seconds = min([first, *timer.repeat(tries - 1 + bool(compiled.buffer), 1)])
    tracemalloc.start()  # which slows Python down, and so has a run of its own
    job.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Cost(seconds, peak, job.work)


def try_out(job: Call | Command) -> Cost:
    """One run, compilation and all. A call's memory is not measured."""
    if isinstance(job, Command):
        return _spawn(job)
    return Cost(timeit.timeit(job.run, timer=time.process_time, number=1), math.nan, job.work)


def _spawn(job: Command) -> Cost:
    job.before()
    with tempfile.TemporaryDirectory() as empty:
        env = (
            os.environ
            | {"PYTHONPATH": str(ROOT)}
            | ({"NUMBA_CACHE_DIR": empty} if job.cold else {})
        )
        line = [sys.executable, "-m", "fluxlite_nb", *job.args.split()]
        began, peak = _children_seconds(), 0
        with psutil.Popen(line, env=env, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:  # the system's own peak would count this process too
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.005)
    if process.returncode not in (0, 3):  # short jobs need not converge
        raise subprocess.CalledProcessError(process.returncode, line)
    return Cost(_children_seconds() - began, peak, job.work)


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system

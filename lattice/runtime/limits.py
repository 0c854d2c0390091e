"""Refuses a job that cannot fit in memory or on disk, and says the size that it needs."""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

from .store import StrPath, staging_directory

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
NEGLIGIBLE_BYTES = 2**24  # the free memory is not even read for less
DISK_FACTOR = 1.3  # streamed output lies on disk raw and, at under 0.3 of that, compressed


class Footprint(NamedTuple):
    """The bytes that a job needs."""

    what: str
    memory: float
    checkpoint: float
    streamed: float
    """Samples or frames, which stay in memory unless there is an output."""
    sized_by: tuple[str, str]
    """The arguments that set `memory`, and those that set `streamed`."""

    def require(self, output: StrPath | None) -> None:
        """Refuse the job if memory or disk cannot hold it."""
        held, advice = self.streamed * (output is None), f"lower {self.sized_by[0]}"
        if held > self.memory:
            advice = f"lower {self.sized_by[1]}, or give an output to stream to"
        require_memory(self.memory + held, self.what, advice)
        if output is not None:  # a checkpoint is replaced only when the next is whole
            require_disk(2 * self.checkpoint + DISK_FACTOR * self.streamed, output, self.what)


def free_memory() -> int:
    """The bytes that this process can still take, within its container's limit and `ulimit -v`."""
    import psutil

    process = psutil.Process()
    used, limits = process.memory_info(), [psutil.virtual_memory().available]
    for file in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is none, or it says "max"
            limits.append(int(Path(file).read_text()) - used.rss)
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    return max(0, min(limits))


def require_memory(size: float, what: str, advice: str) -> None:
    if size > NEGLIGIBLE_BYTES and size > (free := free_memory()):
        raise ValueError(
            f"{what} would need {in_units(size)} of memory, and {in_units(free)} is free: {advice}"
        )


def require_disk(size: float, output: StrPath, what: str) -> None:
    """What a cut run of `output` has written so far counts as free."""
    written = sum(file.stat().st_size for file in staging_directory(output).glob("*.*"))
    if size > (free := shutil.disk_usage(Path(output).parent).free + written):
        raise OSError(
            f"{what} would need {in_units(size)} of disk for {output}, and {in_units(free)} is "
            "free: ask for less, or write elsewhere"
        )


def in_units(size: float) -> str:
    """A number of bytes, such as "1.5 GB"."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"

"""What lets a cut job finish: its request, checkpoints and arrays, in a staging directory.

Each file is replaced in one step, and a checkpoint only after the output arrays that it counts on
are on disk. So wherever a job is cut, the directory holds a point that it really passed. A
checkpoint also records the size of each array's file, and is dropped if that is damaged before it.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from . import checksums, netcdf, store, suffixes
from .blocks import aligned
from .disk_arrays import DiskArray, Log, OutputArray

Arrays = dict[str, NDArray[Any]]

INTERVAL = 5.0  # seconds between checkpoints, at least
WRITE_TIMES = 30  # and at least this many times as long as the last took to write
RESULT, FINISHED = "result.nc", "finished"
SUFFIX, SIZES = "tape", "tape sizes"  # of an output array's file, and of its size in a checkpoint
logger = logging.getLogger("lattice")


class Checkpoints:
    """For a job with no output: its arrays are in memory, and no checkpoint is saved."""

    output: Path | None = None

    def __init__(self) -> None:
        self._arrays: dict[str, OutputArray] = {}

    def due(self) -> bool:
        """Whether it is time for a checkpoint."""
        return False

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Make `arrays` the checkpoint called `name`."""

    def load(self, name: str) -> Arrays | None:
        """The checkpoint called `name`, if there is one."""
        return None

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> OutputArray:
        """The output array called `name`, which is made on first use."""
        if name not in self._arrays:
            self._arrays[name] = self._new_array(name, shape, dtype)
        return self._arrays[name]

    def forget(self, prefix: str) -> None:
        """Drop the checkpoints and arrays whose names start with `prefix`."""
        self._arrays = {name: t for name, t in self._arrays.items() if not name.startswith(prefix)}

    def finish(self, result: xr.Dataset, arrays: Mapping[str, OutputArray]) -> xr.Dataset:
        """Deliver `result`. Each variable named in `arrays` was made from that output array."""
        return netcdf.with_checksums(result)

    def _new_array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> OutputArray:
        return OutputArray(shape, dtype)


class FileCheckpoints(Checkpoints):
    """For a job that holds the lock on `output`."""

    output: Path

    def __init__(self, output: store.StrPath, overwrite: bool) -> None:
        super().__init__()
        self.output, self.overwrite = Path(output).absolute(), overwrite
        self.folder = store.staging_directory(self.output)
        self._next = time.monotonic() + INTERVAL
        self._logs: dict[str, Log] = {}

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        began = time.monotonic()
        for log in self._logs.values():
            log.sync()
        sizes = {array: log.size for array, log in self._logs.items()}
        self._save(self.folder / f"{name}.npz", arrays, sizes)
        now = time.monotonic()
        self._next = now + max(INTERVAL, WRITE_TIMES * (now - began))

    def load(self, name: str) -> Arrays | None:
        if not (path := self.folder / f"{name}.npz").exists():
            return None
        return {key: _realigned(array) for key, array in _load(path)[0].items()}

    def forget(self, prefix: str) -> None:
        super().forget(prefix)
        self._logs = {name: log for name, log in self._logs.items() if not name.startswith(prefix)}
        for path in self._files("npz", prefix):
            path.unlink()
        for path in self._files("npz"):
            arrays, sizes = _load(path)
            if sizes.keys() - self._logs.keys():  # or it would seem to have lost those arrays
                self._save(path, arrays, {t: size for t, size in sizes.items() if t in self._logs})
        for path in self._files(SUFFIX, prefix):
            path.unlink()

    def finish(self, result: xr.Dataset, arrays: Mapping[str, OutputArray]) -> xr.Dataset:
        with self._writing(RESULT) as draft:
            store.write(result, draft, arrays)
        (self.folder / FINISHED).write_bytes(checksums.stated(self.folder / RESULT))
        return self.publish()

    def start(self, request: xr.Dataset) -> None:
        """Begin the job of `request`, with nothing from before."""
        self.forget("")
        stamp = store.stamp("checkpoint")
        with self._writing(store.REQUEST) as draft:
            store.write(request.assign_attrs(stamp, overwrite=int(self.overwrite)), draft)

    def reopen(self) -> None:
        """Take up the arrays of a cut job, and drop the checkpoints that count on damaged parts."""
        needs = {path: _load(path)[1] for path in self._files("npz")}
        for name in {name for sizes in needs.values() for name in sizes}:
            size = max(sizes.get(name, 0) for sizes in needs.values())
            log = self._logs[name] = Log(self.folder / f"{name}.{SUFFIX}", size)
            if log.size < size:
                logger.warning("%s is damaged: its part of the job is drawn again", log.path)
        for path, sizes in needs.items():
            if any(self._logs[name].size < size for name, size in sizes.items()):
                path.unlink()

    def is_finished(self, request: xr.Dataset) -> bool:
        """Whether the job was cut when its result was whole, here or already in its place."""
        marker, result = self.folder / FINISHED, self.folder / RESULT
        result = result if result.exists() else self.output
        if not (marker.exists() and result.exists()):
            return False
        try:
            store.load(result, "samples", most=0).close()
        except checksums.DamagedFileError:
            return False
        # The output may be an older result, which only the checksum tells. Format 1 has none.
        return request.format_version == 1 or marker.read_bytes() == checksums.stated(result)

    def publish(self) -> xr.Dataset:
        """Move the finished result into place, unless that is done, and clear the checkpoints."""
        if (self.folder / RESULT).exists():
            store.check_output(self.output, self.overwrite)
            (self.folder / RESULT).replace(self.output)
        self.forget("")
        store.clear(self.folder)
        return store.load(self.output, "samples")

    def _files(self, suffix: str, prefix: str = "") -> list[Path]:
        return sorted(self.folder.glob(f"{prefix}*.{suffix}"))

    def _save(self, path: Path, arrays: Mapping[str, Any], sizes: dict[str, int]) -> None:
        with self._writing(path.name) as draft:
            with draft.open("wb") as file:
                np.savez(file, **arrays, **nest(**{SIZES: sizes}))
            checksums.append(draft)

    def _writing(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return store.replacing(self.folder / name, self.folder / store.DRAFT)

    def _new_array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> OutputArray:
        if name not in self._logs:
            self._logs[name] = Log(self.folder / f"{name}.{SUFFIX}")
        return DiskArray(shape, dtype, self._logs[name])


@contextlib.contextmanager
def begin(
    output: store.StrPath | None, overwrite: bool, request: Callable[[], xr.Dataset]
) -> Iterator[Checkpoints]:
    """The checkpoints of a new job. `request()` gives all that it takes to start it again."""
    if output is None:
        yield Checkpoints()
        return
    suffixes.refuse_other_format(Path(output))
    with store.claim(output, overwrite) as folder, _advising(output):
        checkpoints = FileCheckpoints(output, overwrite)
        checkpoints.start(request())
        try:
            yield checkpoints
        except Exception as error:
            # An error in the job itself would only come again. What was computed is kept anyway.
            if not isinstance(error, OSError | MemoryError) and not any(folder.glob("*.npz")):
                store.clear(folder)
            raise


def resume(
    output: store.StrPath, go_on: Callable[[xr.Dataset, Checkpoints], xr.Dataset]
) -> xr.Dataset:
    """Finish the job on `output` by `go_on(request, checkpoints)`, or load it if it is done.

    A job that another version began starts afresh, since its checkpoints may not replay.
    """
    if store.staging_directory(output).is_dir():
        with store.locked(output) as folder, _advising(output):
            if (folder / store.REQUEST).exists():
                request = store.load(folder / store.REQUEST, "checkpoint", most=np.inf)
                checkpoints = FileCheckpoints(output, bool(request.attrs["overwrite"]))
                if checkpoints.is_finished(request):
                    return checkpoints.publish()
                store.check_output(output, checkpoints.overwrite)
                if store.is_current(request):
                    checkpoints.reopen()
                else:
                    logger.warning("another version began %s: it starts afresh", output)
                    checkpoints.start(request)
                return go_on(request, checkpoints)
            if any(file.suffix in (".npz", f".{SUFFIX}") for file in folder.iterdir()):
                raise FileNotFoundError(f"{folder / store.REQUEST} is missing: start the run again")
    if not Path(output).exists():
        raise FileNotFoundError(f"there is nothing to resume at {output}: start the run")
    return store.load(output, "samples")


def nest(**groups: Mapping[str, Any]) -> dict[str, Any]:
    """Several sets of arrays as one checkpoint."""
    return {f"{group}/{key}": a for group, arrays in groups.items() for key, a in arrays.items()}


def part(checkpoint: Arrays, group: str) -> Arrays:
    """One of the sets that `nest` put together."""
    prefix = f"{group}/"
    return {key.removeprefix(prefix): a for key, a in checkpoint.items() if key.startswith(prefix)}


@contextlib.contextmanager
def _advising(output: store.StrPath) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError, MemoryError) as error:
        if (store.staging_directory(output) / store.REQUEST).exists():
            error.add_note(f"To finish the run: fluxlite resume {output}")
        raise


def _load(path: Path) -> tuple[Arrays, dict[str, int]]:
    """The arrays of a checkpoint, and the size that each output array then had."""
    checksums.verify(path, "delete it, and resume to draw that part again")
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    sizes = {name: int(size) for name, size in part(arrays, SIZES).items()}
    return {key: array for key, array in arrays.items() if not key.startswith(SIZES)}, sizes


def _realigned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy on a cache line. It keeps the order in memory, on which a sum's rounding depends."""
    if not array.flags.c_contiguous:
        return _realigned(array.T).T
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy

"""What lets a cut job finish: its request, checkpoints and tapes, in the output's workshop.

Each file is replaced in one step, and a checkpoint only after the tapes that it counts on are on
disk. So wherever a job is cut, its workshop holds a point that it really passed.
"""

import contextlib
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from . import store
from .blocks import aligned
from .tapes import FileTape, Tape, write_with_tapes

Arrays = dict[str, NDArray[Any]]

INTERVAL = 5.0  # seconds between checkpoints, at least
PATIENCE = 30  # and at least this many times as long as the last took to write
RESULT, FINISHED = "result.nc", "finished"


class Journal:
    """The journal of a job with no output: tapes are in memory, and no checkpoint is kept."""

    output: Path | None = None

    def __init__(self) -> None:
        self._tapes: dict[str, Tape] = {}

    def due(self) -> bool:
        """Whether it is time for a checkpoint."""
        return False

    def keep(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Make `arrays` the checkpoint called `name`."""

    def recall(self, name: str) -> Arrays | None:
        """The checkpoint called `name`, if there is one."""
        return None

    def tape(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Tape:
        """The tape called `name`, which is made on first use."""
        if name not in self._tapes:
            self._tapes[name] = self._new_tape(name, shape, dtype)
        return self._tapes[name]

    def forget(self, prefix: str) -> None:
        """Drop the checkpoints and tapes whose names start with `prefix`."""
        self._tapes = {name: t for name, t in self._tapes.items() if not name.startswith(prefix)}

    def finish(self, result: xr.Dataset, tapes: Mapping[str, Tape]) -> xr.Dataset:
        """Deliver `result`. Each variable named in `tapes` was made of that tape's `array`."""
        return result

    def _new_tape(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Tape:
        return Tape(shape, dtype)


class FileJournal(Journal):
    """The journal of a job that holds the lock on `output`."""

    output: Path

    def __init__(self, output: store.StrPath, overwrite: bool) -> None:
        super().__init__()
        self.output, self.overwrite = Path(output).absolute(), overwrite
        self.folder = store.workshop(self.output)
        self._next = time.monotonic() + INTERVAL

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def keep(self, name: str, arrays: Mapping[str, Any]) -> None:
        began = time.monotonic()
        for tape in self._tapes.values():
            assert isinstance(tape, FileTape)
            tape.sync()
        with self.writing(f"{name}.npz") as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        now = time.monotonic()
        self._next = now + max(INTERVAL, PATIENCE * (now - began))

    def recall(self, name: str) -> Arrays | None:
        if not (path := self.folder / f"{name}.npz").exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return {key: _realigned(array) for key, array in arrays.items()}
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise store.DamagedFileError(
                f"the checkpoint {path} is damaged: delete it, and resume from the start"
            ) from error

    def forget(self, prefix: str) -> None:
        super().forget(prefix)
        for file in self.folder.glob(f"{prefix}*"):
            file.unlink()

    def finish(self, result: xr.Dataset, tapes: Mapping[str, Tape]) -> xr.Dataset:
        with self.writing(RESULT) as draft:
            write_with_tapes(result, tapes, draft)
        (self.folder / FINISHED).touch()
        return self.publish()

    def publish(self) -> xr.Dataset:
        """Move the finished result into place, unless that is done, and close the journal."""
        if (self.folder / RESULT).exists():
            store.check_output(self.output, self.overwrite)
            (self.folder / RESULT).replace(self.output)
        store.clear(self.folder)
        return store.load(self.output, "samples")

    def writing(self, name: str) -> contextlib.AbstractContextManager[Path]:
        return store.replacing(self.folder / name, self.folder / store.DRAFT)

    def _new_tape(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Tape:
        return FileTape(shape, dtype, self.folder / f"{name}.tape")


@contextlib.contextmanager
def begin(
    output: store.StrPath | None, overwrite: bool, request: Callable[[], xr.Dataset]
) -> Iterator[Journal]:
    """The journal for a new job. `request()` must give all that it takes to start it again."""
    if output is None:
        yield Journal()
        return
    with store.claim(output, overwrite) as folder, _advising(output):
        journal = FileJournal(output, overwrite)
        with journal.writing(store.REQUEST) as draft:
            stamp = store.stamp("checkpoint")
            store.write(request().assign_attrs(stamp, overwrite=int(overwrite)), draft)
        try:
            yield journal
        except Exception as error:
            # A fault in the job itself would only come again. What was computed is kept anyway.
            if not isinstance(error, OSError | MemoryError) and not any(folder.glob("*.npz")):
                store.clear(folder)
            raise


def resume(output: store.StrPath, go_on: Callable[[xr.Dataset, Journal], xr.Dataset]) -> xr.Dataset:
    """Finish the job on `output` by `go_on(request, journal)`, or load its result if it is done."""
    if store.workshop(output).is_dir():
        with store.locked(output) as folder, _advising(output):
            if (folder / store.REQUEST).exists():
                request = store.load(folder / store.REQUEST, "checkpoint", most=np.inf)
                journal = FileJournal(output, bool(request.attrs["overwrite"]))
                if (folder / FINISHED).exists():
                    return journal.publish()
                store.check_output(output, journal.overwrite)
                return go_on(request, journal)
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
        if (store.workshop(output) / store.REQUEST).exists():
            error.add_note(f"To finish the run: fluxlite resume {output}")
        raise


def _realigned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy on a cache line. It keeps the order in memory, on which a sum's rounding depends."""
    if not array.flags.c_contiguous:
        return _realigned(array.T).T
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy

"""netCDF files: written whole or not at all, by one writer, and read with their version checked."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from . import checks

FORMAT_VERSION = 1
LAZY_BYTES = 2**26
DRAFT, LOCK, REQUEST = "draft.nc", "lock", "request.nc"  # in an output's workshop

StrPath = str | os.PathLike[str]

NETCDF = threading.RLock()
"""Held round every use of the netCDF library, which crashes under threads, and during a fork."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=NETCDF.acquire, after_in_parent=NETCDF.release, after_in_child=NETCDF.release
    )


class DamagedFileError(ValueError):
    """A file that cannot be read at all."""


def stamp(kind: str) -> dict[str, str | int]:
    """The attributes that say what a file holds ("samples", "score", …), and in which format."""
    return {"format": f"fluxlite-{kind}", "format_version": FORMAT_VERSION}


def workshop(path: StrPath) -> Path:
    """The folder that holds the lock, the checkpoints and the draft until `path` is finished."""
    return Path(f"{checks.path('path', path)}.partial")


def check_output(path: StrPath, overwrite: bool = False) -> None:
    """Refuse, before any work is done, a `path` that could not or must not be written."""
    path = checks.path("output", path)
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"cannot write {path}: it is no ordinary file")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: choose another name, or ask to overwrite it")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def locked(path: StrPath) -> Iterator[Path]:
    """Be the only writer of `path`, and yield its workshop. That stays only if it holds a run."""
    import filelock

    folder = workshop(path).absolute()
    names = {file.name for file in folder.glob("*")}
    if folder.is_file() or (names and names.isdisjoint({LOCK, REQUEST})):
        raise FileExistsError(f"cannot write {path}: {folder} is in the way")
    folder.mkdir(exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except (filelock.Timeout, FileNotFoundError):
        raise BlockingIOError(
            f"another run is writing {path}: wait for it, or choose another name"
        ) from None
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # the next writer may be here as soon as the lock goes
            if not (folder / REQUEST).exists():
                clear(folder)
                (folder / LOCK).unlink()
                folder.rmdir()
        lock.release()


@contextlib.contextmanager
def claim(path: StrPath, overwrite: bool) -> Iterator[Path]:
    """`locked`, for a fresh start: only `overwrite` lets it replace a result or a cut run."""
    check_output(path, overwrite)
    with locked(path) as folder:
        check_output(path, overwrite)  # another writer may have finished just now
        if (folder / REQUEST).exists() and not overwrite:
            raise FileExistsError(
                f"{path} has an unfinished run: finish it with `fluxlite resume {path}`, "
                "or ask to overwrite it"
            )
        clear(folder)
        yield folder


def clear(folder: Path) -> None:
    """Empty a workshop but for its lock. The request goes first, as the rest is void without it."""
    (folder / REQUEST).unlink(missing_ok=True)
    for file in folder.iterdir():
        if file.name != LOCK:
            file.unlink()


@contextlib.contextmanager
def replacing(path: StrPath, draft: Path) -> Iterator[Path]:
    """Yield `draft` to be written, then make it `path` in one step."""
    try:
        draft.unlink(missing_ok=True)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except RuntimeError as error:  # all that netCDF says of a full disk
        raise OSError(f"cannot write {path} ({error}): the disk may be full") from error
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Hold the netCDF lock, and put off Ctrl-C, which can leave xarray's own locks taken."""
    with NETCDF:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            yield
            return
        pressed = []
        signal.signal(signal.SIGINT, lambda *args: pressed.append(args))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if pressed:
                handler(*pressed[0])


def write(dataset: xr.Dataset, path: Path) -> None:
    """Write `dataset` straight to `path`, which should be a draft."""
    with _undisturbed():
        dataset.to_netcdf(path, engine="netcdf4")


def save(dataset: xr.Dataset, path: StrPath, overwrite: bool = False) -> None:
    """Write `dataset` beside `path`, then move it into place."""
    with claim(path, overwrite) as folder, replacing(path, folder / DRAFT) as draft:
        write(dataset, draft)


def load(path: StrPath, *kinds: str, most: float | None = None) -> xr.Dataset:
    """Read a file of one of these `kinds`. A variable of over `most` bytes is read on first use."""
    if not checks.path("path", path).is_file():
        cut = (workshop(path) / REQUEST).exists()
        cause = f"is unfinished: run `fluxlite resume {path}`" if cut else "is no file"
        raise FileNotFoundError(f"{path} {cause}")
    with _undisturbed():
        try:
            with contextlib.ExitStack() as closing:
                dataset = closing.enter_context(xr.open_dataset(path, engine="netcdf4"))
                _check_stamp(dataset, path, kinds)
                for variable in dataset.variables.values():
                    if variable.nbytes <= (LAZY_BYTES if most is None else most):
                        variable.load()
                    else:
                        closing.pop_all()
        except PermissionError:
            raise
        except (OSError, RuntimeError, AttributeError) as error:
            raise DamagedFileError(f"{path} is truncated, damaged or no netCDF file") from error
    return dataset


def _check_stamp(dataset: xr.Dataset, path: StrPath, kinds: tuple[str, ...]) -> None:
    found, version = str(dataset.attrs.get("format")), dataset.attrs.get("format_version")
    if not found.startswith("fluxlite-") or not str(version).isdigit():
        raise ValueError(f"{path} is not a fluxlite file: it has no format stamp")
    if int(str(version)) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer fluxlite-nb; "
            f"this one reads up to {FORMAT_VERSION}: upgrade it"
        )
    if (kind := found.removeprefix("fluxlite-")) not in kinds:
        raise ValueError(f"{path} is a {kind} file, not a {' or '.join(kinds)} file")

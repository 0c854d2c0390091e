"""netCDF files: written whole or not at all, by one writer, and checked when they are read."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import xarray as xr

import lattice

from . import checks, checksums, netcdf, suffixes
from .disk_arrays import OutputArray, copy_arrays

FORMAT_VERSION = 2
VERSION = "fluxlite_version"  # the attribute for the package's version, which format 1 lacks
LAZY_BYTES = 2**26
DRAFT, LOCK, REQUEST = "draft.nc", "lock", "request.nc"  # in an output's staging directory

StrPath = str | os.PathLike[str]


def stamp(kind: str) -> dict[str, str | int]:
    """The attributes that say what a file holds ("samples", "score", …), and what made it."""
    return {
        "format": f"fluxlite-{kind}",
        "format_version": FORMAT_VERSION,
        VERSION: lattice.__version__,
    }


def is_current(dataset: xr.Dataset) -> bool:
    """Whether this version of the package made `dataset`."""
    return dataset.attrs.get(VERSION) == lattice.__version__


def staging_directory(path: StrPath) -> Path:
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
    """Be the only writer of `path`, and yield its staging directory, kept if it holds a run."""
    import filelock

    folder = staging_directory(path).absolute()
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
    """Empty a staging directory but for its lock. The request, which the rest needs, goes first."""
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


def write(dataset: xr.Dataset, path: Path, arrays: Mapping[str, OutputArray] | None = None) -> None:
    """Write `dataset` straight to `path`, which should be a draft, with its checksums.

    The variables named in `arrays` are taken from there.
    """
    rest = netcdf.with_checksums(dataset.drop_vars(arrays or ()).copy())
    with netcdf.uninterrupted():
        rest.to_netcdf(path, engine="netcdf4")
    if arrays:
        copy_arrays(dataset, arrays, path)
    checksums.append(path)


def save(dataset: xr.Dataset, path: StrPath, overwrite: bool = False) -> None:
    """Write `dataset` beside `path`, then move it into place."""
    suffixes.refuse_other_format(checks.path("path", path))
    with claim(path, overwrite) as folder, replacing(path, folder / DRAFT) as draft:
        write(dataset, draft)


def load(path: StrPath, *kinds: str, most: float | None = None) -> xr.Dataset:
    """Read a file of one of these `kinds`. A variable of over `most` bytes is read on first use."""
    if not checks.path("path", path).is_file():
        cut = (staging_directory(path) / REQUEST).exists()
        cause = f"is unfinished: run `fluxlite resume {path}`" if cut else "is no file"
        raise FileNotFoundError(f"{path} {cause}")
    if checksums.is_expected(Path(path)):
        checksums.verify(Path(path), "restore it from a copy, or make it again")
    with netcdf.reading(path), contextlib.ExitStack() as closing:
        dataset = closing.enter_context(xr.open_dataset(path, engine=netcdf.Reader))
        _check_stamp(dataset, path, kinds)
        for variable in dataset.variables.values():
            if variable.nbytes <= (LAZY_BYTES if most is None else most):
                variable.load()
            else:
                closing.pop_all()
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

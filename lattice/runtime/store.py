"""netCDF files, written whole or not at all."""

import os
import tempfile
from pathlib import Path

import xarray as xr

FORMAT_VERSION = 1

StrPath = str | os.PathLike[str]


def stamp(kind: str) -> dict[str, str | int]:
    """The attributes that say what a file holds ("samples", "score", …), and in which format."""
    return {"format": f"fluxlite-{kind}", "format_version": FORMAT_VERSION}


def check_output(path: StrPath, overwrite: bool = False) -> None:
    """Refuse, before any work is done, a `path` that could not or must not be written."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: choose another name, or ask to overwrite it")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None


def save(dataset: xr.Dataset, path: StrPath, overwrite: bool = False) -> None:
    """Write `dataset` beside `path`, then move it into place."""
    check_output(path, overwrite)
    with tempfile.TemporaryDirectory(dir=Path(path).parent, prefix=".fluxlite-") as folder:
        draft = Path(folder, "draft.nc")
        dataset.to_netcdf(draft, engine="netcdf4")
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def load(path: StrPath, kind: str) -> xr.Dataset:
    """Read a file of this `kind`."""
    dataset = xr.load_dataset(path, engine="netcdf4")
    if dataset.attrs.get("format") != stamp(kind)["format"]:
        raise ValueError(f"{path} is not a fluxlite {kind} file")
    if dataset.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer fluxlite-nb: upgrade to read it")
    return dataset

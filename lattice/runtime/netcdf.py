"""The netCDF library, made safe under threads and Ctrl-C, with checksums and plain errors."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from .checksums import DamagedFileError

# Fletcher's sum of a block of zeros is zero, so only zlib notices a chunk that was wiped whole.
ENCODING = {"fletcher32": True, "zlib": True, "complevel": 1, "contiguous": False}

LOCK = threading.RLock()
"""Held round every use of the netCDF library, which crashes under threads, and during a fork."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


def with_checksums(dataset: xr.Dataset) -> xr.Dataset:
    """`dataset`, set in place so that `to_netcdf` compresses and checksums all that it can."""
    for variable in dataset.variables.values():
        if variable.ndim and variable.dtype.kind not in "OSUT":
            variable.encoding = variable.encoding | ENCODING
    return dataset


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold the netCDF lock, and put off Ctrl-C, which can leave xarray's own locks taken."""
    with LOCK:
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


@contextlib.contextmanager
def reading(path: Any) -> Iterator[None]:
    """`uninterrupted`, and name a file that cannot be read. The library only says "HDF error"."""
    with uninterrupted():
        try:
            yield
        except PermissionError:
            raise
        except (OSError, RuntimeError, AttributeError, KeyError, UnicodeError) as error:
            raise DamagedFileError(f"{path} is truncated, damaged or no netCDF file") from error


class Reader(BackendEntrypoint):
    """The engine "netcdf4", but a variable that is read later is also read under `reading`."""

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        dataset = xr.open_dataset(filename_or_obj, engine="netcdf4", cache=False)
        for name, variable in dataset.variables.items():
            if name not in dataset.indexes:
                later = _Later(variable.copy(deep=False), filename_or_obj)
                variable.data = indexing.LazilyIndexedArray(later)
        return dataset


class _Later(BackendArray):
    """A variable that is still on disk."""

    def __init__(self, variable: xr.Variable, path: Any) -> None:
        self.variable, self.path = variable, path
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        with reading(self.path):
            return self.variable[key].values

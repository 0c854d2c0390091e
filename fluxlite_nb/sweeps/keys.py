"""Names for cells, which change whenever anything that decides a cell's result does."""

import dataclasses
import functools
import hashlib
import inspect
import pickle
import uuid
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from lattice.graphs import Graph, Lattice
from lattice.models import Model

OWN_PACKAGES = ("fluxlite_nb", "lattice")


def key_of(thing: Any) -> str:
    """A hash of the content of `thing`, which is the same in every process."""
    return hashlib.sha256(repr(_content(thing, ())).encode()).hexdigest()[:20]


def _content(thing: Any, within: tuple[int, ...]) -> Any:
    """`thing` as nested lists of text. `within` holds the ids of the objects that contain it."""
    thing = getattr(thing, "py_func", thing)
    if thing is None or isinstance(thing, str | bytes | int | float | Lattice):
        return repr(thing)
    if inspect.ismodule(thing):
        return thing.__name__
    if id(thing) in within:
        return "itself"
    if isinstance(thing, np.ndarray | np.generic) and thing.dtype != object:
        return [str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).hexdigest()]
    if (parts := _parts(thing)) is None:
        return _pickled(thing)
    contents = [_content(part, (*within, id(thing))) for part in parts]
    unordered = isinstance(thing, Mapping | set | frozenset)
    return [type(thing).__name__, sorted(contents, key=repr) if unordered else contents]


def _parts(thing: Any) -> Any:
    """What `thing` is made of, without what it merely caches; None if that is not known."""
    match thing:
        case Mapping():
            return thing.items()
        case list() | tuple() | set() | frozenset():
            return thing
        case Graph():
            return thing.n_sites, thing.edges
        case Model():
            return thing.graph, thing.beta, thing.states, thing.coupling, thing.field
        case functools.partial():
            return thing.func, thing.args, thing.keywords
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names
        case FunctionType():
            return _function_parts(thing)
    if inspect.ismethod(thing):
        return thing.__func__, thing.__self__
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return [*(getattr(thing, f.name) for f in dataclasses.fields(thing)), _methods(thing)]
    return None


def _function_parts(function: FunctionType) -> list[Any]:
    """A user's function is its code and all that it names. Those of libraries go by name."""
    if _is_installed(function):
        return [function.__module__, function.__name__]
    scope = function.__globals__
    named = {name: scope[name] for name in _names(function.__code__) if name in scope}
    closed = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, closed, named, vars(function)]


def _is_installed(function: FunctionType) -> bool:
    ours = str(function.__module__).partition(".")[0] in OWN_PACKAGES
    return ours or "site-packages" in function.__code__.co_filename


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _methods(thing: Any) -> list[FunctionType]:
    """The methods that a user wrote for the class of `thing`, or for `thing` if it is a class."""
    members = vars(thing if isinstance(thing, type) else type(thing)).values()
    written = (m for m in members if isinstance(m, FunctionType) and not _is_installed(m))
    return [method for method in written if method.__name__ in ("__call__", "forward", "changes")]


def _pickled(thing: Any) -> list[Any]:
    """Any other object goes by its pickle. One that has none never matches an earlier cell."""
    try:
        state = hashlib.sha256(pickle.dumps(thing, protocol=5)).hexdigest()
    except Exception:
        state = uuid.uuid4().hex
    return [state, [_content(method.__code__, ()) for method in _methods(thing)]]

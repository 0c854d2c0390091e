"""The decorators that all compiled code uses."""

import contextlib
import functools
import hashlib
import inspect
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-add is the only liberty taken: full fastmath breaks rounding tricks and NaN checks.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
INLINED: Any = {"forceinline": True, **OPTIONS}

_register = functools.cache(register_jitable(**INLINED))


def formula(function: Function) -> Function:
    """Let kernels call `function`, inlined. From Python it stays a plain function."""
    return _register(function)


def borrowing_formula(function: Function) -> Function:
    """A `formula` that counts no references to the arrays it is given, and so cannot make any.

    In an inner loop with branches, the counting would cost more than the arithmetic.
    """
    return register_jitable(_nrt=False, **INLINED)(function)


def kernel(function: Callable[..., Any], cache: bool = True) -> Callable[..., Any]:
    """Compile `function` on first use, to run without the GIL, and cache it on disk."""
    compiled = numba.njit(nogil=True, **OPTIONS)(name_after_callees(function))
    if cache:
        with contextlib.suppress(RuntimeError):  # nowhere to write: compile in every process
            compiled.enable_caching()
    return compiled


def name_after_callees(function: Function) -> Function:
    """Make Numba's cache, which goes by a function's name and file, notice edits to its callees."""
    function.__qualname__ += "_" + _fingerprint(function)
    return function


def _fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the names, source files and constants of all that `function` can reach."""
    reached: dict[Any, None] = {}
    constants = []
    pending: list[Any] = [function]
    while pending:
        item = pending.pop()
        item = getattr(item, "py_func", item)
        if inspect.isfunction(item) and item not in reached:
            reached[item] = None
            pending += [item.__globals__.get(name) for name in item.__code__.co_names]
            pending += [cell.cell_contents for cell in item.__closure__ or ()]
        elif isinstance(item, numbers.Number):
            constants.append(str(item))
    files = {Path(item.__code__.co_filename) for item in reached}
    files |= {Path(__file__).with_name(name) for name in ("jit.py", "lanes.py", "lane_math.py")}
    digest = hashlib.sha256(" ".join([*(item.__name__ for item in reached), *constants]).encode())
    for file in sorted(filter(Path.is_file, files)):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]

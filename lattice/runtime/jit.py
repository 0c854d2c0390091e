"""The decorators that all compiled code uses."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from .fingerprint import fingerprint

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


def subroutine(function: Function) -> Function:
    """A `borrowing_formula` that is called, not inlined, since it is long or has many callers."""
    return register_jitable(_nrt=False, **OPTIONS)(function)


def kernel(function: Callable[..., Any], cache: bool = True) -> Callable[..., Any]:
    """Compile `function` on first use, to run without the GIL, and cache it on disk."""
    return cache_by_callees(numba.njit(nogil=True, **OPTIONS)(function), cache)


def small_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `kernel` that keeps the GIL: one so short that winning the GIL back would take longer.

    It stands in for a run of NumPy calls on small arrays, each of which costs about 1 µs.
    """
    return cache_by_callees(numba.njit(**OPTIONS)(function))


def cache_by_callees(dispatcher: Any, cache: bool = True) -> Any:
    """Make Numba's cache, which goes by a function's name and file, notice edits to its callees.

    The name gains their fingerprint on first use, since a callee may be defined after its caller.
    """
    compile_for = dispatcher.compile

    @functools.cache
    def prepare() -> None:
        dispatcher.py_func.__qualname__ += "_" + fingerprint(dispatcher.py_func)
        if cache:
            with contextlib.suppress(RuntimeError):  # nowhere to write: compile in every process
                dispatcher.enable_caching()

    def prepare_and_compile(signature: Any) -> Any:
        with global_compiler_lock:
            prepare()
        return compile_for(signature)

    dispatcher.compile = prepare_and_compile
    return dispatcher

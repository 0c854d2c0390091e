import os
import subprocess
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
from numba.extending import overload

from lattice.runtime.fingerprint import fingerprint

HELPERS = """
SIZE = 64
SHAPE = (2, (3, 4))
TABLE = np.arange(2000)
KIND = np.float32

class Pair(NamedTuple):
    left: int
    right: int

def inner(x):
    return x + 1

def outer(x, by=SIZE):
    return inner(x) * by

def stub(x): ...

@overload(stub)
def choose(x):
    return lambda x: inner(x)
"""
CALLEE, CONSTANT = ("x + 1", "x - 1"), ("64", "32")


def fingerprint_of(source, helpers):
    """Of the function `loop` in `source`, which sees the module of `helpers` and its names."""
    module, package = ModuleType("helpers"), ModuleType("package")
    vars(module).update(np=np, NamedTuple=NamedTuple, overload=overload)
    exec(helpers, vars(module))
    package.helpers = module
    names = vars(module) | {"helpers": module, "package": package}
    exec(source, names)
    return fingerprint(names["loop"])


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        ("def loop(x): return outer(x)", CALLEE),
        ("def loop(x): return helpers.outer(x)", CALLEE),
        ("def loop(x): return package.helpers.outer(x)", CALLEE),
        ("def loop(x): return (lambda y: helpers.inner(y))(x)", CALLEE),
        ("loop = (lambda module: lambda x: module.inner(x))(helpers)", CALLEE),
        ("def loop(x, then=inner): return then(x)", CALLEE),
        ("def loop(x): return stub(x)", CALLEE),
        ("def loop(x): return SIZE", CONSTANT),
        ("def loop(x): return helpers.SIZE", CONSTANT),
        ("def loop(x): return outer(x)", CONSTANT),
        ("def loop(x): return SHAPE[1][x]", ("(3, 4)", "(3, 5)")),
        ("def loop(x): return TABLE[x]", ("arange(2000)", "arange(2000) % 1999")),
        ("def loop(x): return KIND(x)", ("float32", "float64")),
        ("def loop(x: Pair): return x.left", ("left: int\n    right", "right: int\n    left")),
    ],
)
def test_the_fingerprint_follows_all_that_a_kernel_reaches(source, edit):
    before = fingerprint_of(source, HELPERS)
    assert fingerprint_of(source, HELPERS + "\nUNUSED = 1") == before
    assert fingerprint_of(source, HELPERS.replace(*edit)) != before


PROGRAM = """
import callee
from lattice.runtime.jit import formula, kernel

@kernel
def loop(x):
    return defined_later(x)

@formula
def defined_later(x):
    return callee.scale(x)

print(loop(1), sum(loop.stats.cache_hits.values()))
"""


def test_a_kernel_compiles_again_after_an_edit_to_a_module_that_it_calls(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def value_and_cache_hits(factor):
        (tmp_path / "callee.py").write_text(
            f"from lattice.runtime.jit import formula\nscale = formula(lambda x: {factor} * x)"
        )
        command = [sys.executable, "-B", tmp_path / "program.py"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(command, env=environment, text=True).split()

    assert [value_and_cache_hits(k) for k in (2, 2, 3)] == [["2", "0"], ["2", "1"], ["3", "0"]]

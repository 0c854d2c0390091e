"""Models, scores and controls from plain values, as the command line and sweeps name them."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lattice as lat
from lattice.graphs import BONDS, Graph
from lattice.models import Model
from lattice.runtime import checks, store

from .controls.named import HEU, VCG
from .scores.patch import load_score
from .scores.training import Untrained

AXES = {"chain": 1, "cubic": 3}  # other kinds have two


def build_run(settings: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The target, score and options of `sample`."""
    rest = dict(settings)
    target = rest.pop("target", None) or call_with(build_model, rest)
    score, train_beta = rest.pop("score", None), rest.pop("train_beta", None)
    if train_beta is not None:
        if score is not None:
            raise ValueError("give either a score or train_beta, not both")
        score = Untrained.for_target(target, train_beta)
    elif isinstance(score, str | os.PathLike):
        score = load_score(score)
    rest["control"] = call_with(build_control, rest)
    if rest.get("finish") == "none":
        rest["finish"] = None
    return target, score, rest


def call_with(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    """Take the arguments of `function` out of `settings`, and call it with them."""
    names = [name for name in inspect.signature(function).parameters if name in settings]
    return function(**{name: settings.pop(name) for name in names})


def build_graph(name: str | int, periodic: bool = True) -> Graph:
    """The lattice called "16x16", "8x8x8", "triangular:12x6" or "chain:100". "16" is 16x16."""
    match = re.fullmatch(r"(?:([a-z]+):)?(\d+(?:[x×]\d+)*)", str(name).lower().replace(" ", ""))
    if match is None:
        raise ValueError(f"lattice must look like 16x16, 8x8x8 or triangular:12x6, got {name!r}")
    sides = [int(side) for side in re.split("[x×]", match[2])]
    kind = checks.choice(
        "the lattice's kind", match[1] or ("cubic" if len(sides) > 2 else "square"), BONDS
    )
    if len(sides) not in (1, axes := AXES.get(kind, 2)):
        raise ValueError(f"a {kind} lattice has {axes} side(s), got {name!r}")
    return getattr(lat, kind)(*sides, periodic=checks.choice("periodic", periodic, (True, False)))


def build_model(
    *,
    beta: Any = None,
    lattice: str | int | None = None,
    periodic: bool | None = None,
    coupling: Any = 1.0,
    field: Any = 0.0,
    states: int | None = None,
    coupling_file: store.StrPath | None = None,
    coupling_format: str | None = None,
    first_site: int | None = None,
) -> Model:
    """An Ising model, or with `states` a Potts model. `coupling` scales a file's couplings."""
    if lattice is not None and coupling_file is None:
        _refuse("a coupling file", coupling_format=coupling_format, first_site=first_site)
        graph = build_graph(lattice, True if periodic is None else periodic)
    elif lattice is None and coupling_file is not None:
        _refuse("a lattice", periodic=periodic)
        read = lat.read_ising(coupling_file, beta, coupling_format or "gset", first_site=first_site)
        graph, coupling = read.graph, checks.number("coupling", coupling) * read.coupling
    else:
        raise ValueError("give either a lattice, such as 16x16, or a coupling file")
    if states is None:
        return lat.Ising(graph, beta, coupling, field)
    return lat.Potts(graph, beta, states, coupling, field)


def _refuse(owner: str, **settings: Any) -> None:
    for name, value in settings.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} applies only to {owner}: leave it out")


def build_control(
    control: Any = "auto",
    bases: str | Sequence[str] | None = None,
    damping: float | None = None,
    penalty: float | None = None,
) -> Any:
    """`control`, as an object if any of its options is given."""
    options: dict[str, Any] = {"bases": bases, "damping": damping, "penalty": penalty}
    given = {name: value for name, value in options.items() if value is not None}
    if not given:
        return control
    if control == "vcg":
        return VCG(**given)
    if control == "heu" and list(given) == ["damping"]:
        return HEU(**given)
    raise ValueError(f"control {control!r} takes no {' or '.join(given)}: use control 'vcg'")

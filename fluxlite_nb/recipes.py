"""Models, scores and controls from plain values, as the command line and sweeps name them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import lattice as lat
from lattice.graphs import Graph
from lattice.models import Model
from lattice.runtime import checks, store

from .options import control_with
from .scores.patch import load_score
from .scores.training import Untrained

# Each kind of lattice, and how many sides it has.
LATTICES: dict[str, tuple[Callable[..., Graph], int]] = {
    "chain": (lat.chain, 1),
    "square": (lat.square, 2),
    "triangular": (lat.triangular, 2),
    "honeycomb": (lat.honeycomb, 2),
    "cubic": (lat.cubic, 3),
}
MODEL_KEYS = {"beta", "lattice", "periodic", "coupling", "field", "states"}
MODEL_KEYS |= {"coupling_file", "coupling_format", "first_site"}
SHARED_KEYS = {"chains", "moves", "budget", "rng", "seed", "device"}
KEYS = {
    "sample": {"score", "train_beta", "control", "bases", "damping", "penalty", "scheme", "finish"}
    | {"path", "particles", "steps", "tolerance", "ess_threshold", "record", *SHARED_KEYS},
    "reference": {"samples", "burn_in", "thin", *SHARED_KEYS},
}
"""What a cell of a sweep may set for each sampler, besides its model."""


def build_run(settings: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The target, score and options of `sample`."""
    rest = dict(settings)
    target = rest.pop("target", None) or take_model(rest)
    score, train_beta = rest.pop("score", None), rest.pop("train_beta", None)
    if train_beta is not None:
        if score is not None:
            raise ValueError("give either a score or train_beta, not both")
        score = Untrained.for_target(target, train_beta)
    elif isinstance(score, str | os.PathLike):
        score = load_score(score)
    parameters = (rest.pop(key, None) for key in ("bases", "damping", "penalty"))
    rest["control"] = control_with(rest.get("control", "auto"), *parameters)
    if rest.get("finish") == "none":
        rest["finish"] = None
    return target, score, rest


def take_model(settings: dict[str, Any]) -> Model:
    """The model that `settings` describe. Its keys are taken out of them."""
    return build_model(**{key: settings.pop(key) for key in MODEL_KEYS if key in settings})


def build_graph(name: str | int, periodic: bool = True) -> Graph:
    """The lattice called "16x16", "8x8x8", "triangular:12x6" or "chain:100". "16" is 16x16."""
    match = re.fullmatch(r"(?:([a-z]+):)?(\d+(?:[x×]\d+)*)", str(name).lower().replace(" ", ""))
    if match is None:
        raise ValueError(f"lattice must look like 16x16, 8x8x8 or triangular:12x6, got {name!r}")
    sides = [int(side) for side in re.split("[x×]", match[2])]
    kind = checks.choice(
        "the lattice's kind", match[1] or ("cubic" if len(sides) > 2 else "square"), LATTICES
    )
    build, axes = LATTICES[kind]
    if len(sides) not in (1, axes):
        raise ValueError(f"a {kind} lattice has {axes} side(s), got {name!r}")
    return build(*sides, periodic=checks.choice("periodic", periodic, (True, False)))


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

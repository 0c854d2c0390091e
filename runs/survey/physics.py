"""The features of the package `lattice`."""

from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import sparse

import lattice
from lattice.runtime import store

from .inputs import BETA, MODELS, SETTINGS, Size, graph, samples, sizes
from .measuring import Call, Feature

SIDES = {
    "chain": [(4,), (250_000,), (2_500_000,)],
    "square": [(4, 4), (500, 500), (1580, 1580), (3, 83_333), (83_333, 3)],
    "triangular": [(4, 4), (500, 500), (1580, 1580), (83_333, 3)],
    "honeycomb": [(2, 2), (354, 354), (1118, 1118), (41_667, 3)],
    "cubic": [(2, 2, 2), (63, 63, 63), (136, 136, 136), (27_777, 3, 3)],
}
GRAPHS = ["4x4", "100x100", "316x316", "random:10007", "hub:10007"]
SWEEPS = sizes("32 4x4", "2048 64x64", "2048 202x202", "10001 23x37", "2001 1365x3")
SWEEPS += sizes("2001 15x15x15", "2001 random:4099", "2001 hub:4099")
LATTICE_SAMPLES = sizes("32 4x4", "4000 32x32", "40000 32x32", "63 255x257", "4001 341x3")
LATTICE_SAMPLES += sizes("250001 4x4")
SAMPLES = [*LATTICE_SAMPLES, *sizes("4001 random:1021")]
TEXT_SAMPLES = sizes("32 4x4", "2000 16x16", "20000 16x16", "8 255x257", "32001 4x4")


def build(kind: str, sides: tuple[int, ...]) -> Call:
    make = partial(getattr(lattice, kind), *sides)
    return Call(lambda: make().edges, make().n_edges)


def build_any(name: str) -> Call:
    on = graph(name)
    return Call(partial(lattice.Graph, on.edges, on.n_sites), on.n_edges)


def energy(model: str, size: Size) -> Call:
    of = MODELS[model](size.graph)
    spins = np.random.default_rng(0).choice(of.values, (size.count, size.graph.n_sites))
    return Call(lambda: (of.energy(spins), of.magnetization(spins)), size.spins)


def reference(model: str, size: Size, **options: object) -> Call:
    """Every sweep is drawn and measured, which is the dearest way to sweep."""
    of, options = MODELS[model](size.graph), {"burn_in": 0, "thin": 1, **options, **SETTINGS}
    return Call(partial(lattice.reference, of, size.count, **options), size.spins)


def planned_reference(size: Size) -> Call:
    """With its pilot run, which is the burn-in."""
    job = partial(lattice.reference, MODELS["ising"](size.graph), size.count, **SETTINGS)
    plan = job().attrs
    sweeps = plan["chains"] * plan["burn_in"] + plan["samples"] * plan["thin"]
    return Call(job, sweeps * size.graph.n_sites)


def exact(model: str, name: str) -> Call:
    return Call(partial(lattice.exact_log_z, MODELS[model](graph(name))), graph(name).n_sites)


def kaufman(side: int) -> Call:
    return Call(partial(lattice.exact_log_z, lattice.Ising(lattice.square(side), BETA)), side)


def write_couplings(name: str, format: str = "gset") -> Path:
    on, path = graph(name), Path("couplings.txt")
    header = f"{on.n_sites} {on.n_edges}" if format == "gset" else "i j weight"
    lines = np.c_[on.edges + (format == "gset"), np.full(on.n_edges, -1)]
    np.savetxt(path, lines, "%d", header=header, comments="")
    return path


def read_couplings(format: str, name: str) -> Call:
    path = write_couplings(name, format)
    return Call(partial(lattice.read_ising, path, BETA, format), path.stat().st_size)


def convert(source: str, name: str) -> Call:
    on = graph(name)
    pairs, ones = list(map(tuple, on.edges.tolist())), np.ones(on.n_edges)
    given = {
        "matrix": lambda: [sparse.coo_array((ones, np.sort(on.edges).T), (on.n_sites,) * 2)],
        "networkx": lambda: [nx.Graph(pairs)],
        "dimod": lambda: [{}, dict.fromkeys(pairs, 1.0)],
    }[source]()
    return Call(partial(getattr(lattice, f"from_{source}"), *given, beta=BETA), on.n_edges)


def read_samples(suffix: str, size: Size) -> Call:
    path, spins = Path(f"samples.{suffix}"), samples(size).spins.values
    save = {"npy": np.save, "npz": np.savez, "csv": partial(np.savetxt, fmt="%d", delimiter=",")}
    save[suffix](path, spins.reshape(-1, size.graph.n_sites))
    return Call(partial(lattice.read_samples, path, size.graph), path.stat().st_size)


def summarise(size: Size) -> Call:
    return Call(partial(lattice.summary, samples(size)), size.count)


def analyse(function: str, model: str, size: Size) -> Call:
    results = [samples(size, model)] * (2 if function == "compare" else 1)
    return Call(partial(getattr(lattice, function), *results), size.spins)


def save(size: Size) -> Call:
    return Call(partial(store.save, samples(size), "saved.nc", overwrite=True), size.spins)


def load(size: Size) -> Call:
    save(size).run()
    return Call(lambda: store.load("saved.nc", "samples").load().close(), size.spins)


FEATURES = {
    **{f"graph/{kind}": Feature("bond", partial(build, kind), SIDES[kind]) for kind in SIDES},
    "graph/any": Feature("bond", build_any, GRAPHS),
    **{f"energy/{model}": Feature("spin", partial(energy, model), SAMPLES) for model in MODELS},
    **{f"reference/{m}": Feature("site update", partial(reference, m), SWEEPS) for m in MODELS},
    "reference/planned": Feature(
        "site update", planned_reference, sizes("32 4x4", "4000 16x16", "40000 16x16", "301 23x37")
    ),
    "reference/streamed": Feature(
        "site update", partial(reference, "ising", output="out.nc", overwrite=True), SWEEPS[:4]
    ),
    "exact/kaufman": Feature("column", kaufman, [4, 2000, 20_000, 2001]),
    "exact/strip": Feature("site", partial(exact, "glass"), ["2x2", "4x100", "4x1000", "101x4"]),
    "exact/sparse": Feature(
        "site", partial(exact, "potts"), ["chain:4", "chain:1000", "chain:10000", "hub:1001"]
    ),
    **{f"read/{f}": Feature("byte", partial(read_couplings, f), GRAPHS) for f in ("gset", "edges")},
    **{
        f"read/{source}": Feature("bond", partial(convert, source), GRAPHS)
        for source in ("matrix", "networkx", "dimod")
    },
    **{f"read/{s}": Feature("byte", partial(read_samples, s), SAMPLES) for s in ("npy", "npz")},
    "read/csv": Feature("byte", partial(read_samples, "csv"), TEXT_SAMPLES),
    "summary/reference": Feature(
        "sample", summarise, sizes("32 4x4", "100000 4x4", "1000000 4x4", "100003 3x5")
    ),
    "compare/ising": Feature("spin", partial(analyse, "compare", "ising"), SAMPLES),
    "compare/potts": Feature("spin", partial(analyse, "compare", "potts"), SAMPLES),
    **{
        f"{function}/{model}": Feature("spin", partial(analyse, function, model), LATTICE_SAMPLES)
        for function, model in [
            ("correlation", "ising"),
            ("correlation", "potts"),
            ("structure_factor", "ising"),
        ]
    },
    "file/save": Feature("spin", save, SAMPLES),
    "file/open": Feature("spin", load, SAMPLES),
}

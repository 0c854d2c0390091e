"""The features of the package `fluxlite_nb`."""

import shutil
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fluxlite_nb as fl
import lattice

from . import inputs
from .inputs import BETA, MODELS, SETTINGS, Size, sizes
from .measuring import Call, Feature

STEPS, CHAINS = 16, 4
PAPER_CONTROLS = ("vcg", "fkc", "heu", "pr", "pg")
# Particles in each chain.
TORI = sizes("16 4x4", "256 16x16", "256 50x50", "301 13x17", "64 341x3", "17 63x61")
GRAPHS = [*TORI, *sizes("301 7x7x5", "301 random:251", "301 hub:251")]
FEWER = sizes("16 4x4", "64 16x16", "640 16x16", "75 13x17", "75 random:251")
# Particles in each chain, positions and tokens.
WORDS = [(8, 4, 3), (64, 32, 32), (640, 32, 32), (301, 17, 13), (8, 8, 1021)]
TABLES = [(16, 2, 2), (4000, 3, 5), (40_000, 3, 5), (3001, 7, 3), (3001, 2, 31)]
# Particles in all.
RUNS = sizes("32 4x4", "4000 16x16", "40000 16x16", "1204 23x37", "4000 random:251")
CELLS = [2, 4, 40]


def sample(target: Any, score: Any, size: Size, **options: Any) -> Call:
    amount = {"particles": size.count, "chains": CHAINS, "steps": STEPS}
    job = partial(fl.sample, target, score, **amount, **options, **SETTINGS)
    return Call(job, size.spins * CHAINS * STEPS)


def steer(size: Size, **options: Any) -> Call:
    target = lattice.Ising(size.graph, BETA - 0.05, field=0.02)
    return sample(target, inputs.score(), size, **options)


def anneal(model: str, size: Size, **options: Any) -> Call:
    return sample(MODELS[model](size.graph), None, size, **options)


def planned(steered: bool, name: str) -> Call:
    """With its pilot and its checks, over the site updates of the final run."""
    target, score = MODELS["field"](inputs.graph(name)), inputs.score() if steered else None
    job = partial(fl.sample, target, score, **SETTINGS)
    run = job()
    return Call(job, run.spins.size * run.sizes["step"])


def reward(size: Size) -> Call:
    tilt = fl.Tilt(reward=lambda x: 0.1 * x[:, 0])
    return sample(tilt, inputs.score(), size)


def external(size: Size) -> Call:
    """The network costs next to nothing, here and in `tokens`."""
    model = MODELS["ising"](size.graph)
    score = fl.ExternalScore(lambda x, _: _flat(x, 2), size.graph.shape, 2, trained_on=model)
    return sample(model, score, size)


def tokens(noise: str, size: tuple[int, int, int], **options: Any) -> Call:
    particles, length, states = size
    if noise == "masked":
        model = fl.MaskedDenoiser(lambda x: _flat(x, states), length, states, mask=states)
    else:
        model = fl.ExternalScore(lambda x, _: _flat(x, states), length, states)
    tilt = fl.Tilt(1.5)
    amount = {"particles": particles, "chains": CHAINS, "steps": length}
    job = partial(fl.sample, tilt, model, **amount, **options, **SETTINGS)
    return Call(job, particles * CHAINS * length * length * states)


def _flat(x: np.ndarray, states: int) -> np.ndarray:
    return np.zeros((*x.shape, states), np.float32)


def finite(noise: str, size: tuple[int, int, int], **options: Any) -> Call:
    particles, length, states = size
    chain = fl.FiniteChain.random(states, length, noise, rng=0)
    amount = {"particles": particles, "chains": CHAINS, "steps": STEPS}
    job = partial(fl.sample, fl.Tilt(2.0), chain, **amount, **options, **SETTINGS)
    return Call(job, particles * CHAINS * STEPS * length)


def fit(size: Size) -> Call:
    """A fit draws a fixed number of sites, however large the data."""
    return Call(partial(fl.fit, inputs.samples(size), threads=1), 1)


def of_run(function: str, size: Size) -> Call:
    owner = lattice if function == "summary" else fl
    return Call(partial(getattr(owner, function), inputs.run(size)), size.count)


def plot(function: str, size: Size) -> Call:
    """Drawn and saved."""
    run = inputs.run(size)

    def job() -> None:
        figure = Figure()
        axes = {"axes": figure.subplots(5)} if function == "report" else {"ax": figure.subplots()}
        getattr(fl, f"plot_{function}")(run, **axes)
        figure.savefig("plot.png")

    return Call(job, 1)


def sweep(cells: int, **options: Any) -> Call:
    settings = {"lattice": "8x8", "particles": 32, "steps": STEPS, "chains": CHAINS}
    job = partial(
        fl.sweep, {"beta": np.linspace(0.1, BETA, cells)}, **settings, threads=1, progress=False
    )
    return Call(partial(job, **options), cells)


def plot_sweep(cells: int) -> Call:
    scan = sweep(cells).run()
    return Call(lambda: fl.plot_sweep(scan, ax=Figure().subplots()).figure.savefig("plot.png"), 1)


def cut_run(size: Size) -> Call:
    """Leaves a cut run to resume. The job puts a copy of that in the place of resumed.nc."""
    whole = anneal("ising", size, output="cut.nc", overwrite=True)
    inputs.cut(whole.run)

    def copy() -> None:
        shutil.copytree("cut.nc.partial", "resumed.nc.partial", dirs_exist_ok=True)

    return Call(copy, whole.work)


def resume(size: Size) -> Call:
    copy, work = cut_run(size)
    return Call(lambda: (copy(), fl.resume("resumed.nc", threads=1, progress=False)), work)


UPDATE, LOGIT = "site update", "logit"
FEATURES = {
    "fit": Feature("fit", fit, sizes("32 4x4", "4000 16x16", "40000 16x16", "301 23x37"), 1),
    **{
        f"diffusion/{control}": Feature(UPDATE, partial(steer, control=control), TORI)
        for control in ("auto", *PAPER_CONTROLS)
    },
    "diffusion/paper": Feature(UPDATE, partial(steer, control="vcg", scheme="paper"), TORI[:4]),
    "diffusion/reward": Feature(UPDATE, reward, FEWER[:4]),
    "diffusion/recorded": Feature(
        UPDATE, partial(steer, control="vcg", record=2, output="out.nc", overwrite=True), TORI[:4]
    ),
    "diffusion/planned": Feature(UPDATE, partial(planned, True), ["4x4", "12x12"], 1),
    "temperature/ising": Feature(UPDATE, partial(anneal, "ising"), GRAPHS),
    **{
        f"temperature/{model}": Feature(UPDATE, partial(anneal, model), GRAPHS[:4] + GRAPHS[-2:])
        for model in ("field", "glass", "potts")
    },
    "temperature/pr": Feature(UPDATE, partial(anneal, "ising", control="pr"), GRAPHS),
    "temperature/cluster": Feature(UPDATE, partial(anneal, "ising", moves="cluster"), GRAPHS),
    "temperature/planned": Feature(UPDATE, partial(planned, False), ["4x4", "16x16"], 1),
    "external/spins": Feature(UPDATE, external, FEWER),
    "external/tokens": Feature(LOGIT, partial(tokens, "uniform"), WORDS),
    "masked/exact": Feature(LOGIT, partial(tokens, "masked"), WORDS),
    "masked/paper": Feature(LOGIT, partial(tokens, "masked", scheme="paper", control="fkc"), WORDS),
    **{f"finite/{n}": Feature(UPDATE, partial(finite, n), TABLES) for n in ("uniform", "masked")},
    **{
        f"finite/{control}": Feature(
            UPDATE, partial(finite, "uniform", control=control), TABLES[:3]
        )
        for control in ("den", "sparse")
    },
    "summary/run": Feature("particle", partial(of_run, "summary"), RUNS),
    "export/arviz": Feature("particle", partial(of_run, "to_arviz"), RUNS),
    "export/trace_back": Feature("particle", partial(of_run, "trace_back"), RUNS),
    "plot/report": Feature("plot", partial(plot, "report"), RUNS, 1),
    "plot/film": Feature("plot", partial(plot, "film"), RUNS),
    "plot/sweep": Feature("plot", plot_sweep, CELLS),
    "sweep/in-memory": Feature("cell", sweep, CELLS),
    "sweep/written": Feature("cell", partial(sweep, output="scan", overwrite=True), CELLS),
    "resume": Feature(UPDATE, resume, TORI[:4]),
}

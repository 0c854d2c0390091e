"""The features of the command line, each timed as a whole process."""

from functools import partial
from pathlib import Path

import numpy as np

from . import inputs, physics, steering
from .inputs import BETA, Size, sizes
from .measuring import Command, Feature
from .steering import CHAINS, STEPS

START_UP, COMPILING = 2, 20  # seconds that a tiny job may take, and its first run
OUTPUT = "--threads 1 --seed 1 --no-progress -o out.nc --overwrite"
FIRST_JOBS = {
    "steered": "sample --lattice 16x16 --beta 0.45 --field 0.2 --train-beta 0.4",
    "annealed": "sample --lattice 16x16 --beta 0.45 --field 0.2",
    "reference": "reference --lattice 16x16 --beta 0.44 --samples 2000",
}
PARTICLES = sizes("16 4x4", "256 16x16", "2560 16x16", "301 13x17")
SAMPLES = sizes("32 4x4", "10000 32x32", "100000 32x32")


def first_job(name: str, cold: bool, _: str) -> Command:
    return Command(f"{FIRST_JOBS[name]} {OUTPUT}", cold=cold)


def reference(size: Size) -> Command:
    amount = f"--samples {size.count} --burn-in 0 --thin 1"
    return Command(f"reference --lattice {size.name} --beta {BETA} {amount} {OUTPUT}", size.spins)


def sample(size: Size, flags: str) -> Command:
    amount = f"--particles {size.count} --chains {CHAINS} --steps {STEPS}"
    return Command(f"sample --beta {BETA} {flags} {amount} {OUTPUT}", size.spins * CHAINS * STEPS)


def steer(size: Size) -> Command:
    inputs.score().save("score.nc", overwrite=True)
    return sample(size, f"--lattice {size.name} --score score.nc")


def anneal(size: Size) -> Command:
    return sample(size, f"--coupling-file {physics.write_couplings(size.name)}")


def fit(size: Size) -> Command:
    np.save("samples.npy", inputs.samples(size).spins.values)
    flags = f"--lattice {size.name} --beta {BETA} --threads 1 -o score.nc --overwrite"
    return Command(f"fit samples.npy {flags}")


def on_result(args: str, size: Size) -> Command:
    physics.save(size).run()
    return Command(args, size.count)


def resume(size: Size) -> Command:
    copy, work = steering.cut_run(size)
    return Command("resume resumed.nc --threads 1 --no-progress", work, before=copy)


def sweep(cells: int) -> Command:
    fixed = f"lattice = 8\nbeta = {BETA}\nparticles = 32\nsteps = {STEPS}\nchains = {CHAINS}"
    Path("scan.toml").write_text(f"{fixed}\n[grid]\nseed = {list(range(cells))}\n")
    return Command("sweep scan.toml --threads 1 --no-progress -o scan --overwrite", cells)


_feature = partial(Feature, latency=START_UP)
FEATURES = {
    "command/help": Feature("run", Command, ["--help"], 0.3),
    **{
        f"{state}/{name}": Feature(
            "run", partial(first_job, name, state == "cold"), ["16x16"], most
        )
        for name in FIRST_JOBS
        for state, most in (("cold", COMPILING), ("warm", 2 * START_UP))
    },
    "command/reference": _feature("site update", reference, SAMPLES),
    "command/steer": _feature("site update", steer, PARTICLES),
    "command/anneal": _feature("site update", anneal, [*PARTICLES[:3], Size("random:251", 301)]),
    "command/fit": _feature("fit", fit, SAMPLES),
    **{
        f"command/{name}": _feature("sample", partial(on_result, args), SAMPLES)
        for name, args in {
            "summary": "summary saved.nc",
            "compare": "summary saved.nc --against saved.nc",
            "plot": "plot saved.nc --overwrite",
        }.items()
    },
    "command/resume": _feature("site update", resume, PARTICLES[:3]),
    "command/sweep": _feature("cell", sweep, steering.CELLS),
}

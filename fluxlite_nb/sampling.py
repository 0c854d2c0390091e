"""`sample`: plan a run, make it, and check it."""

from dataclasses import fields
from typing import Any

import xarray as xr

from lattice.runtime import store, streams
from lattice.runtime.devices import resolve_device
from lattice.runtime.progress import progress_bar
from lattice.runtime.threads import Workers

from . import routes
from .results import assemble
from .settings import Settings
from .smc import convergence, driver
from .smc.outcome import Outcome, collect
from .smc.path import Swarm
from .smc.planning import FINAL, Pilot, Plan


def sample(
    target: Any,
    score: Any = None,
    *,
    control: Any = "auto",
    scheme: str = "exact",
    particles: int | None = None,
    chains: int = 16,
    steps: int | None = None,
    tolerance: float = 0.1,
    moves: str | None = None,
    finish: str | None = "auto",
    ess_threshold: float = 0.5,
    output: store.StrPath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rng: streams.Seed = None,
    threads: int | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Draw weighted samples of `target`, and estimate its log Z, by sequential Monte Carlo.

    Parameters
    ----------
    target : lattice.Ising, lattice.Potts or Tilt
    score : optional
        The diffusion model to steer. Without one, the target is annealed from β = 0.
    control : str or control object
        How jump rates are chosen: "auto", or the paper's "vcg", "fkc", "heu", "pr" or "pg", or
        an object such as `VCG(bases=...)`.
    scheme : {"exact", "paper"}
        Exact weights, or the paper's first-order weights, grid and ramp, which are biased.
    particles, steps : int, optional
        Particles in each chain, and steps along the path. A pilot run plans whichever is not
        given. With both given, the control adapts on the run's own particles.
    chains : int
        Independent chains, whose spread gives the errors.
    tolerance : float
        The largest acceptable error of log Z.
    moves : {"local", "cluster"}, optional
        The moves on the temperature path.
    finish : {"auto", None}
        Whether a steered run may end on the temperature path. A named control implies None.
    ess_threshold : float
        A chain resamples when its ESS falls below this share of its particles.
    output : path, optional
        A netCDF file to write. One that exists is replaced only with `overwrite`.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal.
    rng : int or numpy.random.Generator, optional
        One seed gives the same result on any number of threads.
    threads : int, optional
        By default, all cores.
    device : {"auto", "cpu", "cuda"}

    Returns
    -------
    xarray.Dataset
        Always average with its `weight`. If `converged` is false, the attribute `reason` says why.
    """
    settings = check(
        target,
        control=control,
        scheme=scheme,
        particles=particles,
        chains=chains,
        steps=steps,
        tolerance=tolerance,
        moves=moves,
        finish=finish,
        ess_threshold=ess_threshold,
        output=output,
        overwrite=overwrite,
        rng=rng,
        device=device,
    )
    with Workers(threads) as workers:
        pilot = Pilot(settings, workers, progress)
        for attempt, plan in enumerate(routes.plans(target, score, pilot)):
            key = int(streams.derive(settings.seed, FINAL, attempt))
            swarm = Swarm(key, range(chains), plan.particles, workers)
            outcome = _follow(plan, swarm, settings, progress)
            faults = convergence.faults(outcome, plan.path, settings)
            if not faults:
                break
    caveats = [plan.path.caveat] if plan.path.caveat else []
    run = assemble(outcome, plan, settings, caveats + faults)
    if output is not None:
        store.save(run, output, overwrite)
    return run


def _follow(plan: Plan, swarm: Swarm, settings: Settings, progress: bool | None) -> Outcome:
    clouds = driver.run(plan.path, swarm, settings.ess_threshold)
    return collect(plan.path, swarm, progress_bar("sampling", progress, plan.path.steps, clouds))


def check(target: Any, **given: Any) -> Settings:
    """The settings for these options of `sample`, or an error, before any work is done."""
    options = sample.__kwdefaults__ | given
    if options["control"] != "auto" and options["finish"] == "auto":
        options["finish"] = None
    options["seed"] = streams.resolve_seed(options["rng"])
    settings = Settings(**{field.name: options[field.name] for field in fields(Settings)})
    resolve_device(options["device"])
    if options["output"] is not None:
        store.check_output(options["output"], options["overwrite"])
    return settings

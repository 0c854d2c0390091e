"""Reference samples: plan, run the chains in batches, and judge the result."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from tqdm import tqdm

from .. import datasets
from ..models import Model
from ..runtime import checks, store, streams
from ..runtime.devices import resolve_device
from ..runtime.threads import Workers
from . import mixing
from .chains import Chains
from .pilot import Plan, Request, make_plan, usual_chains

MAX_SWEEPS = 2**62  # a chain's sweeps are counted in 64 bits


def reference(
    model: Model,
    samples: int,
    *,
    chains: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    output: store.StrPath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rng: streams.Seed = None,
    threads: int | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Draw samples of `model` by Swendsen–Wang, with local moves and tempering if it needs them.

    Parameters
    ----------
    model : Ising or Potts
    samples : int
        The total over all chains, rounded up to whole chains.
    chains : int, optional
        Independent chains, which start disordered and ordered in turn. 8 by default, or as few as
        2 on millions of sites. Threads share out the chains.
    burn_in, thin : int, optional
        The sweeps that a chain discards, and those that it makes for each draw. By default a pilot
        run measures the autocorrelation time, and chooses them for nearly independent draws.
    output : path, optional
        A netCDF file to write the result to.
    overwrite : bool
        Whether `output` may replace a file.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal.
    rng : int or numpy.random.Generator, optional
        One seed gives the same samples on any number of threads.
    threads : int, optional
        By default, one for each core.
    device : {"auto", "cpu"}

    Returns
    -------
    xarray.Dataset
        `spins`, `energy`, `magnetization` and `weight` along `chain` and `draw`, with the model
        and the settings. If `converged` is false, the attribute `reason` says what to raise.
    """
    request = _checked_request(model, samples, chains, burn_in, thin, rng)
    resolve_device(device)
    if output is not None:
        store.check_output(output, overwrite)
    hidden = None if progress is None else not progress
    spins = np.empty((request.chains, request.draws, model.graph.n_sites), model.values.dtype)
    with Workers(threads) as workers:
        with tqdm(desc="pilot", unit=" sweeps", leave=False, disable=hidden) as bar:
            plan, state = make_plan(model, request, workers, bar.update)
        runner = Chains(model, plan.moves, plan.seed, workers)
        state = state or runner.start(plan.chains)
        parts, total = [], plan.schedule.sweeps
        with tqdm(
            None, "sampling", total, unit=" sweeps", initial=state.sweeps, disable=hidden
        ) as bar:
            for batch in runner.batches(state, plan.schedule):
                drawn = plan.schedule.drawn(state.sweeps)
                spins[:, drawn - batch.shape[1] : drawn] = batch
                parts.append(mixing.observe(model, batch, workers))
                bar.update(state.sweeps - bar.n)
    dataset = assemble(model, plan, spins, mixing.join(parts))
    if output is not None:
        store.save(dataset, output, overwrite)
    return dataset


def assemble(model: Model, plan: Plan, spins: NDArray[Any], series: mixing.Series) -> xr.Dataset:
    """The Dataset of `spins` [chain, draw, site], with its settings and its verdict."""
    burn_in, thin, draws = plan.schedule
    dataset = datasets.from_spins(spins, model, series).assign_attrs(
        samples=plan.chains * draws,
        chains=plan.chains,
        burn_in=burn_in,
        thin=thin,
        chosen=plan.chosen,
        rungs=plan.moves.rungs,
        local_period=plan.moves.period,
        seed=plan.seed,
    )
    faults = [plan.fault] if plan.fault else mixing.faults(series, model.beta, plan.schedule)
    return datasets.with_verdict(dataset, faults)


def _checked_request(
    model: Model, samples: int, chains: int | None, burn_in: int | None, thin: int | None, rng: Any
) -> Request:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a lattice.Ising or a lattice.Potts, got {model!r}")
    samples = checks.count("samples", samples)
    chains = min(usual_chains(model), samples) if chains is None else checks.count("chains", chains)
    draws = -(-samples // chains)
    burn_in = burn_in if burn_in is None else checks.count("burn_in", burn_in, least=0)
    thin = thin if thin is None else checks.count("thin", thin)
    checks.number("burn_in + thin·draws", (burn_in or 0) + (thin or 0) * draws, 0, MAX_SWEEPS)
    return Request(chains, draws, burn_in, thin, streams.resolve_seed(rng))

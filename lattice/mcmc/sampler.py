"""Reference samples: plan, run the chains in batches, and judge the result."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import datasets
from ..models import Model
from ..moves import BUILT_IN, Move, NativeMove, SwendsenWang
from ..moves.choosing import for_chains
from ..regions.pooling import Regions
from ..regions.search import may_hide_regions
from ..runtime import checkpointing, checks, devices, store, streams
from ..runtime.budget import Budget
from ..runtime.checkpointing import Checkpoints
from ..runtime.disk_arrays import OutputArray
from ..runtime.jobs import Execution, Job, Result
from ..runtime.limits import Footprint
from ..runtime.progress import progress_bar
from ..runtime.threads import Workers
from . import mixing, regional
from .chains import Chains, Schedule, State
from .guided import GuidedDraws, guided_instead
from .pilot import Plan, Request, make_plan, make_trials, short_pilot, usual_chains
from .series import Observables, Series

Progress = tuple[Plan, State | None, list[Series]]
"""A plan, its chains if they have begun, and the measurements of their draws."""

MAX_SWEEPS = 2**62  # a chain's sweeps are counted in 64 bits
GRAPH_BYTES, CHAIN_BYTES, SAMPLE_BYTES = 20, 4, 200  # of memory: a site, a site of a chain, a draw
# On a GPU: a site of a chain, the same again in a field, and an edge in each of the four kernels.
GPU_SITE_BYTES, GPU_EDGE_BYTES = 8, 14
USUAL_BURN_IN, USUAL_THIN = 256, 8  # guesses, to place a job that leaves them to the pilot


def reference(
    model: Model,
    samples: int,
    *,
    chains: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    moves: str | Move | None = None,
    budget: float | None = None,
    output: store.StrPath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rng: streams.Seed = None,
    threads: int | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Draw samples of `model` by Swendsen–Wang, with local moves and tempering if it needs them.

    Where tempering would be slow, a two-dimensional lattice is drawn behind a guide instead, and a
    narrow graph exactly. The attribute `moves` is then "guided".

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
    moves : str or Move, optional
        A name in `lattice.moves.NAMED`, or a `lattice.Move` of your own. By default Swendsen–Wang,
        with parallel tempering where the model needs it.
    budget : float, optional
        The most processor seconds to plan for, by a table of costs and never by the clock. The
        pilot run takes half at most, and thinning is held to the rest.
    output : path, optional
        A netCDF file that the samples stream to. A cut job is finished by `fluxlite resume`.
    overwrite : bool
        Whether `output` may replace a file.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal.
    rng : int or numpy.random.Generator, optional
        One seed gives the same samples on any number of threads.
    threads : int, optional
        By default, one for each core.
    device : {"auto", "cpu", "cuda"}
        "auto" takes a CUDA GPU for a large job, if there is one. The samples are the same.

    Returns
    -------
    xarray.Dataset
        `spins`, `energy`, `magnetization` and `weight` along `chain` and `draw`, with the model
        and the settings. If `converged` is false, the attribute `reason` says what to raise, and so
        does a `ConvergenceWarning`.

    References
    ----------
    R. H. Swendsen and J.-S. Wang, Phys. Rev. Lett. 58, 86 (1987).
    K. Hukushima and K. Nemoto, J. Phys. Soc. Jpn. 65, 1604 (1996).

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.3)
    >>> data = lattice.reference(model, 400, rng=0)
    >>> data.spins.shape, bool(data.converged)
    ((8, 50, 4, 4), True)
    """
    job = ReferenceJob.checked(model, samples, chains, burn_in, thin, moves, budget, rng)
    execution = Execution.checked(None, progress, threads, device)
    return datasets.announced(job.start(execution, output, overwrite))


@dataclass(frozen=True)
class ReferenceJob(Job):
    """The arguments of `reference` that its result depends on."""

    sampler = "reference"
    stored_types = BUILT_IN

    target: Model
    request: Request

    @classmethod
    def checked(
        cls,
        model: Model,
        samples: Any = None,
        chains: int | None = None,
        burn_in: int | None = None,
        thin: int | None = None,
        moves: str | Move | None = None,
        budget: float | None = None,
        rng: streams.Seed = None,
    ) -> Self:
        if not isinstance(model, Model):
            raise TypeError(f"model must be a lattice.Ising or a lattice.Potts, got {model!r}")
        samples = checks.count("samples", samples)
        usual = min(usual_chains(model), samples)
        chains = usual if chains is None else checks.count("chains", chains)
        draws, seed = -(-samples // chains), streams.resolve_seed(rng)
        burn_in = burn_in if burn_in is None else checks.count("burn_in", burn_in, least=0)
        thin = thin if thin is None else checks.count("thin", thin)
        checks.number("burn_in + thin·draws", (burn_in or 0) + (thin or 0) * draws, 0, MAX_SWEEPS)
        budget = budget if budget is None else checks.positive("budget", budget)
        return cls(model, Request(chains, draws, burn_in, thin, seed, moves, budget))

    def arguments(self) -> dict[str, Any]:
        return {"settings": self.request._asdict()}

    @classmethod
    def from_arguments(cls, target: Any, **arguments: Any) -> Self:
        return cls(target, Request(**arguments))

    def cpu_only(self, execution: Execution) -> str:
        move = for_chains(self.target, self.request.moves)[0]
        if self.request.moves is None and not move.gpu_chains:
            return "frustrated models, whose references need tempering"
        return "" if move.gpu_chains else f"references with moves={self.request.moves!r}"

    def least_footprint(self) -> Footprint:
        sites, chains = self.target.graph.n_sites, self.request.chains
        samples = chains * self.request.draws
        return Footprint(
            f"{samples:,} samples of {sites:,} sites",
            memory=sites * (GRAPH_BYTES + CHAIN_BYTES * chains) + samples * SAMPLE_BYTES,
            checkpoint=sites * chains * self.target.values.itemsize,
            streamed=sites * samples * self.target.values.itemsize,
            sized_by=("samples or chains", "samples"),
        )

    def perform(self, checkpoints: Checkpoints, execution: Execution) -> Result:
        model, request, progress = self.target, self.request, execution.progress
        shape = (request.chains, request.draws, model.graph.n_sites)
        spins = checkpoints.array("spins", shape, model.values.dtype)
        demand = self._gpu_demand(execution.threads)
        with devices.choose_workers(execution.device, execution.threads, demand) as workers:
            if saved := checkpoints.load("chains"):
                planned: Progress | Regions | GuidedDraws = _restore(
                    saved, for_chains(model, request.moves)
                )
            else:
                with progress_bar("pilot", progress, None) as bar:
                    planned = _plan(model, request, workers, progress, bar.update)
            if isinstance(planned, Regions):
                dataset = regional.draw(planned, request, spins, checkpoints, progress)
            elif isinstance(planned, GuidedDraws):
                dataset = planned.draw(spins, checkpoints, progress)
            else:
                dataset = _run_chains(model, planned, spins, checkpoints, workers, progress)
        dataset.attrs["device"] = workers.device
        return dataset, {"spins": spins}

    def _gpu_demand(self, threads: int) -> devices.Demand:
        """Of the chains and of their pilot run."""
        model, request, sites = self.target, self.request, self.target.graph.n_sites
        piloted = request.burn_in is None or request.thin is None
        chains = max(request.chains, usual_chains(model) * piloted)
        burn_in = USUAL_BURN_IN if request.burn_in is None else request.burn_in
        sweeps = burn_in + request.draws * (request.thin or USUAL_THIN)
        tables = GPU_EDGE_BYTES * model.graph.n_edges + model.field_table.nbytes
        return devices.Demand(
            kernels="lattice.moves.cuda",
            what=f"{chains:,} chains of {sites:,} sites",
            memory=chains * sites * GPU_SITE_BYTES * (1 + bool(model.field.any())) + 4 * tables,
            seconds=sweeps * chains * SwendsenWang().on(model).cost * 1e-9 / min(threads, chains),
            rounds=sweeps,
            small_case=self._first_sweeps,
        )

    def _first_sweeps(self, workers: Workers) -> Iterator[tuple[NDArray[Any], float]]:
        """Two draws of two chains. Only the rounding of a field can differ between devices."""
        chains = Chains(self.target, SwendsenWang(), 0, workers)
        yield np.hstack(list(chains.batches(chains.start(2), Schedule(0, 1, 2)))), 2e-4


def _plan(
    model: Model,
    request: Request,
    workers: Workers,
    progress: bool | None,
    tick: Callable[[int], object],
) -> Progress | Regions | GuidedDraws:
    """Plan the chains; or what serves if their pilot run shows them slow, or missing a region."""
    trials = make_trials(model, request, workers)
    budget = Budget(request.budget, model.graph.n_sites, progress)
    free = request.burn_in is None or request.thin is None
    if guided := guided_instead(model, request, trials, workers, budget, tick):
        return guided
    finder = None
    if free and may_hide_regions(model):
        finder = regional.finder(model, request, workers, budget)
        stalled = not short_pilot(trials, budget, tick).measured
        if regions := regional.first_order(finder, request.seed, stalled):
            return regions
    plan, state = make_plan(trials, request, budget, tick)
    draws = next(trial.draws for trial in trials if trial.moves == plan.moves)
    if finder and len(draws) and (regions := regional.missed(finder, request.seed, draws)):
        return regions
    return plan._replace(failed_check=plan.failed_check or budget.shortage), state, []


def _run_chains(
    model: Model,
    planned: Progress,
    spins: OutputArray,
    checkpoints: Checkpoints,
    workers: Workers,
    progress: bool | None,
) -> xr.Dataset:
    plan, state, parts = planned
    runner, schedule = Chains(model, plan.moves, plan.seed, workers), plan.schedule
    state, observables = state or runner.start(plan.chains), Observables(model, workers)
    with progress_bar("sweeps", progress, schedule.sweeps, done=state.sweeps) as bar:
        for batch in runner.batches(state, schedule):
            if batch.size:
                for chain, draws in enumerate(batch):
                    spins.write((chain, schedule.drawn(state.sweeps) - len(draws)), draws)
                parts.append(observables.observe(batch))
            if checkpoints.due():
                checkpoints.save("chains", _checkpoint(plan, state, parts))
            bar.update(state.sweeps - bar.n)
    series = mixing.join(parts)
    failed_checks = (
        [plan.failed_check]
        if plan.failed_check
        else mixing.failed_checks(series, model.beta, schedule)
    )
    return datasets.with_verdict(plan.describe(model, spins.array, series), failed_checks)


def _checkpoint(plan: Plan, state: State, parts: list[Series]) -> dict[str, Any]:
    described: Any = plan.moves.attrs
    arrays = checkpointing.nest(state=state.arrays, series=mixing.join(parts) if parts else {})
    return arrays | {"plan": json.dumps(plan._replace(moves=described)), "sweeps": state.sweeps}


def _restore(saved: checkpointing.Arrays, moves: list[NativeMove]) -> Progress:
    plan = Plan(*json.loads(str(saved["plan"])))
    move = next(move for move in moves if move.attrs == plan.moves)
    plan = plan._replace(schedule=Schedule(*plan.schedule), moves=move)
    series = checkpointing.part(saved, "series")
    return (
        plan,
        State(checkpointing.part(saved, "state"), int(saved["sweeps"])),
        [series] * bool(series),
    )

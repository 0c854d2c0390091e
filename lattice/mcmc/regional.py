"""References of a model in which Markov chains would miss a region, or stay in it."""

import math

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import datasets
from ..models import Model
from ..moves import SwendsenWang
from ..regions.draws import POPULATIONS, Draws, populations
from ..regions.finder import RegionFinder
from ..regions.pooling import Regions
from ..regions.search import LARGE
from ..regions.sweeps import PERIOD, Sweeper
from ..regions.weighing import Goal
from ..resampling import normalise
from ..runtime import streams
from ..runtime.budget import Budget
from ..runtime.checkpointing import Checkpoints
from ..runtime.disk_arrays import OutputArray
from ..runtime.progress import progress_bar
from ..runtime.threads import Workers
from .chains import Schedule
from .pilot import Plan, Request

SEARCH = 2**63 + 2  # labels these random streams, beside the chains' own
ERRORS = (0.025, 0.06)  # bounds on the error of log Z to plan for, which is else that of the draws
MOST_SPREAD = 0.5  # of log Z between populations; each counts alike, which beyond this would bias


def finder(model: Model, request: Request, workers: Workers, budget: Budget) -> RegionFinder:
    error = np.clip((request.chains * request.draws) ** -0.5, *ERRORS)
    count = request.chains * populations(request.chains)  # each normalises its own weights
    goal = Goal(count, error * math.sqrt(POPULATIONS / count), budget)
    return RegionFinder(Sweeper(model, workers), goal)


def first_order(finder: RegionFinder, seed: int, stalled: bool) -> Regions | None:
    """The regions that show before the chains have run.

    On a large lattice the search pays only if the pilot's chains have `stalled`.
    """
    model = finder.sweeper.model
    if not stalled and model.graph.n_sites > LARGE:
        return None
    regions = finder.by_hysteresis(streams.derive(seed, SEARCH, 0))
    if not regions and stalled and model.states > 2:  # with two, tempering is the better bet
        regions = finder.by_pilots(streams.derive(seed, SEARCH, 1))
    return regions if regions and regions.count and not regions.failed_check else None


def missed(finder: RegionFinder, seed: int, draws: NDArray[np.integer]) -> Regions | None:
    """The regions that hold weight and that these `draws` [draw, site] lack."""
    regions = finder.missed_by(draws, np.ones(len(draws)), streams.derive(seed, SEARCH, 2))
    return regions if regions and regions.confirmed else None


def draw(
    regions: Regions,
    request: Request,
    spins: OutputArray,
    checkpoints: Checkpoints,
    progress: bool | None,
) -> xr.Dataset:
    """The reference that `request` asks for, whose samples are written to `spins`."""
    model, (chains, count) = regions.model, request[:2]
    for pooled in regions.attempts((), checkpoints):
        legs = 1 + regions.count
        log_z = normalise(pooled.log_weight[0])[1]
        spread = np.std(log_z)
        failed_checks = pooled.failed_checks + [
            f"the regions' Z is uncertain by {spread:.2g} in each chain"
        ] * (not spread < MOST_SPREAD)
        if not failed_checks:
            break
    else:
        failed_checks += filter(None, [regions.budget.shortage])
    sweeper, samples = regions.sweeper, chains * count
    draws = Draws(sweeper, pooled, streams.derive(regions.key, 3))
    work = regions.budget.left if regions.budget.given else regions.budget.limit
    thin = request.thin or draws.thin(work / (samples * sweeper.cost(PERIOD)))
    series = {name: np.empty((chains, count)) for name in ("energy", "magnetization")}
    with progress_bar("draws", progress, samples) as bar:
        for chain, first, batch in draws.batches(chains, count, thin):
            spins.write((chain, first), batch)
            grids = batch.reshape(-1, *model.graph.shape)
            for name, values in series.items():
                values[chain, first : first + len(batch)] = getattr(model, name)(grids)
            bar.update(len(batch))
    schedule = Schedule(int(pooled.sweeps[-1]), thin, count)
    plan = Plan(chains, schedule, SwendsenWang(), request.seed, request.chosen, "")
    dataset = plan.describe(model, spins.array, series).assign_attrs(
        moves="local and cluster",
        regions=legs,
        populations=populations(chains),
        energy_gap=draws.gap(samples),
    )
    return datasets.with_verdict(dataset, failed_checks)

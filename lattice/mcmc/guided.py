"""References drawn behind a guide or by elimination, for models that tempering is slow on.

A guide's weighted samples are made even by rejection, so none is repeated.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import datasets
from ..exact.elimination import NANOSECONDS_PER_DRAW, Conditionals
from ..guides.checks import UNLIKE, Evidence
from ..guides.design import BONDS, CONTINUOUS_STATES, GROUP
from ..guides.methods import Methods
from ..guides.sampler import Sampler, with_best_model
from ..models import Model
from ..moves import SwendsenWang
from ..resampling import Floats, normalise
from ..runtime import checkpointing, streams
from ..runtime.budget import GROWTH, PILOT_SHARE, Budget
from ..runtime.checkpointing import Checkpoints
from ..runtime.disk_arrays import OutputArray
from ..runtime.progress import progress_bar
from ..runtime.threads import Workers
from .chains import Schedule
from .pilot import SHORT_EFFORT, THIN_TIMES, Plan, Request, Trial, best_trial

GUIDED = 2**63 + 3  # labels these random streams, beside the chains' own
SOFTENING, TRIALS, BATCHES, REJECTION = range(4)
CHAINS = 16  # of each batch, for its checks
BATCH_SITES = 2**27  # so many bytes of spins at a time, unless the least batch is larger
TOLERANCE = 0.1  # of a batch's log Z, as for a run
LEAST_KEPT = 0.2  # below this share, the next bond dimension is the cheaper way
SPARE = 1.25  # drawn for each sample that is wanted, since a few are rejected


class Batch(NamedTuple):
    """The size of a batch. A `bond` dimension of 0 stands for elimination."""

    bond: int
    particles: int
    """In each of its `CHAINS`."""


class GuidedDraws:
    """The samples of one `request`, by one of the `methods`."""

    def __init__(
        self, methods: Methods, request: Request, workers: Workers, budget: Budget
    ) -> None:
        self.methods, self.request, self.workers, self.budget = methods, request, workers, budget
        self.key, self.samples = (
            streams.derive(request.seed, GUIDED),
            request.chains * request.draws,
        )
        self.room = max(BATCH_SITES // (CHAINS * methods.model.graph.n_sites), GROUP)
        particles = GROUP * math.ceil(SPARE * self.samples / CHAINS / GROUP)
        self.batch = Batch(BONDS[0] if methods.design else 0, min(particles, self.room))
        self._first: tuple[NDArray[Any], Floats] | None = None

    def work(self, batch: Batch) -> float:
        """Of all the samples, in nominal nanoseconds."""
        model, _, design = self.methods
        if not (design and batch.bond):
            draws = self.samples * model.graph.n_sites * NANOSECONDS_PER_DRAW
            return self.methods.elimination_work + draws
        batches = math.ceil(SPARE * self.samples / (CHAINS * batch.particles))
        return batches * design._replace(bond=batch.bond).work(CHAINS, batch.particles)

    def settle(self, tick: Callable[[], object]) -> bool:
        """Grow the guides until a batch passes its checks. False if none does within the budget."""
        if design := self.methods.design:
            design = with_best_model(design, int(streams.derive(self.key, SOFTENING)), self.workers)
            self.methods = self.methods._replace(design=design)
        last_chance = False
        while self._affords(self.batch):
            bond, particles = self.batch
            what = f"{CHAINS * particles:,} samples behind guides of bond dimension {bond}"
            self.budget.spend(self.work(self.batch), what)
            sampler = self._sampler(streams.derive(self.key, TRIALS, bond, particles))
            self._first = sampler.draw(self.workers, tick)
            log_weight = self._first[1].reshape(sampler.shape)
            evidence = Evidence(
                normalise(log_weight)[1], **sampler.findings(log_weight, self._first[0])
            )
            shares = CHAINS * np.exp(normalise(evidence.log_z)[0])
            reasons = evidence.failed_checks(TOLERANCE)
            kept = np.exp(normalise(log_weight.ravel())[0].max()) ** -1 / log_weight.size
            if kept < LEAST_KEPT and not sampler.design.side.wraps:
                reasons.append(f"rejection would keep only {kept:.0%} of the samples")
            if reasons:
                self.budget.tell("; ".join(reasons))
                self.batch = Batch(min((b for b in BONDS if b > bond), default=0), particles)
            elif shares.std() > TOLERANCE * math.sqrt(CHAINS - 1):  # too few first rows
                self.batch = Batch(bond, GROWTH * particles)
            else:
                return True
            if last_chance:
                break
            last_chance = UNLIKE in reasons
        self.batch, self._first = Batch(0, self.room), None
        return self.work(self.batch) < self.budget.left

    def draw(
        self, spins: OutputArray, checkpoints: Checkpoints, progress: bool | None
    ) -> xr.Dataset:
        """The reference, whose samples are written to `spins`."""
        (model, narrow, _), (chains, draws) = self.methods, self.request[:2]
        saved = checkpoints.load("guided") or {}
        done, number = saved["place"].tolist() if saved else (0, 0)
        series = {name: np.zeros(self.samples) for name in ("energy", "magnetization")}
        series |= checkpointing.part(saved, "series")
        exact = Conditionals(model, narrow) if narrow and not self.batch.bond else None
        with progress_bar("draws", progress, self.samples, done=done) as bar:
            while done < self.samples:
                if exact:
                    wanted = np.arange(done, min(done + CHAINS * self.room, self.samples))
                    kept = exact.draw(streams.derive(self.key, BATCHES, wanted), self.workers)
                else:
                    kept = self._accepted(number)
                    count = min(len(kept), self.samples - done)
                    kept = kept[np.arange(count) * len(kept) // count]  # from every side
                spins.write(divmod(done, draws), kept)
                for name, values in series.items():
                    values[done : done + len(kept)] = getattr(model, name)(
                        kept.reshape(-1, *model.graph.shape)
                    )
                done, number = done + len(kept), number + 1
                if checkpoints.due():
                    place = {"place": np.array([done, number])}
                    checkpoints.save("guided", checkpointing.nest(series=series) | place)
                bar.update(len(kept))
        request, shaped = (
            self.request,
            {name: v.reshape(chains, draws) for name, v in series.items()},
        )
        plan = Plan(chains, Schedule(0, 1, draws), SwendsenWang(), request.seed, request.chosen, "")
        dataset = plan.describe(model, spins.array, shaped)
        return datasets.with_verdict(
            dataset.assign_attrs(moves="guided", bond_dimension=self.batch.bond), []
        )

    def _affords(self, batch: Batch) -> bool:
        """Whether guides of this size fit the memory and the budget, and beat elimination."""
        most = min(self.budget.left, self.work(Batch(0, 0)))
        return (
            bool(batch.bond) and batch.particles <= GROWTH * self.room and self.work(batch) < most
        )

    def _accepted(self, number: int) -> NDArray[Any]:
        """The samples of batch `number`, each kept with its weight over the highest.

        Weights above that are rarer than one in the batch, so they lose less than it could show.
        """
        key = streams.derive(self.key, BATCHES, number)
        first, self._first = self._first, None
        values, log_weight = (
            first if first and not number else self._sampler(key).draw(self.workers, lambda: None)
        )
        uniforms = streams.uniforms(streams.derive(key, REJECTION, np.arange(len(values))))
        return values[uniforms < np.exp(log_weight - log_weight.max())]

    def _sampler(self, key: Any) -> Sampler:
        assert self.methods.design is not None
        design = self.methods.design._replace(bond=self.batch.bond)
        return Sampler(design, int(key), CHAINS, self.batch.particles, range(CHAINS))


def guided_instead(
    model: Model,
    request: Request,
    trials: list[Trial],
    workers: Workers,
    budget: Budget,
    tick: Callable[[int], object],
) -> GuidedDraws | None:
    """Guided draws, if the request leaves the choice and tempering proves slower, and not quick."""
    if request.moves or request.chosen != "burn_in thin" or not model.may_be_frustrated:
        return None

    def tempering(pilot_work: float) -> float:
        best = best_trial(trials, pilot_work, budget, tick)
        sweeps = request.chains * request.draws * THIN_TIMES * best.tau
        return sweeps * best.moves.cost if best.measured else math.inf

    if tempering(SHORT_EFFORT) <= SHORT_EFFORT / PILOT_SHARE:
        return None
    if (methods := Methods.of(model, CONTINUOUS_STATES)).work == math.inf:
        return None
    guided = GuidedDraws(methods, request, workers, budget)
    work = guided.work(guided.batch)
    faster = work < tempering(max(SHORT_EFFORT, PILOT_SHARE * work))
    return guided if faster and guided.settle(lambda: tick(0)) else None

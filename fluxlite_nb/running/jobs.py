"""The job of `sample`: its arguments, its size, and the way from them to a Dataset."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from lattice.models import Model
from lattice.moves import BUILT_IN
from lattice.moves.choosing import resolve
from lattice.runtime import checks, devices
from lattice.runtime.blocks import LANES, count_blocks
from lattice.runtime.checkpointing import Checkpoints
from lattice.runtime.jobs import Execution, Job, Result
from lattice.runtime.limits import Footprint
from lattice.runtime.threads import Workers

from ..controls.named import HEU, VCG
from ..finite.chain import FiniteChain
from ..options import Options, PathKind
from ..scores.base import Score, as_score
from ..scores.patch import PatchScore
from ..scores.training import Untrained
from ..smc import driver
from ..smc.path import Path, RunContext
from ..smc.planning import Plan, Planner
from ..targets.tilt import Tilt
from .attempts import Attempts
from .results import assemble

PILOT_PARTICLES, FEWEST_PARTICLES = 256, 16  # what a run needs at least, before it is planned
MOST_EXPONENT = 1e16  # of one term of βH: beyond this, neighbouring floats differ by more than 1
# Bytes of memory, from the peaks of real runs: a site, a particle, a step, and a step of a chain.
GRAPH_BYTES, PARTICLE_BYTES, STEP_BYTES, HISTORY_BYTES = 100, 300, 3000, 1200
FRAME_BYTES = 20  # for each particle of a frame: two float64 weights and an int32 ancestor
GPU_TABLE_BYTES = 600  # for each site or edge
BLOCKS_A_THREAD, FULL_GPU = 16, 256  # a GPU needs so many blocks of particles to be the faster
CHECK_STEPS = 4  # that a GPU must take as the CPU does


@dataclass(frozen=True)
class SampleJob(Job):
    """The arguments of `sample` that its result depends on."""

    sampler = "sample"
    stored_types = (FiniteChain, HEU, PatchScore, Tilt, Untrained, VCG, *BUILT_IN)

    target: Any
    score: Score | None
    options: Options
    record: int

    def __post_init__(self) -> None:
        checks.plain_numbers(self)
        checks.count("record", self.record, least=0)
        if isinstance(self.target, Model):
            _require_precision(self.target)
        path = PathKind(self.options.path)
        if self.score is not None and path is not PathKind.AUTO:
            raise ValueError(
                f"a score has its own path: leave out path={path.value!r}, or the score"
            )
        if self.score is None and self.record and path is PathKind.AUTO:  # frames along β
            object.__setattr__(self, "options", replace(self.options, path="temperature"))

    @property
    def source(self) -> Score:
        """What supplies the path and its costs, also where there is no score."""
        return as_score(self.score)

    def arguments(self) -> dict[str, Any]:
        options = {f.name: getattr(self.options, f.name) for f in fields(self.options)}
        main = {"target": self.target, "score": self.score, "control": options.pop("control")}
        return main | {"record": self.record, "settings": options}

    @classmethod
    def from_arguments(cls, target: Any, **arguments: Any) -> Self:
        score, record = arguments.pop("score"), arguments.pop("record")
        return cls(target, score, Options(**arguments), record)

    def cpu_only(self, execution: Execution) -> str:
        if not self.source.gpu_site_bytes:
            return f"the score {self.score!r}"
        if self.options.kind is PathKind.GUIDED:
            return "the guided path"
        if (move := resolve(self.options.moves)) and not move.gpu_annealing:
            return f"moves={self.options.moves!r}"
        return "an executor's tasks" if execution.executor else ""

    def prepared(self, execution: Execution) -> Self:
        score = self.score and self.score.trained(execution.progress, execution.threads)
        return self if score is self.score else replace(self, score=score)

    def perform(self, checkpoints: Checkpoints, execution: Execution) -> Result:
        """Plans follow from the seed, so a resumed run plans again, from the saved pilots."""
        with Workers(execution.threads) as workers:
            attempts = Attempts(self, checkpoints, execution, workers)
            last = attempts.until_one_passes()
        run = assemble(last.outcome, last.plan, self.options, last.reasons)
        run.attrs.update(device=last.device, **attempts.attrs(last))
        return last.trajectory.attach(run, last.outcome)

    def least_footprint(self) -> Footprint:
        options, graph = self.options, self.source.graph_for(self.target)
        particles = options.particles or FEWEST_PARTICLES
        if options.planned:
            particles = max(particles, PILOT_PARTICLES // options.chains)
        frames = min(self.record, options.steps or self.record)
        return self.footprint(particles, options.steps or 1, graph.n_sites if graph else 1, frames)

    def footprint(self, particles: int, steps: int, sites: int, frames: int) -> Footprint:
        """What a run of this size needs."""
        chains = self.options.chains
        size = max(LANES, chains * particles)
        state = size * (sites * self.source.site_bytes(self.target) + PARTICLE_BYTES)
        history = steps * (STEP_BYTES + chains * HISTORY_BYTES)
        what = f"{chains:,} chains of {particles:,} particles on {sites:,} sites"
        what += f", for {steps:,} steps," * (history > state)
        what += f" in {frames:,} frames" * (frames > 0)
        return Footprint(
            what,
            memory=state + history + GRAPH_BYTES * sites,
            checkpoint=state,
            streamed=frames * size * (sites + FRAME_BYTES),
            sized_by=("particles, chains, steps or record", "record"),
        )

    def gpu_demand(self, plan: Plan, threads: int) -> devices.Demand:
        """Of one run. Pilots stay on the CPU, so a plan is the same on every device."""
        path, size = plan.path, self.options.chains * plan.particles
        graph, blocks = self.source.graph_for(self.target), count_blocks(size)
        tables = GPU_TABLE_BYTES * max(path.sites, graph.n_edges if graph else 0)
        wide = blocks >= min(BLOCKS_A_THREAD * threads, FULL_GPU)
        return devices.Demand(
            kernels="fluxlite_nb.kernels.cuda",
            what=f"{size:,} particles of {path.sites:,} sites",
            memory=blocks * LANES * path.sites * self.source.gpu_site_bytes + tables,
            seconds=size * path.cost * 1e-9 / threads * wide,
            rounds=path.steps,
            small_case=functools.partial(self._first_steps, path),
        )

    def _first_steps(self, path: Path, workers: Workers) -> Iterator[tuple[Any, float]]:
        """The spins and log Z of a block of particles, early in each leg of `path`.

        High noise or temperature hides much, so the job is also run whole in a few steps.
        """
        brief = replace(self.options, steps=CHECK_STEPS, particles=LANES)
        coarse = next(self.source.plans(self.target, Planner(brief, Workers(1)))).path
        for leg in (coarse, *path.legs):
            context = RunContext(0, range(1), LANES, workers)
            *_, cloud = islice(driver.run(leg, context, threshold=1), CHECK_STEPS)
            # Rounding decides about one flip in ten million, and each such flip moves a weight.
            yield leg.values(cloud.state, context), 0.02
            yield cloud.log_z, 1e-3 + 1e-5 * path.sites


def _require_precision(model: Model) -> None:
    for name in ("coupling", "field"):
        if model.beta * (largest := np.abs(getattr(model, name)).max(initial=0)) > MOST_EXPONENT:
            raise ValueError(
                f"beta × {name} must be at most {MOST_EXPONENT:g}, or rounding would swamp the "
                f"weights, got {model.beta:g} × {largest:g}"
            )

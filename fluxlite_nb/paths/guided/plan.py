"""Plans of the guided path: exact where the graph is narrow, and else by ever larger guides."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from lattice.exact.elimination import NANOSECONDS_PER_DRAW, Conditionals
from lattice.guides.checks import UNLIKE
from lattice.guides.design import BONDS, GROUP, Design
from lattice.guides.methods import Methods
from lattice.guides.sampler import with_best_model
from lattice.guides.sides import SIDES
from lattice.runtime import streams

from ...options import Options
from ...smc.planning import PILOT, Forecast, Plan, Planner, Size, Unpiloted
from .exact import ExactPath
from .rows import GuidedPath

SAMPLES = 256  # at least, in all chains together
EXACT_WORK, EXACT_SAMPLES = 1e8, 4096  # exact samples are so cheap that a small model gets more


def plan_guided(methods: Methods, planner: Planner) -> Iterator[Plan]:
    """Guides, for as long as elimination would cost more; and then that."""
    options, (model, narrow, design) = planner.options, methods
    fewest = math.ceil(SAMPLES / options.chains)
    if design:
        key = int(streams.derive(options.seed, PILOT))
        design = with_best_model(design, key, planner.workers)
        guides = Guides(design, options, planner.budget.progress, GROUP * math.ceil(fewest / GROUP))
        guides.allowance = methods.elimination_work
        for plan in planner.plans(guides):
            last_chance = any(reason.startswith(UNLIKE) for reason in planner.path_failed)
            yield plan
            if last_chance:
                break
    if narrow:
        sites, path = (
            model.graph.n_sites,
            functools.cache(lambda: ExactPath(Conditionals(model, narrow))),
        )
        costs = NANOSECONDS_PER_DRAW * sites, methods.elimination_work
        exact = Unpiloted(lambda _: path(), sites, [1], fewest, *costs)
        exact.unit, exact.free_work, exact.ample = "exact draw", EXACT_WORK, EXACT_SAMPLES
        yield from planner.plans(exact)


@dataclass
class Guides(Forecast):
    """Its length is the work of a guide, beside that at the least bond dimension.

    No pilot is run: a run with guides too small costs about a quarter of the next.
    """

    design: Design
    options: Options
    progress: bool | None
    fewest: int

    def __post_init__(self) -> None:
        designs, least = (
            [self.design._replace(bond=bond) for bond in BONDS],
            self.design.shared_work(),
        )
        self.designs = {math.ceil(design.shared_work() / least): design for design in designs}
        self.lengths, self.sites = list(self.designs), self.design.model.graph.n_sites
        self.shared_cost = min(self.options.chains, SIDES) * least

    def cost(self, length: int) -> float:
        return self.designs[length].particle_work()

    def path(self, size: Size) -> GuidedPath:
        chains, tolerance = self.options.chains, self.options.tolerance
        return GuidedPath(
            self.designs[size.length], chains, size.particles, tolerance, self.progress
        )

    def describe(self, length: int) -> str:
        return f"behind guides of bond dimension {self.designs[length].bond}"

    def grows_in_length(self, path_failed: bool) -> bool:
        """On a torus with sound guides, the error comes from the first rows, and needs more."""
        return path_failed or not self.design.side.wraps or bool(self.options.particles)

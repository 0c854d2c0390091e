"""Checks of a finished run that need its Hamiltonian. They see what all chains miss alike."""

import numpy as np

import lattice
from lattice.mcmc import clusters
from lattice.models import Model
from lattice.runtime import streams
from lattice.runtime.threads import Workers

from ..paths.temperature.annealing import TemperaturePath
from ..paths.temperature.moves import LocalMoves
from ..smc import driver
from ..smc.outcome import Outcome, collect
from ..smc.path import Swarm
from ..smc.planning import CHECK
from ..smc.resampling import systematic

DRIFT_PARTICLES, DRIFT_SWEEPS = 256, 6
MOST_DRIFT = 3.4  # standard errors; a healthy run exceeds it less than once in 300 times
THAW_CHAINS, THAW_PARTICLES, THAW_STEPS, THAW_SWEEPS = 8, 8, 25, 500


def faults(model: Model, outcome: Outcome, seed: int, workers: Workers) -> list[str]:
    """The reasons to think that `outcome` is not in equilibrium under `model`."""
    key = int(streams.derive(seed, CHECK))
    swarm = Swarm(key, range(THAW_CHAINS), THAW_PARTICLES, workers)
    found = _drift(model, outcome, swarm), _missed_order(model, outcome, swarm)
    return [fault for fault in found if fault]


def _drift(model: Model, outcome: Outcome, swarm: Swarm) -> str | None:
    """Sweeps that keep the target must not move any mean."""
    count = min(DRIFT_PARTICLES, 2 * outcome.weight.size)
    chosen = np.unravel_index(systematic(outcome.weight, 0.5, count), outcome.weight.shape)
    family = chosen[0] * outcome.origin.shape[1] + outcome.origin[chosen]
    spins = np.ascontiguousarray(outcome.values[chosen], model.values.dtype)
    before = _measured(model, spins)
    for sweep in range(DRIFT_SWEEPS):
        keys = streams.derive(swarm.key, sweep, np.arange(count), CHECK)
        clusters.sweep(model, spins, keys, swarm.workers)
    for name, after in _measured(model, spins).items():
        # In equilibrium each family is as likely to go up as down, whatever the size of its change.
        change = np.bincount(family, after - before[name])
        if abs(change.sum()) > MOST_DRIFT * np.sqrt(change @ change):
            return (
                f"the {name} per site drifts by {change.sum() / count:.2g} under sweeps that keep "
                "the target, so the particles lag behind it: raise steps"
            )
    return None


def _measured(model: Model, spins: np.ndarray) -> dict[str, np.ndarray]:
    e, m = np.array([model.energy(spins), model.magnetization(spins)]) / model.graph.n_sites
    return {"energy": e.round(12), "absolute magnetisation": abs(m), "magnetisation": m}


def _missed_order(model: Model, outcome: Outcome, swarm: Swarm) -> str | None:
    """Past a first-order transition, every particle may stay disordered, and drift nowhere.

    Warming an ordered state weighs the other phase. On average that cannot exceed the true Z.
    """
    if model.states == 2 or not model.graph.n_edges or model.coupling.sum() <= 0:
        return None
    assert isinstance(model, lattice.Potts)
    sites, fields = model.graph.n_sites, model.field_table.sum(axis=0)
    ordered = np.full((1, sites), fields.argmax(), model.values.dtype)
    pull = 2 * np.mean(model.coupling) * model.graph.n_edges / sites
    frozen = max(model.beta, np.log(100 * sites * model.states) / pull)  # where no site strays
    betas = model.beta + (frozen - model.beta) * np.linspace(1, 0, THAW_SWEEPS + 1) ** 3
    path = TemperaturePath(LocalMoves(model), betas, THAW_STEPS, ordered)
    thawed = collect(path, swarm, driver.run(path, swarm, threshold=0.5))
    copies = 1 if model.field.any() else model.states
    excess = thawed.log_z + np.log(copies) - frozen * model.energy(ordered[0]) - outcome.log_z
    if excess <= 4 * np.hypot(thawed.log_z_error, outcome.log_z_error) + 1e-6:
        return None
    return (
        f"the ordered phase alone has a log Z larger by {excess:.2g}, so the run missed a "
        "first-order transition: raise steps"
    )

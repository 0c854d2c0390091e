"""A finished run as arrays, and the estimates that follow from its weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice import jackknife
from lattice.resampling import normalise
from lattice.runtime.checkpointing import Arrays, nest, part

from .driver import Cloud
from .path import Floats, Path, RunContext

FEW_CHAINS = 8  # the spread of fewer is uncertain by over a quarter
ARRAYS = ("values", "chain_weight", "chain_log_z", "origin")


@dataclass(frozen=True)
class Outcome:
    """Every array has `chain` as its first axis."""

    values: NDArray[Any]
    """[chain, particle, site]"""
    chain_weight: Floats
    """[chain, particle]; each chain's weights sum to 1."""
    chain_log_z: Floats
    origin: NDArray[np.intp]
    history: Mapping[str, NDArray[Any]]
    """[chain, step, ...] for each diagnostic."""
    least_error: float = 0.0
    """Of log Z, by the path's own account."""

    @classmethod
    def of(cls, path: Path, context: RunContext, last: Cloud, diagnostics: list[Any]) -> "Outcome":
        """From the `last` cloud, and the `diagnostics` of every step."""
        values = path.values(last.state, context).reshape(*context.shape, -1)
        return cls(values, last.weight, last.log_z, last.origin, stack_diagnostics(diagnostics))

    @classmethod
    def from_arrays(cls, saved: Arrays) -> "Outcome":
        arrays: dict[str, Any] = {name: saved[name] for name in ARRAYS}
        return cls(**arrays, history=part(saved, "history"))

    def as_arrays(self) -> Arrays:
        """As a checkpoint holds it."""
        return nest(history=self.history) | {name: getattr(self, name) for name in ARRAYS}

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """The chains of all `parts`, in order."""
        arrays = [outcome.as_arrays() for outcome in parts]
        return cls.from_arrays({k: np.concatenate([own[k] for own in arrays]) for k in arrays[0]})

    @cached_property
    def weight(self) -> Floats:
        """Weights that sum to 1 over all chains, which count in proportion to their Z."""
        return self.chain_weight * np.exp(normalise(self.chain_log_z)[0])[:, None]

    @cached_property
    def log_z(self) -> float:
        return float(pooled_log_z(self.chain_log_z))

    @cached_property
    def log_z_error(self) -> float:
        """One standard error."""
        return float(np.maximum(self._sampling_error(), self.least_error))

    def _sampling_error(self) -> float:
        """Between chains, or between the families of a lone chain."""
        chains = len(self.chain_log_z)
        if "family_variance" in self.history:
            return _selection_error(self)
        if chains > 1:
            # A few chains may agree by accident, but their families then still show the spread.
            floor = np.sqrt(self.family_variance.mean() / chains) if chains < FEW_CHAINS else 0
            return float(np.maximum(pooled_log_z_error(self.chain_log_z), floor))
        families = self.families[0]
        if families < 1.5:
            return np.inf
        return float(
            np.sqrt(self.family_variance[0] / (1 - 1 / families)) * jackknife.widening(families)
        )

    @cached_property
    def families(self) -> Floats:
        """For each chain, the effective number of first ancestors that still have descendants."""
        pairs = zip(self.origin, self.chain_weight, strict=True)
        return np.array([1 / np.square(np.bincount(*pair)).sum() for pair in pairs])

    @cached_property
    def family_variance(self) -> Floats:
        """Each chain's estimate of its own Var(Z)/Z², from how unevenly its families fared."""
        return np.maximum(1 / self.families - 1 / self.origin.shape[1], 0)


def _selection_error(outcome: Outcome) -> float:
    """The error of log Z on a path that selects its own particles, and records its own variances.

    Skewed estimates of Z agree best just when they are all too low. Families show that, but may
    overstate the spread, so among many chains they can at most double the error.
    """
    chains, between = len(outcome.chain_log_z), pooled_log_z_error(outcome.chain_log_z)
    family, least = (outcome.history[f"{of}_variance"][:, -1].mean() for of in ("family", "least"))
    if chains == 1:
        family /= 1 - family  # few families understate their own spread
    elif chains >= FEW_CHAINS:
        family = min(family, chains * (2 * between) ** 2)
    return float(np.fmax(between, np.sqrt(max(family, least) / chains)))


def collect(path: Path, context: RunContext, clouds: Iterable[Cloud]) -> Outcome:
    """Run `clouds` to the end."""
    diagnostics = []
    for cloud in clouds:
        diagnostics.append(cloud.diagnostics)
    return Outcome.of(path, context, cloud, diagnostics)


def stack_diagnostics(diagnostics: Sequence[Mapping[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """Each step's diagnostics as [chain, step, ...], with NaN at the steps that lack one."""
    samples: dict[str, NDArray[Any]] = {}
    for step in diagnostics:
        samples.update(step)
    blanks = {name: np.full(value.shape, np.nan) for name, value in samples.items()}
    return {
        name: np.array([step.get(name, blank) for step in diagnostics]).swapaxes(0, 1).copy()
        for name, blank in blanks.items()
    }


def pooled_log_z(chain_log_z: Floats) -> Floats:
    """The log of the mean Z over chains, the first axis."""
    return normalise(chain_log_z.T)[1] - np.log(len(chain_log_z))


def chain_shares(chain_log_z: Floats) -> Floats:
    """Each chain's share of the pooled Z, along the first axis. None is quite 0."""
    return np.exp(normalise(chain_log_z.T)[0].T) + np.finfo(float).tiny


def pooled_log_z_error(chain_log_z: Floats) -> Floats:
    """The jackknife error of `pooled_log_z`; NaN for one chain."""
    share = chain_shares(chain_log_z)
    replicas = jackknife.leave_one_out(share, np.ones(share.shape))
    return jackknife.estimate(np.log(replicas), share)[1]

"""Masked noise in continuous time, with the paper's first-order weights: D-FKC and D-VCG."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.runtime import streams

from ...controls import bases
from ...controls.named import rule_for
from ...controls.rule import Regime, Rule
from ...kernels.edges import LOG_RATIO_LIMIT
from ...smc.path import JUMP, Floats, Move, State, Swarm
from ..diffusion.schemes import PAPER_SIGMA_MAX
from .stepwise import MaskedPath

LEAST_PULL = 1e-4  # particles that are all alike say nothing of θ, and at θ = 0 they would stay so


def masked_rule(control: Any) -> Rule:
    """The rule of `control`, which may mix the backward rate and the anchor."""
    # This is the regime whose library is those two, with no penalty.
    rule = rule_for("vcg" if control == "auto" else control, Regime(1.0, 1.0, 1, False))
    if control == "pr" or not set(rule.bases) <= {bases.backward, bases.anchor}:
        raise ValueError(
            "under masked noise, control must be 'vcg', 'fkc', 'pg' or a VCG of the bases "
            f"'backward' and 'anchor', got {control!r}"
        )
    return replace(rule, penalty=max(rule.penalty, LEAST_PULL))


@dataclass
class MaskedRates(MaskedPath):
    """Each masked site is revealed at the rate Σ θ_j·Q_j, frozen at the middle of each step.

    The rates see the reward's table. Its rest enters the weights when a particle jumps.
    """

    rule: Rule

    def __post_init__(self) -> None:
        super().__post_init__()
        self.gamma, self.normalised = sum(self.law.exponents), False
        if self.gamma <= 0:
            raise ValueError(
                f"scheme='paper' needs exponents whose sum is above 0, got {self.gamma:g}: "
                "use the exact scheme"
            )
        if not self.rule.weighted:
            self.caveat = "control 'pg' carries no weights, so it is biased: use another control"

    def sigma(self, step: float) -> float:
        return PAPER_SIGMA_MAX * (1 - step / self.steps) ** 2

    def _ramp(self, step: float) -> float:
        return 1 - self.sigma(step) / PAPER_SIGMA_MAX

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        law, x, last = self.law, state["tokens"], step + 1 == self.steps
        dt, ramp = self.sigma(step) - self.sigma(step + 1), self._ramp(step + 0.5)
        odds = 1 / np.expm1(self.sigma(step + 0.5))
        hidden = x == law.mask
        wanted, mixed = hidden & state["alive"][:, None], bases.backward in self.rule.bases
        offer = law.offer(x, wanted, law.uniforms(step, swarm), ramp, plain=mixed)

        masks = hidden.sum(axis=1)
        shown = len(law.free) - masks
        source = law.tabled(x) / PAPER_SIGMA_MAX + self.gamma * (shown - masks * odds)
        anchor = self.gamma * _bounded_exp(self.gamma * np.log(odds) + offer.log_total) * hidden
        divergences: dict[bases.Basis, Floats] = {
            bases.anchor: anchor.sum(axis=1) - self.gamma * shown
        }
        if mixed:
            divergences[bases.backward] = masks * odds - self._inflow(state, odds, ramp)
        divergence = np.stack([divergences[basis] for basis in self.rule.bases], axis=1)
        by_chain = source.reshape(weight.shape), divergence.reshape(*weight.shape, -1)
        theta = self.rule.choose(*by_chain, weight, 1.0)
        own = theta.repeat(swarm.particles, axis=0)
        gain = dt * (source + (own * divergence).sum(axis=1))

        factor = dict(zip(self.rule.bases, own.T[..., None], strict=True))
        backward = factor.get(bases.backward, 0) * odds
        rate = backward + factor.get(bases.anchor, 0) * anchor
        keys = streams.derive(swarm.keys(step, JUMP)[:, None], np.arange(self.sites))
        if last:  # whatever is left is revealed by the anchor
            self._reveal(state, hidden, offer)
        else:
            jumps = streams.uniforms(keys) < -np.expm1(-dt * rate)
            plain = streams.uniforms(streams.derive(keys, 0)) * rate < backward
            tokens = np.where(plain, offer.plain, offer.tokens)
            self._reveal(state, hidden & jumps, offer._replace(tokens=tokens))
        gain += self._credit(state, self._ramp(step + 1), last, swarm)
        gain = gain if self.rule.weighted else 0
        return Move(state, np.where(state["alive"], gain, -np.inf), {"theta": theta})

    def _inflow(self, state: State, odds: float, ramp: float) -> Floats:
        """The backward rate's flux into x from the states with one more mask, for each unit of q.

        Unless the law is one model at γ = 1, this costs a call for each token that is revealed.
        """
        law, x = self.law, state["tokens"]
        shown = x[:, law.free] != law.mask
        log_flux = (1 - self.gamma) * np.log(odds) - ramp * law.terms(x).astype(float)
        for place, site in enumerate(law.free.tolist() if law.exponents != [1] else ()):
            rows = np.flatnonzero(shown[:, place] & state["alive"])
            first, product = law.hindsight(x[rows], site)
            allowed = product > -np.inf
            state["alive"][rows] = allowed
            log_flux[rows[allowed], place] += first[allowed] - product[allowed]
        return (_bounded_exp(log_flux) * shown).sum(axis=1)

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        theta = xr.DataArray(
            history["theta"], {"basis": self.rule.names}, ("chain", "step", "basis")
        )
        return super().report(history).assign(theta=theta)


def _bounded_exp(x: Floats) -> Floats:
    return np.exp(np.minimum(x, LOG_RATIO_LIMIT))

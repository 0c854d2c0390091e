"""Controls for a run with too few particles to fit θ on, as with a large network.

A fitted θ lowers the weights' variance, also by slowing the particles down and leaving more to
the weights. A few weights cannot make up for that, so the rates should stay near the guided one.
"""

from typing import Any

from . import bases
from .named import PAPER_PENALTY, VCG
from .rule import Regime, Rule

FEWEST_TO_FIT = 16


class Guided:
    """The guided rate. Where the reward is strong, a bounded flux takes over from it."""

    def rule(self, regime: Regime) -> Rule:
        speed = regime.gamma if regime.gamma > 0 else 1.0
        if regime.strong:
            return Rule((bases.gated_tilted, bases.reward_flux), fixed=(speed, 0.5))
        return Rule((bases.tilted,), fixed=(speed,))


def for_particles(control: Any, particles: int, regime: Regime) -> Any:
    """What a named `control` stands for if it has only so many `particles` to go by."""
    if particles < FEWEST_TO_FIT and control == "auto":
        return Guided()
    if particles < FEWEST_TO_FIT and control == "vcg" and regime.strong and regime.gamma > 0:
        return VCG(penalty=PAPER_PENALTY * regime.strength**2)
    return control

"""A target as p^γ·e^r: what is left to the patch score p, and what to a pairwise reward r."""

from typing import Any, NamedTuple

import numpy as np

import lattice

from ...controls.rule import Regime
from ...kernels.couplings import Couplings, couplings_on
from ...scores.patch import PatchScore
from ...smc.path import Floats
from ...targets.tilt import Tilt

LEAST_FIELD = 0.99  # a target with this share of the data's βh has the same field


class SpinLaw(NamedTuple):
    score: PatchScore
    gamma: float
    couplings: Couplings
    model: lattice.Ising
    """The same law, if the score knows the model behind its data."""

    def regime(self, black_box: bool) -> Regime:
        """What the controls may know. A `black_box` reward is one that the couplings leave out."""
        terms = self.couplings
        strength = abs(terms.reward_field).max() + abs(terms.reward_bond).max() + black_box
        return Regime(
            self.gamma, float(strength), len(terms.neighbours), bool(terms.energy_bond.any())
        )


def split(target: Any, score: PatchScore, field: Floats | None, cautious: bool) -> SpinLaw:
    """The law of `target`. A tilt's reward is field·x, or with no `field`, of unknown form.

    The reward is all that p^γ leaves over, so the path ends on the target whatever γ is. A γ above
    1 leads to states that the data never showed, where the score is guesswork: `cautious` leaves
    that part to the reward. So it does with the field of the data, if the target's may be weaker:
    the score would lead every particle to one sign of the magnetisation, and no weight can make up
    for the other.
    """
    if isinstance(target, Tilt):
        gamma = float(target.gamma)
        model = _tilted(score, gamma, 0.0 if field is None else field)
    else:
        score, model = _fitted_to(target, score), target
        gamma = annealing_exponent(target, score.trained_on)
    bond, site_term = _terms(model)
    if cautious and score.trained_on:
        gamma, trained = min(max(gamma, 0.0), 1.0), _terms(score.trained_on)[1]
        if (field is not None) * np.mean(site_term) * trained < LEAST_FIELD * trained**2:
            score = score.without_field()
    own_bond, own_site_term = (gamma * term for term in _terms(score.trained_on))
    couplings = couplings_on(score.graph, bond, bond - own_bond, site_term - own_site_term)
    return SpinLaw(score, gamma, couplings, model)


def annealing_exponent(target: Any, trained_on: Any) -> float:
    """The γ for which p^γ has the target's mean coupling, or 1 if the score knows no coupling."""
    trained = trained_on.beta * np.mean(trained_on.coupling)
    return max(0.0, round(target.beta * np.mean(target.coupling) / trained, 14)) if trained else 1.0


def _terms(model: lattice.Ising | None) -> tuple[Any, Any]:
    """βJ and βh."""
    return (model.beta * model.coupling, model.beta * model.field) if model else (0.0, 0.0)


def _tilted(score: PatchScore, gamma: float, field: Any) -> lattice.Ising:
    """The model behind the data of `score`, to the power `gamma` and times e^(field·x)."""
    bond, site_term = (gamma * term for term in _terms(score.trained_on))
    beta = abs(gamma) * (score.trained_on.beta if score.trained_on else 0) or 1.0
    site_term = site_term + field if np.any(field) else site_term
    return lattice.Ising(score.graph, beta, bond / beta, site_term / beta)


def _fitted_to(target: Any, score: PatchScore) -> PatchScore:
    """`score` on the target's lattice."""
    if not isinstance(target, lattice.Ising):
        raise ValueError(f"the built-in score steers to an Ising model or a Tilt, got {target!r}")
    if score.trained_on is None:
        raise ValueError(
            "this score does not know the model behind its data, so it takes only a Tilt; "
            "fit it with trained_on= to steer it to an Ising model"
        )
    return score.on(target.graph)

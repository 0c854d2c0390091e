"""Products of users' models, and classifier-free guidance."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lattice.runtime import checks

from ..smc.planning import Plan, Planner
from .base import Score


class Factor(NamedTuple):
    model: Any
    exponent: float


class Product(Score):
    """The law Π p_m^(γ_m), to pass as the `score` of a `Tilt`.

    Parameters
    ----------
    models : sequence of ExternalScore, or of MaskedDenoiser
        All on the same sites and tokens. A token that one of them rules out stays ruled out.
    exponents : sequence of float, optional
        The γ_m, of either sign; by default 1 each.

    References
    ----------
    G. E. Hinton, Neural Computation 14, 1771 (2002).

    Examples
    --------
    >>> def coins(x):  # every token is 0 or 1 with equal probability
    ...     return np.zeros((*x.shape, 2))
    >>> prior = fl.MaskedDenoiser(coins, length=4, states=2, mask=2)
    >>> fl.Product([prior, prior], [1, 0.5])
    MaskedDenoiser(coins, ...)^1 * MaskedDenoiser(coins, ...)^0.5
    """

    def __init__(self, models: Sequence[Any], exponents: Sequence[float] | None = None) -> None:
        if not isinstance(models, Sequence) or not models:
            raise TypeError(f"models must be a list of one or more models, got {models!r}")
        powers = checks.finite_array(
            "exponents", [1] * len(models) if exponents is None else exponents
        )
        if powers.shape != (len(models),) or not powers.any():
            raise ValueError(
                f"exponents must be {len(models)} numbers that are not all 0, got {exponents!r}"
            )
        for model in models:
            if not hasattr(model, "space"):  # what the factors of a product must share
                raise TypeError(
                    f"models must be ExternalScore or MaskedDenoiser objects, got {model!r}"
                )
            if model.space != models[0].space:
                raise ValueError(
                    "models must share their kind of noise, sites, tokens, mask, prompt and order, "
                    f"got {models[0]!r} and {model!r}"
                )
        self.factors = [Factor(m, float(p)) for m, p in zip(models, powers, strict=True) if p]

    def plans(self, target: Any, planner: Planner) -> Iterator[Plan]:
        return self.factors[0].model.plans(target, planner, self)

    def site_bytes(self, target: Any) -> int:
        return sum(model.site_bytes(target) for model, _ in self.factors)

    def __repr__(self) -> str:
        return " * ".join(f"{model!r}^{exponent:g}" for model, exponent in self.factors)


def guidance(unconditional: Any, conditional: Any, scale: float) -> Product:
    """Classifier-free guidance: the law p(x)^(1 − scale)·p(x | condition)^scale.

    Parameters
    ----------
    unconditional, conditional : ExternalScore or MaskedDenoiser
    scale : float
        0 is the unconditional model and 1 the conditional one; more exaggerates the condition.

    Returns
    -------
    Product
        Pass it as the `score` of a `Tilt`.

    References
    ----------
    J. Ho and T. Salimans, Classifier-free diffusion guidance, arXiv:2207.12598.

    Examples
    --------
    >>> def coins(x):  # every token is 0 or 1 with equal probability
    ...     return np.zeros((*x.shape, 2))
    >>> prior = fl.MaskedDenoiser(coins, length=4, states=2, mask=2)
    >>> prompted = fl.MaskedDenoiser(lambda x: coins(x) + [0, 1], length=4, states=2, mask=2)
    >>> [factor.exponent for factor in fl.guidance(prior, prompted, scale=3).factors]
    [-2.0, 3.0]
    """
    scale = checks.number("scale", scale)
    return Product([unconditional, conditional], [1 - scale, scale])


def factors_of(score: Any, gamma: float = 1.0) -> list[Factor]:
    """The models in `score`, with their exponents in `score` to the power `gamma`."""
    return [Factor(model, gamma * exponent) for model, exponent in score.factors]

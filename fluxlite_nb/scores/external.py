"""Users' own models: a score under uniform noise, and a denoiser under masked noise."""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.models import Model
from lattice.runtime import checks

from ..calls import Call, batch_limit, distinct, name_of, require_function
from ..kernels.tokens import Table
from ..smc.planning import Plan, Planner
from ..targets.tilt import reward_of
from .base import Score
from .products import Factor, Product

SLACK = 0.02  # what half precision may do to a number near 1
SHORTLIST = 16  # of (particle, token) children that a masked step weighs, for each particle


class UserModel(Score):
    """A user's own function, which may be one factor of a `Product`."""

    fn: Callable[..., Any]
    states: int
    batch: int | None

    def __post_init__(self) -> None:
        checks.plain_numbers(self)
        require_function("fn", self.fn, self.batch)
        checks.count("states", self.states, least=2)

    @property
    def factors(self) -> list[Factor]:
        return [Factor(self, 1.0)]


@dataclass(frozen=True, eq=False, repr=False)
class ExternalScore(UserModel):
    """A score under uniform noise, in SEDD's convention.

    SEDD's default models are absorbing. Those are refused: they are a `MaskedDenoiser`.

    Parameters
    ----------
    fn : callable
        `fn(x, sigma)` takes int64 states [B, n], from 0 to `states` − 1 (for spins, 0 is −1), and
        the total noise as float64 [B]. It gives [B, n, states]: log p_σ(x with site i set to v) −
        log p_σ(x), which is 0 at the current token. NumPy, PyTorch and JAX arrays all do.
    shape : int or tuple of int
        The sites, n in all.
    states : int
    trained_on : lattice.Ising or lattice.Potts, optional
        The model behind the training data. With it, a `Tilt` is exact however poor the score.
    rate : float, optional
        The noise's rate from one token to each other, per unit of σ. The default, 1/`states`, is
        that of a site that is redrawn at rate 1.
    sigma_range : (float, float)
        The least and most noise that `fn` was trained on. It is never asked for any other.
    batch : int, optional
        The most states in one call. By default, as many as give 2²⁵ numbers or hold 2²⁰ sites.

    References
    ----------
    A. Lou, C. Meng and S. Ermon, Discrete diffusion modeling by estimating the ratios of the data
    distribution, ICML (2024).

    Examples
    --------
    >>> def uniform(x, sigma):  # all states are equally likely, at any noise
    ...     return np.zeros((*x.shape, 3))
    >>> score = fl.ExternalScore(uniform, shape=5, states=3)
    >>> run = fl.sample(fl.Tilt(), score, chains=4, particles=32, steps=8, rng=0)
    >>> run.tokens.shape
    (4, 32, 5)
    """

    fn: Callable[..., Any]
    shape: Any
    states: int
    trained_on: Model | None = None
    _: KW_ONLY
    rate: float | None = None
    sigma_range: tuple[float, float] = (1e-4, math.inf)
    batch: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = tuple(checks.count("shape", side) for side in np.ravel(self.shape).tolist())
        object.__setattr__(self, "shape", sides)
        if self.rate is not None:
            checks.positive("rate", self.rate)
        if np.shape(self.sigma_range) != (2,) or not 0 < self.sigma_range[0] < self.sigma_range[1]:
            raise ValueError(
                f"sigma_range must be (least, most) with 0 < least < most, got {self.sigma_range!r}"
            )
        if self.trained_on is not None:
            self.require_fit("trained_on", self.trained_on)

    @property
    def sites(self) -> int:
        return math.prod(self.shape)

    @property
    def limit(self) -> int:
        """The most states in one call."""
        return batch_limit(self.batch, self.sites, self.states)

    @property
    def space(self) -> tuple[Any, ...]:
        return "uniform", self.sites, self.states

    def plans(
        self, target: Any, planner: Planner, product: Product | None = None
    ) -> Iterator[Plan]:
        from ..paths.diffusion.token_plan import plan_tokens

        return plan_tokens(target, product or self, planner)

    def site_bytes(self, target: Any) -> int:
        reward = reward_of(target)
        extra = self.trained_on is not None or (reward is not None and callable(reward.changes))
        return 70 + 4 * self.states * (5 if extra else 2)

    def require_fit(self, name: str, model: Any) -> None:
        """Refuse a `model` whose states are not this score's."""
        if not isinstance(model, Model):
            raise TypeError(f"{name} must be a lattice.Ising or lattice.Potts, got {model!r}")
        same_grid = len(self.shape) == 1 or model.graph.shape in (self.shape, (self.sites,))
        if (model.graph.n_sites, model.states) != (self.sites, self.states) or not same_grid:
            raise ValueError(
                f"{name} must have the score's shape {self.shape} and {self.states} states, "
                f"got {model!r}"
            )

    def within_range(self, sigma: float) -> float:
        """The nearest noise to `sigma` that `fn` knows. Both count redraws of a site."""
        return float(np.clip(sigma, *np.multiply(self.sigma_range, self.redraws)))

    def own_sigma(self, sigma: float) -> float:
        """What `fn` is given for the noise `sigma`."""
        return float(np.clip(sigma / self.redraws, *self.sigma_range))

    @property
    def redraws(self) -> float:
        """Of a site, for each unit of the σ that `fn` takes."""
        return 1.0 if self.rate is None else self.rate * self.states

    def log_ratios(self, x: NDArray[Any], sigma: float, lasting: bool = True) -> Table:
        """ℓ of the states `x`. Unless it must be `lasting`, the next call of `fn` may spoil it."""
        sigma = self.within_range(sigma)
        own_sigma, (firsts, rows) = self.own_sigma(sigma), distinct(x)
        if len(firsts) <= self.limit and not lasting:
            values = self._checked(x[firsts], own_sigma)
        else:
            values = np.empty((len(firsts), self.sites, self.states), np.float32)
            for start in range(0, len(firsts), self.limit):
                batch = slice(start, start + self.limit)
                values[batch] = self._checked(x[firsts[batch]], own_sigma)
        # No law with this much noise has a larger ratio, so the limit can only help.
        return Table.of(values, rows, math.log1p(self.states / math.expm1(sigma)))

    def _checked(self, x: NDArray[Any], sigma: float) -> NDArray[Any]:
        meaning = "log ratios that are 0 at the current token"
        call = Call(self.fn, "score", meaning, ((self.sites, self.states),), self.limit)
        given = call(x, np.full(len(x), sigma))
        current = np.take_along_axis(given, x[..., None], axis=2)
        if (strays := current[(abs(current) > SLACK) & (current > -np.inf)]).size:
            found = f"gave {strays[0]:.3g} at a current token, as ratios or probabilities would"
            raise call.error(found, len(x))
        return given

    def __repr__(self) -> str:
        return f"ExternalScore({name_of(self.fn)}, shape={self.shape}, states={self.states})"


@dataclass(frozen=True, eq=False, repr=False)
class MaskedDenoiser(UserModel):
    """A model under masked noise, such as a masked language model.

    Parameters
    ----------
    fn : callable
        `fn(x)` takes int64 tokens [B, length], some of them masks, and gives each site's
        log-probabilities as [B, length, states]. Logits do too, and −inf rules a token out.
    length, states : int
    mask : int
        The mask token: one of the `states`, which is then never drawn, or `states` itself.
    prompt : sequence of int, optional
        Tokens that stay fixed, with `mask` wherever a token is to be drawn. One that is shorter
        than `length` is the beginning.
    order : {"left-to-right", "random"}
        The order in which sites are revealed; "random" gives each chain one of its own. It is part
        of the law, unless the conditionals of `fn` fit a single one.
    batch : int, optional
        The most states in one call. By default, as many as give 2²⁵ numbers or hold 2²⁰ sites.

    References
    ----------
    It is steered by the discrete particle filter of
    P. Fearnhead and P. Clifford, J. R. Stat. Soc. B 65, 887 (2003).

    Examples
    --------
    >>> def coins(x):  # every token is 0 or 1 with equal probability
    ...     return np.zeros((*x.shape, 2))
    >>> prior = fl.MaskedDenoiser(coins, length=4, states=2, mask=2, prompt=[1])
    >>> run = fl.sample(fl.Tilt(), prior, rng=0)
    >>> bool((run.tokens[..., 0] == 1).all())
    True
    """

    fn: Callable[..., Any]
    length: int
    states: int
    mask: int
    _: KW_ONLY
    prompt: Any = None
    order: str = "left-to-right"
    batch: int | None = None
    template: NDArray[np.int32] = field(init=False)
    """The prompt at full length."""

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("length", self.length)
        checks.choice("order", self.order, ("left-to-right", "random"))
        checks.number("mask", checks.count("mask", self.mask, least=0), 0, self.states)
        template = np.full(self.length, self.mask, np.int32)
        if self.prompt is not None and np.size(self.prompt):
            prompt = self._checked_prompt()
            template[: len(prompt)] = prompt
        if self.mask not in template:
            raise ValueError(f"prompt leaves no token to draw: put the mask, {self.mask}, in it")
        object.__setattr__(self, "template", template)

    def _checked_prompt(self) -> NDArray[Any]:
        prompt = np.asarray(self.prompt)
        if prompt.dtype.kind not in "iu" or prompt.ndim != 1 or len(prompt) > self.length:
            raise ValueError(
                f"prompt must be a row of at most {self.length} token numbers, "
                f"got the shape {prompt.shape} and the type {prompt.dtype}"
            )
        legal = (prompt == self.mask) | ((prompt >= 0) & (prompt < self.states))
        if (strange := prompt[~legal]).size:
            raise ValueError(
                f"prompt must hold tokens from 0 to {self.states - 1} or the mask, got {strange[0]}"
            )
        return prompt

    @property
    def limit(self) -> int:
        """The most states in one call."""
        return batch_limit(self.batch, self.length, self.states)

    @property
    def space(self) -> tuple[Any, ...]:
        return "masked", self.states, self.mask, self.template.tolist(), self.order

    def plans(
        self, target: Any, planner: Planner, product: Product | None = None
    ) -> Iterator[Plan]:
        from ..paths.masked.plan import plan_masked

        return plan_masked(target, product or self, planner)

    def site_bytes(self, target: Any) -> int:
        reward = reward_of(target)
        children = 260 * min(self.states, SHORTLIST) // self.length
        return 110 + children + (0 if reward is None else 36 * reward.completions)

    def logits(self, x: NDArray[Any]) -> NDArray[Any]:
        """What `fn` gives for one batch, checked."""
        shapes = ((self.length, self.states),)
        call = Call(self.fn, "denoiser", "log-probabilities", shapes, self.limit, bounded=True)
        given = call(x)
        # The first site alone usually settles it.
        if all(map(_could_be_probabilities, (given[0, :1], given))) and given.max() > 0:
            raise call.error("gave probabilities: take their logarithm", len(x))
        return given

    def __repr__(self) -> str:
        sizes = f"length={self.length}, states={self.states}, mask={self.mask}"
        return f"MaskedDenoiser({name_of(self.fn)}, {sizes})"


def _could_be_probabilities(values: NDArray[Any]) -> bool:
    return values.min() >= 0 and values.sum(axis=-1).max() <= 1 + SLACK

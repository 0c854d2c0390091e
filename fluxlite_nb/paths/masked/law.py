"""The law Π p_m^(γ_m)·e^r under masked noise, as its denoisers and its reward show it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams

from ...calls import distinct_batches
from ...kernels import categorical
from ...scores.products import factors_of
from ...smc.path import COMPLETE, Floats, Swarm
from ...smc.resampling import normalise
from ...targets.guesses import site_terms
from ...targets.rewards import soften
from ...targets.tilt import Tilt

PIECE = 2**18  # logits that are copied out of a network's output at a time
NEVER = -1e6  # networks write such logits, as −10⁹ or the least float, to mean −inf
MOST_LUCK = 3.0  # in log-weight
Tokens = NDArray[np.int32]
Logits = NDArray[np.float32]
Flags = NDArray[np.bool_]


class Proposal(NamedTuple):
    """What the denoisers propose for each [particle, site] that was asked about."""

    tokens: Tokens
    """Drawn ∝ π·e^(ramp·table), where π = Π P_m^(γ_m)."""
    log_total: Floats
    """The log of the sum of that over the tokens."""
    completions: Tokens
    """More draws of the same kind, along a last axis."""
    unguided: Tokens
    """Drawn from the first model alone, if that was asked for."""


class MaskedLaw:
    """Splits the reward into a `table` of site terms, which guides the draws, and a residual."""

    def __init__(self, target: Any, score: Any) -> None:
        if not isinstance(target, Tilt):
            raise TypeError(f"the target of a MaskedDenoiser must be a Tilt, got {target!r}")
        self.tilt, self.reward, self.score = target, target.checked, score
        factors = factors_of(score, float(target.gamma))
        self.models = [factor.model for factor in factors]
        self.exponents = [factor.exponent for factor in factors]
        first = self.models[0]
        self.template, self.mask, self.states = first.template, first.mask, first.states
        self.free = np.flatnonzero(self.template == self.mask)
        self.limit = min(model.limit for model in self.models)
        values = np.arange(self.states)
        terms = self.reward and site_terms(self.reward, values, self.template, self.mask)
        self.table = terms.table if terms else None
        self.strength = float(np.ptp(terms.table, axis=1).max() / 2) if terms else 0.0
        self.observed: Any = np.zeros(len(self.template), bool)
        self.constant = 0.0
        if terms and terms.known:
            # A mask's term is 0, so make that the worth of a random token. Were a mask as good as
            # agreeing, observed sites would be revealed last, when their neighbours no longer fit.
            self.reward, self.observed = None, terms.table.any(axis=1)
            levels = categorical.log_totals(terms.table) - np.log(self.states)
            self.table -= levels[:, None]
            fixed = self.template != self.mask
            self.constant = levels.sum() + terms.table[fixed, self.template[fixed]].sum(dtype=float)
        self.sees_masks = self.reward is None or self.reward.sees_masks
        self.completions = self.reward.completions if self.reward and not self.sees_masks else 0

    def keys(self, step: int, swarm: Swarm) -> NDArray[np.uint64]:
        """Each particle's random streams for its tokens and for its completions: [particle, 2].

        A chain's completions always use the same numbers, so that their luck mostly cancels
        between its particles and between steps.
        """
        shared = streams.derive(swarm.keys(0, COMPLETE)[:: swarm.particles], 0)
        return np.column_stack([swarm.keys(step), shared.repeat(swarm.particles)])

    def _uniforms(self, keys: NDArray[np.uint64], sites: NDArray[np.intp]) -> Floats:
        """A number for each site's token, and evenly spaced ones, so that completions differ."""
        own, shared = streams.uniforms(streams.derive(keys, sites[:, None])).T
        spaced = shared[:, None] + np.linspace(0, 1, self.completions, endpoint=False)
        return np.column_stack([own, spaced - (spaced >= 1)])

    def propose(
        self, x: Tokens, wanted: Flags, keys: Any, ramp: float, unguided: bool = False
    ) -> Proposal:
        """Call each model once on each distinct particle, and draw for the `wanted` sites."""
        filler = int(self.mask == 0)  # what stands where nothing can be drawn: never the mask
        draws = np.full((*x.shape, 1 + self.completions), filler, np.int32)
        log_total, plain = np.zeros(x.shape), draws[..., 0].copy()
        asking = np.flatnonzero(wanted.any(axis=1))
        for batch in distinct_batches(x[asking], self.limit):
            outputs = [model.logits(batch.x) for model in self.models]
            members = asking[batch.members]
            for member, site in _pieces(wanted[members], max(1, PIECE // self.states)):
                at = members[member], site
                pairs, rows = np.unique(batch.rows[member] * x.shape[1] + site, return_inverse=True)
                states, sites = np.divmod(pairs, x.shape[1])
                logits = [self._rows(output, states, sites) for output in outputs]
                uniforms = self._uniforms(keys[at[0]], site)
                terms = None if self.table is None else np.float32(ramp) * self.table[sites]
                draws[at], log_total[at] = self._draw(logits, terms, rows, uniforms)
                if unguided:
                    plain[at] = categorical.draw(logits[0], rows, uniforms[:, :1])[0][:, 0]
            del outputs  # before the next batch's arrive
        draws[log_total == -np.inf] = plain[log_total == -np.inf] = filler
        return Proposal(draws[..., 0], log_total, draws[..., 1:], plain)

    def _draw(
        self, logits: list[Logits], terms: Logits | None, rows: NDArray[np.intp], uniforms: Floats
    ) -> tuple[Tokens, Floats]:
        """Tokens ∝ π·e^terms, and the log of its sum."""
        if self.exponents == [1] and terms is None:  # one pass, since the sum is known
            tokens, log_total = categorical.draw(logits[0], rows, uniforms)
            return tokens, np.where(log_total > -np.inf, 0, log_total)
        guided = self._product(logits)
        if terms is not None:
            guided += terms
        tokens, log_total = categorical.draw(guided, rows, uniforms)
        return tokens, log_total - (self.exponents @ _normalisers(logits))[rows]

    def remasked(self, x: Tokens, site: int) -> tuple[Floats, Floats]:
        """log P_1 and log π of the token at `site`, as they would be if it were masked again."""
        first, product = np.empty((2, len(x)))
        hidden = x.copy()
        hidden[:, site] = self.mask
        for batch in distinct_batches(hidden, self.limit):
            rows = np.arange(len(batch.x))
            logits = [self._rows(model.logits(batch.x), rows, site) for model in self.models]
            at, totals = (batch.rows, x[batch.members, site]), _normalisers(logits)[:, batch.rows]
            first[batch.members] = logits[0][at] - totals[0]
            product[batch.members] = self._product(logits)[at] - self.exponents @ totals
        return first, product

    def _rows(self, output: NDArray[Any], rows: Any, sites: Any) -> Logits:
        """A copy of some rows of a denoiser's output, with the mask ruled out."""
        logits = output[rows, sites].astype(np.float32, copy=False)
        logits[:, self.mask : self.mask + 1] = -np.inf
        return logits

    def _product(self, logits: list[Logits]) -> Logits:
        """log π, unnormalised. What a model rules out stays ruled out, whatever its exponent."""
        with np.errstate(over="ignore", invalid="ignore"):
            terms = [
                power * each if power > 0 else np.where(each > NEVER, power * each, -np.inf)
                for power, each in zip(self.exponents, logits, strict=True)
            ]
            return sum(terms[1:], terms[0])

    def tabled(self, x: Tokens) -> Floats:
        """The sum of the table's terms of the tokens that are revealed."""
        if self.table is None:
            return np.zeros(x.shape[:-1])
        return self.terms(x).sum(axis=-1, dtype=float)

    def terms(self, x: Tokens) -> NDArray[np.float32]:
        """Those terms, for each free site."""
        tokens = x[..., self.free]
        if self.table is None:
            return np.zeros(tokens.shape, np.float32)
        return self.table[self.free, tokens % self.states] * (tokens != self.mask)

    def unjudged(self, particles: int) -> Floats:
        """The `residuals` of particles that the reward has not seen."""
        return np.full((particles, max(self.completions, 1)), self.constant)

    def residuals(self, x: Tokens, completions: Tokens) -> Floats:
        """The reward less the table's terms, of each of the `completions` of x, along a last axis.

        If the reward can judge x itself, they all stand for x. With no completions, it gives 0.
        """
        residuals = self.unjudged(len(x))
        if self.reward is None:
            return residuals
        judged = (x != self.mask).all(axis=1) | self.sees_masks
        if judged.any():
            residuals[judged] = (self.reward.once_each(x[judged]) - self.tabled(x[judged]))[:, None]
        if completions.size and not judged.all():
            partial = x[~judged, None]
            whole = np.where(partial == self.mask, completions[~judged].swapaxes(1, 2), partial)
            rewards = self.reward.once_each(whole.reshape(-1, x.shape[1])).reshape(whole.shape[:2])
            residuals[~judged] = rewards - self.tabled(whole)
        return residuals

    def forecast(self, x: Tokens, residuals: Floats, particles: int) -> Floats:
        """log mean e^`residuals`, trusted by the share of x that is revealed, or less.

        A particle whose completions were merely unlucky must not be resampled away, or its part of
        the target is lost unseen. So where a chain's particles disagree on which completions are
        the good ones, the trust is cut until that luck is worth at most `MOST_LUCK`.
        """
        if not self.completions:
            return residuals[:, 0].copy()
        count = self.completions
        soft = soften(residuals, particles * count).reshape(-1, particles, count)
        if count > 1:  # with one, any difference may be luck
            soft -= soft.mean(axis=2, keepdims=True)
        luck = np.ptp(soft, axis=1).max(axis=1).repeat(particles)
        revealed = (x[:, self.free] != self.mask).mean(axis=1)
        trust = np.where(revealed < 1, np.minimum(revealed, MOST_LUCK / luck.clip(MOST_LUCK)), 1)
        return trust * (normalise(residuals)[1] - np.log(count))


def _pieces(wanted: Flags, size: int) -> Any:
    """The `wanted` (particle, site) pairs, `size` at a time. Copies of a particle stay together."""
    site, member = np.nonzero(wanted.T)
    return ((member[i : i + size], site[i : i + size]) for i in range(0, len(site), size))


def _normalisers(logits: list[Logits]) -> Floats:
    """log Σ e^logits as [model, row]; 0 for a row that rules out every token."""
    return np.nan_to_num([categorical.log_totals(each) for each in logits], neginf=0)

"""The law Π p_m^(γ_m)·e^r under masked noise, as its denoisers and its reward show it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams

from ...calls import Batch, batch_limit, distinct_batches
from ...kernels import categorical
from ...scores.products import factors_of
from ...smc.path import COMPLETE, Floats, Swarm
from ...smc.resampling import normalise
from ...targets.guesses import site_terms
from ...targets.rewards import Inpainting
from ...targets.tilt import Tilt

PIECE = 2**18  # logits that are copied out of a network's output at a time
RULED_OUT = -1e6  # networks write such logits, as −10⁹ or the least float, to mean −inf
Tokens = NDArray[np.int32]
Logits = NDArray[np.float32]
Flags = NDArray[np.bool_]


class Offer(NamedTuple):
    """What the denoisers propose for each [particle, site] that was asked about."""

    tokens: Tokens
    """Drawn ∝ π·e^(ramp·table), where π = Π P_m^(γ_m)."""
    log_total: Floats
    """The log of the sum of that over the tokens."""
    completions: Tokens
    """More draws of the same kind, along a last axis."""
    plain: Tokens
    """Drawn from the first model alone, if that was asked for."""


class MaskedLaw:
    """Splits the reward into a `table` of site terms, which guides the draws, and a rest."""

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
        self.limit = min(batch_limit(m.batch, m.length, m.states) for m in self.models)
        self.table, self.observed, self.completions = None, None, 0
        if self.reward is not None:
            terms = site_terms(self.reward, np.arange(self.states), self.template, self.mask)
            self.table = terms and terms.table
            if isinstance(self.reward.fn, Inpainting):
                self.observed = self.reward.fn.sites
            elif not self.reward.sees_masks:
                self.completions = self.reward.completions

    def offer(
        self, x: Tokens, wanted: Flags, uniforms: Floats, ramp: float, plain: bool = False
    ) -> Offer:
        """Call each model once on each distinct particle, and draw for the `wanted` sites."""
        filler = int(self.mask == 0)  # what stands where nothing can be drawn: never the mask
        draws = np.full(uniforms.shape, filler, np.int32)
        log_total, plain_draws = np.zeros(x.shape), draws[..., 0].copy()
        asking = np.flatnonzero(wanted.any(axis=1))
        for batch in distinct_batches(x[asking], self.limit):
            outputs = [model.logits(batch.x) for model in self.models]
            member, site = np.nonzero(wanted[asking[batch.members]])
            pairs = np.stack([batch.rows[member], site], axis=1)
            for piece in distinct_batches(pairs, max(1, PIECE // self.states)):
                at = asking[batch.members[member[piece.members]]], site[piece.members]
                logits = [self._rows(output, *piece.x.T) for output in outputs]
                draws[at], log_total[at] = self._draw(logits, piece, uniforms[at], ramp)
                if plain:
                    plain_draws[at] = categorical.draw(logits[0], piece.rows, uniforms[at])[0][:, 0]
            del outputs  # before the next batch's arrive
        draws[log_total == -np.inf] = plain_draws[log_total == -np.inf] = filler
        return Offer(draws[..., 0], log_total, draws[..., 1:], plain_draws)

    def _draw(
        self, logits: list[Logits], piece: Batch, uniforms: Floats, ramp: float
    ) -> tuple[Tokens, Floats]:
        """Tokens ∝ π·e^(ramp·table), and the log of its sum."""
        if self.exponents == [1] and self.table is None:  # one pass, since the sum is known
            tokens, log_total = categorical.draw(logits[0], piece.rows, uniforms)
            return tokens, np.where(log_total > -np.inf, 0, log_total)
        guided = self._product(logits)
        if self.table is not None:
            guided += np.float32(ramp) * self.table[piece.x[:, 1]]
        tokens, log_total = categorical.draw(guided, piece.rows, uniforms)
        return tokens, log_total - (self.exponents @ _normalisers(logits))[piece.rows]

    def hindsight(self, x: Tokens, site: int) -> tuple[Floats, Floats]:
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
                power * each if power > 0 else np.where(each > RULED_OUT, power * each, -np.inf)
                for power, each in zip(self.exponents, logits, strict=True)
            ]
            return sum(terms[1:], terms[0])

    def uniforms(self, step: int, swarm: Swarm) -> Floats:
        """[particle, site, 1 + completions], for `offer`.

        A chain's completions always use the same numbers, so that their luck mostly cancels
        between its particles and between steps.
        """
        sites = np.arange(len(self.template))[:, None]
        own = streams.derive(swarm.keys(step)[:, None, None], sites)
        chain_keys = swarm.keys(0, COMPLETE)[:: swarm.particles, None, None]
        shared = streams.derive(chain_keys, sites, np.arange(self.completions))
        return streams.uniforms(np.dstack([own, shared.repeat(swarm.particles, axis=0)]))

    def tabled(self, x: Tokens) -> Floats:
        """The table's terms of the tokens that are revealed."""
        return self.terms(x).sum(axis=-1, dtype=float)

    def terms(self, x: Tokens) -> NDArray[np.float32]:
        """The same for each free site."""
        tokens = x[..., self.free]
        if self.table is None:
            return np.zeros(tokens.shape, np.float32)
        return self.table[self.free, tokens % self.states] * (tokens != self.mask)

    def rest(self, x: Tokens, completions: Tokens) -> Floats:
        """The reward less the table's terms: exact for a complete state, and else a forecast."""
        rest = np.zeros(len(x))
        if self.reward is None:
            return rest
        revealed = (x[:, self.free] != self.mask).mean(axis=1)
        judged = (revealed == 1) | self.reward.sees_masks
        if judged.any():
            rest[judged] = self.reward.once_each(x[judged]) - self.tabled(x[judged])
        if self.completions and not judged.all():
            partial = x[~judged, None]
            whole = np.where(partial == self.mask, completions[~judged].swapaxes(1, 2), partial)
            rewards = self.reward.once_each(whole.reshape(-1, x.shape[1])).reshape(whole.shape[:2])
            log_mean = normalise(rewards - self.tabled(whole))[1] - np.log(self.completions)
            rest[~judged] = revealed[~judged] * log_mean
        return rest


def _normalisers(logits: list[Logits]) -> Floats:
    """log Σ e^logits as [model, row]; 0 for a row that rules out every token."""
    return np.nan_to_num([categorical.log_totals(each) for each in logits], neginf=0)

"""The law Π p_m^(γ_m)·e^r under masked noise, as its denoisers and its reward show it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import normalise
from lattice.runtime import streams
from lattice.runtime.blocks import LANES

from ...calls import distinct_batches
from ...kernels import categorical
from ...scores.products import factors_of
from ...smc.path import COMPLETE, Floats, RunContext
from ...targets.guesses import ROUNDING, site_terms
from ...targets.rewards import soften
from ...targets.tilt import Tilt

PIECE = 2**18  # logits that are copied out of a network's output at a time: 1 MB, for the cache
NEVER = -1e6  # networks write such logits, as −10⁹ or the least float, to mean −inf
Tokens = NDArray[np.int32]
Logits = NDArray[Any]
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


class Piece(NamedTuple):
    """Some of the denoisers' output, with one row for each distinct state and site."""

    at: tuple[NDArray[np.intp], NDArray[np.intp]]
    """The (particle, site) pairs that it serves."""
    rows: NDArray[np.intp]
    """The row of each pair."""
    particles: NDArray[np.intp]
    """For each row, a particle that is in its state."""
    sites: NDArray[np.intp]
    logits: list[Logits]
    """[row, token] for each model."""


class MaskedLaw:
    """Splits the reward into a `table` of site terms, which guides the draws, and a residual."""

    def __init__(self, target: Any, score: Any) -> None:
        if not isinstance(target, Tilt):
            raise TypeError(f"the target of a MaskedDenoiser must be a Tilt, got {target!r}")
        self.tilt, self.reward, self.score = target, target.checked, score
        factors = factors_of(score, float(target.gamma))
        self.models = [factor.model for factor in factors]
        self.exponents = [factor.exponent for factor in factors]
        self.sharpness = max(sum(map(abs, self.exponents)), 1)
        """π to the power 1/sharpness is about as broad as one model's own law."""
        first = self.models[0]
        self.template, self.mask, self.states = first.template, first.mask, first.states
        self.placeholder = int(self.mask == 0)
        """The token that stands where none can be drawn. It is never the mask."""
        self.order = first.order
        self._bare: list[Logits] = []
        self.free = np.flatnonzero(self.template == self.mask)
        self.limit = min(model.limit for model in self.models)
        values = np.arange(self.states)
        terms = site_terms(self.reward, values, self.template, self.mask) if self.reward else None
        self.table = terms.table if terms else None
        self.summed = terms is not None and terms.residual < ROUNDING
        self.strength = float(np.ptp(terms.table, axis=1).max() / 2) if terms else 0.0
        self.observed: Any = np.zeros(len(self.template), bool)
        self.constant = 0.0
        if terms and terms.known:
            # A mask's term is 0, so make that the term of a random token. Were a mask as good as
            # agreeing, observed sites would be revealed last, when their neighbours no longer fit.
            self.reward, self.observed = None, terms.table.any(axis=1)
            levels = categorical.log_totals(terms.table) - np.log(self.states)
            self.table -= levels[:, None]
            fixed = self.template != self.mask
            self.constant = levels.sum() + terms.table[fixed, self.template[fixed]].sum(dtype=float)
        self.sees_masks = self.reward is None or self.reward.sees_masks
        self.completions = self.reward.completions if self.reward and not self.sees_masks else 0

    def keys(self, step: int, context: RunContext) -> NDArray[np.uint64]:
        """Each particle's random streams for its tokens and for its completions: [particle, 2].

        A chain's completions always use the same numbers, so that their noise mostly cancels
        between its particles and between steps.
        """
        shared = streams.derive(context.keys(0, COMPLETE)[:: context.particles], 0)
        return np.column_stack([context.keys(step), shared.repeat(context.particles)])

    def spaced_uniforms(self, shared: NDArray[np.uint64], sites: NDArray[np.intp]) -> Floats:
        """Evenly spaced numbers for each site's completions, so that they differ."""
        first = streams.uniforms(streams.derive(shared, sites))
        spaced = first[:, None] + np.linspace(0, 1, self.completions, endpoint=False)
        return spaced - (spaced >= 1)

    def propose(
        self, x: Tokens, wanted: Flags, keys: Any, ramp: float, unguided: bool = False
    ) -> Proposal:
        """Call each model once on each distinct particle, and draw for the `wanted` sites."""
        draws = np.full((*x.shape, 1 + self.completions), self.placeholder, np.int32)
        log_total, plain = np.zeros(x.shape), draws[..., 0].copy()
        for piece in self.conditionals(x, wanted):
            at, rows = piece.at, piece.rows
            own = streams.uniforms(streams.derive(keys[at[0], 0], at[1]))
            uniforms = np.column_stack([own, self.spaced_uniforms(keys[at[0], 1], at[1])])
            terms = None if self.table is None else np.float32(ramp) * self.table[piece.sites]
            draws[at], log_total[at] = self.draw(piece, terms, uniforms)
            if unguided:
                plain[at] = categorical.draw(piece.logits[0], rows, uniforms[:, :1])[0][:, 0]
        draws[log_total == -np.inf] = plain[log_total == -np.inf] = self.placeholder
        return Proposal(draws[..., 0], log_total, draws[..., 1:], plain)

    def conditionals(self, x: Tokens, wanted: Flags) -> Iterator[Piece]:
        """Call each model once on each distinct particle, and give its `wanted` sites in pieces."""
        asking, size = np.flatnonzero(wanted.any(axis=1)), max(1, PIECE // (self.states + LANES))
        for batch in distinct_batches(x[asking], self.limit):
            bare = self._bare if (batch.x == self.template).all() else []
            outputs = bare or [model.logits(batch.x) for model in self.models]
            members = asking[batch.members]
            pairs = np.nonzero(wanted[members].T)  # in this order, copies are neighbours
            for start in range(0, len(pairs[0]), size):
                site, member = (index[start : start + size] for index in pairs)
                row = batch.rows[member]
                new = np.diff(site * len(batch.x) + row, prepend=-1) > 0
                column = np.searchsorted(self.free, site[new]) if bare else site[new]
                logits = [output[row[new], column] for output in outputs]
                for each in logits:
                    each[:, self.mask : self.mask + 1] = -np.inf
                at = members[member], site
                yield Piece(at, new.cumsum() - 1, at[0][new], site[new], logits)
            del outputs  # before the next batch's arrive

    def draw(self, piece: Piece, terms: Logits | None, uniforms: Floats) -> tuple[Tokens, Floats]:
        """Tokens ∝ π·e^terms for each (particle, site) of `piece`, and the log of its sum."""
        logits, rows = piece.logits, piece.rows
        if self.exponents == [1] and terms is None:  # one pass, since the sum is known
            tokens, log_total = categorical.draw(logits[0], rows, uniforms)
            return tokens, np.where(log_total > -np.inf, 0, log_total)
        guided = self._product(logits)
        if terms is not None:
            guided += terms
        tokens, log_total = categorical.draw(guided, rows, uniforms)
        return tokens, log_total - (self.exponents @ _normalisers(logits))[rows]

    def log_product(self, logits: list[Logits]) -> Floats:
        """log π as [row, token]."""
        return self._product(
            [
                np.where((log_p > NEVER) & (log_total > -np.inf)[:, None], log_p, -np.inf)
                for log_p, log_total in (normalise(each.astype(float)) for each in logits)
            ]
        )

    def first_output(self) -> Floats:
        """log π [free site, token] for the bare prompt, which no model is then shown again."""
        x = self.template[None]
        self._bare = self._bare or [model.logits(x)[:, self.free] for model in self.models]
        pieces = self.conditionals(x, x == self.mask)
        return np.concatenate([self.log_product(piece.logits) for piece in pieces])

    def log_mass(self, x: Tokens, order: NDArray[np.intp]) -> Floats:
        """Σ log π of whole states, whose free sites are revealed in this `order`."""
        hidden, total = np.tile(self.template, (len(x), 1)), np.zeros(len(x))
        for site in order:
            hidden[:, site] = x[:, site]
            total += self.remasked(hidden, site)[1]
        return total

    def remasked(self, x: Tokens, site: int) -> tuple[Floats, Floats]:
        """log P_1 and log π of the token at `site`, as they would be if it were masked again."""
        first, product = np.empty((2, len(x)))
        wanted = np.broadcast_to(np.arange(x.shape[1]) == site, x.shape)
        for piece in self.conditionals(np.where(wanted, self.mask, x), wanted):
            at, logits = (piece.rows, x[piece.at]), piece.logits
            first[piece.at[0]] = logits[0][at] - _normalisers(logits[:1])[0, piece.rows]
            product[piece.at[0]] = self.log_product(logits)[at]
        return first, product

    def _product(self, logits: list[Logits]) -> Logits:
        """log π, unnormalised. What a model rules out stays ruled out, whatever its exponent."""
        with np.errstate(over="ignore", invalid="ignore"):
            terms = [
                power * each if power > 0 else np.where(each > NEVER, power * each, -np.inf)
                for power, each in zip(self.exponents, logits, strict=True)
            ]
            return sum(terms[1:], terms[0])

    def table_sum(self, x: Tokens) -> Floats:
        """The sum of the table's terms of the tokens that are revealed."""
        if self.table is None:
            return np.zeros(x.shape[:-1])
        return self.terms(x).sum(axis=-1, dtype=float)

    def terms(self, x: Tokens, tables: Any = None, which: Any = 0) -> NDArray[np.float32]:
        """Those terms for each free site, or the same from `tables[which]`."""
        tokens = x[..., self.free]
        if self.table is None:
            return np.zeros(tokens.shape, np.float32)
        tables = self.table[None] if tables is None else tables
        return tables[which, self.free, tokens % self.states] * (tokens != self.mask)

    def rewards(self, x: Tokens, completions: Tokens) -> tuple[Tokens, Floats]:
        """The states [particle, completion, site] that stand for x, and their rewards.

        Where the reward is not to be shown a mask and has no `completions`, it gives NaN.
        """
        completed = x[:, None]
        if self.completions:
            completed = np.where(completed == self.mask, completions.swapaxes(1, 2), completed)
        rewards = np.full(completed.shape[:2], np.nan)
        if self.reward is not None:
            shown = (completed != self.mask).all(axis=2) | self.sees_masks
            rewards[shown] = self.reward.once_each(completed[shown])
        return completed, rewards

    def forecast(
        self, residuals: Floats, revealed: Floats, particles: int, most_noise: float
    ) -> Floats:
        """log mean e^`residuals`, scaled by the share of the sites that is `revealed`, or less.

        A particle must not be resampled away for completion noise alone, or its part of the target
        is lost unseen. So where a chain's particles disagree on which completions are the good
        ones, the forecast is scaled down until that noise is `most_noise` in log-weight.
        """
        if not self.completions:
            return residuals[:, 0].copy()
        count = self.completions
        soft = soften(residuals, particles * count).reshape(-1, particles, count)
        if count > 1:  # with one, any difference may be noise
            soft -= soft.mean(axis=2, keepdims=True)
        noise = np.ptp(soft, axis=1).max(axis=1).repeat(particles)
        scale = np.where(revealed < 1, np.minimum(revealed, most_noise / noise.clip(most_noise)), 1)
        return scale * (normalise(residuals)[1] - np.log(count))


def _normalisers(logits: list[Logits]) -> Floats:
    """log Σ e^logits as [model, row]; 0 for a row that rules out every token."""
    return np.nan_to_num([categorical.log_totals(each) for each in logits], neginf=0)

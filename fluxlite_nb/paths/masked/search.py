"""What precedes a branching run: fits to the reward, and pilots that search for heavy states.

At γ > 1 a rare state that the denoiser has memorised can hold most of Z. A chain has few particles
to spare for finding it, so two wide pilots search for all chains, in opposite orders of the sites.
The chains then keep what these found in proportion to its weight, which cannot bias them.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import normalise
from lattice.runtime import streams
from lattice.runtime.threads import Workers

from ...calls import naming_step
from ...scores.external import SHORTLIST
from ...smc import driver
from ...smc.path import Floats, RunContext, State
from .basins import Basins
from .branching import ROUNDING, Branching
from .children import Children, Indices, Lookahead
from .guides import fit_guides
from .law import NEVER, MaskedLaw, Tokens
from .pairs import Pairs
from .priorities import FORECAST, shares_by_rank
from .regrowth import regrown

# Each pilot's particles. In 80 traps like `memorised_text`, each with five states of probability
# under 10⁻⁵, either pilot missed six states that held over 0.2% of Z, and never the same one. That
# was with the beams for mutual information and for moves alone.
WIDTH = 512
MOST_WIDTH = 16 * WIDTH  # it grows with the run, but starts before the memory for that is checked
# Pilots that disagree on this share of Z are repeated once, so much wider that the two then cost
# as much as a default run.
DISPUTED, WIDENING = 0.01, 4
# So are pilots whose own states hold this share of Z. The mode that they found has then filled
# their beams, and may hide a rarer one that is as heavy.
CONCENTRATED = 0.5
FOUND = "tokens", "log_weight", "log_count"


def prepare(law: MaskedLaw, particles: int, chains: int, key: Any) -> Branching:
    """The path for a run of this size. Neither pilot is wider than that whole run."""
    size, steps = chains * particles, len(law.free)
    # Fits that are held to the calls of a smaller run than a pilot miss whole modes of a reward.
    calls = max(size, WIDTH) * steps * max(law.completions, 1)
    guides, pairs = fit_guides(law, calls, key), Pairs.measure(law, calls, streams.derive(key, 0))
    path = Branching(law, steps, guides, pairs, np.zeros(law.states))
    if law.sharpness == 1 or steps == 1 or law.states**steps <= particles:
        return path
    # Where not every token is shortlisted, try each once, if that costs one step at most.
    if SHORTLIST < law.states <= size:
        path.loops = _probe_tokens(law)
    with naming_step(0):
        bare = np.nan_to_num(law.first_output(), copy=False, neginf=0)
    pilots = [Search(law, steps, guides, pairs, path.loops, bare=bare, sign=s) for s in (1, -1)]
    first, finds = min(size, max(particles, WIDTH), MOST_WIDTH), []
    for width in sorted({first, min(size, WIDENING * first, MOST_WIDTH)}):
        context = RunContext(int(streams.derive(key, 1, width)), range(1), width, Workers(1))
        finds += [pilot.run(context) for pilot in pilots]
        path.searched += len(pilots) * width
        path.basins, path.concentration, disputed = _pooled(law, guides, finds, width)
        # As by Good (1953), what both pilots missed is expected to weigh what just one found.
        path.unseen_variance = chains * disputed**2
        if disputed < DISPUTED and path.concentration < CONCENTRATED:
            break
    return path


@naming_step(0)
def _pooled(
    law: MaskedLaw, guides: Any, finds: list[State], width: int
) -> tuple[Basins | None, float, float]:
    """The pilots' basins, the share of Z in their final states, and that in disputed peaks.

    A peak is disputed if it would fill one of a pilot's `width` places, and one of the last two
    pilots missed it. If a network's conditionals fit no single law, the peak may weigh less in that
    pilot's order. It then counts for that much less.
    """
    x, log_weight, log_count = (np.concatenate([find[key] for find in finds]) for key in FOUND)
    if not len(x):  # the target ruled out every particle
        return None, 0, 0
    log_weight, log_z = normalise(log_weight)
    own = log_weight - log_count
    basins = Basins.around(law, guides, x, np.exp(log_weight), own)
    new, log_own = _unfound(law, regrown(law, x[basins.peaks], own[basins.peaks]), finds)
    if (heavy := log_own - log_z > -np.log(width * len(finds))).any():
        # Each counts as if every pilot had found it.
        x, log_own = np.vstack([x, new[heavy]]), log_own[heavy] - log_z
        log_weight, log_z = normalise(np.append(log_weight, log_own + np.log(len(finds))))
        own = np.append(own, log_own) - log_z
        basins = Basins.around(law, guides, x, np.exp(log_weight), own)
    share = np.exp(own[basins.peaks]) * len(finds)
    peaks, last = x[basins.peaks], finds[-2:]
    missed = np.array([(peaks[:, None] != find["tokens"]).any(axis=2).all(axis=1) for find in last])
    heavy, log_mass = share > 1 / width, np.zeros(missed.shape)
    disputed = heavy & missed.any(axis=0)
    log_mass[:, disputed] = [law.log_mass(peaks[disputed], find["order"]) for find in last]
    discount = (missed * np.exp(log_mass - log_mass.max(axis=0).clip(NEVER))).max(axis=0)
    shortfall = max(_shortfall(law, *last), _shortfall(law, *last[::-1]))
    return basins, np.exp(own).sum(), max(share[heavy] @ discount[heavy], shortfall)


def _unfound(law: MaskedLaw, x: Tokens, finds: list[State]) -> tuple[Tokens, Floats]:
    """Those of the states `x` that no pilot has, and their lesser log-weight in the two orders."""
    x = x[_lacks(np.concatenate([find["tokens"] for find in finds]), x)]
    log_weight = np.minimum(*(law.log_mass(x, find["order"]) for find in finds[-2:]))
    if len(x) and law.tilt.checked is not None:
        log_weight += law.tilt.checked.once_each(x)
    return x, log_weight


def _lacks(known: Tokens, x: Tokens) -> NDArray[np.bool_]:
    held = {state.tobytes() for state in known}
    return np.array([state.tobytes() not in held for state in x], bool)


def _shortfall(law: MaskedLaw, find: State, other: State) -> float:
    """The share of Z by which the states of two pilots outweigh one's estimate, less its error.

    That shows the loss of many light states, such as those that slip out of step with a cycle.
    """
    new = _lacks(find["tokens"], other["tokens"])
    if not (len(find["tokens"]) and new.any()):
        return 0.0
    log_weight, log_z = normalise(find["log_weight"])
    own = np.exp(log_weight - find["log_count"])
    unlisted = np.exp(log_weight) - own  # the weight of the states that each only stands for
    estimate = unlisted.sum() - np.linalg.norm(unlisted)
    added = (other["log_weight"] - other["log_count"])[new] - log_z
    if np.exp(added.clip(max=0)).sum() > estimate + DISPUTED:  # worth weighing in this order
        here, there = (law.log_mass(other["tokens"][new], each["order"]) for each in (find, other))
        added += (here - there.clip(NEVER)).clip(max=0)
    excess = max(np.exp(added.clip(max=0)).sum() - estimate, 0)
    return float(excess / (1 + excess))


@dataclass(kw_only=True)
class Search(Branching):
    """One chain, with beams for the signs that a rare mode gives before it has weight.

    Each token of a memorised state makes the rest a little likelier, so its tokens have the highest
    pointwise mutual information, log π − log π₀. Where neighbours depend on each other more
    strongly than that, they still move the output at distant sites, as others do not. And once the
    denoiser has recognised a mode, its tokens stay as predictable as the latest.
    """

    bare: Floats
    """log π₀ [free site, token], the output for the bare prompt."""
    sign: int
    """−1 reverses the order of the sites, but for observed ones coming first."""

    def run(self, context: RunContext) -> State:
        """What is `FOUND` of each final state, and the `order` of the sites."""
        state = deque(driver.run(self, context, 0), maxlen=1).pop().state
        alive = state["log_mass"] > -np.inf
        return {key: state[key][alive] for key in FOUND} | {"order": state["order"][0]}

    def _orders(self, context: RunContext) -> Indices:
        order = super()._orders(context)[0, :: self.sign]
        return order[None, np.argsort(~self.law.observed[order], kind="stable")]

    def _effort(self, step: int, particles: int) -> float:
        return 1

    def _shortlist(self, state: State, step: int, particle: Indices, log_pi: Floats) -> Floats:
        priority = super()._shortlist(state, step, particle, log_pi)
        informative = (log_pi - self.bare[self._places(state)[0, step]]).argmax(axis=1)
        priority[np.arange(len(particle)), informative] += 1
        return priority

    def _priority(
        self, state: State, step: int, children: Children, lookahead: Lookahead
    ) -> Floats:
        priority = super()._priority(state, step, children, lookahead)
        order, places = state["order"][0], self._places(state)[0]
        revealed = self.bare[places[:step], state["tokens"][:, order[:step]]].sum(axis=1)
        independent = revealed[children.parent] + self.bare[places[step], children.token]
        priority += FORECAST * shares_by_rank(children.log_mass - independent)

        before = state["lookahead"][state["parent"]] if step else 0
        state["lookahead"] = lookahead.log_totals.clip(-1 / ROUNDING)
        ahead, live = state["lookahead"][:, order[step + 1 :]], np.unique(children.parent)
        moved = (state["lookahead"] - before)[:, order[step + 1 :]]
        # A token that ends a mode moves the output too, but back to where most particles have it.
        reach = _unusual(moved, live) * _unusual(ahead - np.median(ahead[live], axis=0), live)
        latest = children.log_mass - state["log_mass"].clip(NEVER)[children.parent]
        rate = (latest.clip(NEVER) + ahead[:, :1].sum(axis=1)[children.parent]) / 2
        # `reach` is a parent's, so these beams have fixed places, for all children of several.
        beams = (reach[children.parent], 3), (children.log_mass + ahead.shape[1] * rate, 4)
        certain = priority.sum()
        for score, part in beams:
            beam = np.argsort(np.where(children.possible, -score, np.inf)[0], kind="stable")
            priority[0, beam[: len(ahead) // part]] += certain
        return priority


def _unusual(values: Floats, live: Indices) -> Floats:
    """Σ |values| over the sites, in units of each site's median among the `live` particles."""
    return (abs(values) / (np.median(abs(values[live]), axis=0) + ROUNDING)).sum(axis=1)


@naming_step(0)
def _probe_tokens(law: MaskedLaw) -> Floats:
    """For each token at the first free site, the mean of log Σ π over the other masked sites.

    That is high for a token that starts a loop. It takes a row of the denoisers for each token.
    """
    tokens = np.flatnonzero(law.first_output()[0] > -np.inf)
    x = np.tile(law.template, (len(tokens), 1))
    x[:, law.free[0]] = tokens
    lookahead = np.zeros(law.states)
    for piece in law.conditionals(x, x == law.mask):
        log_totals = law.draw(piece, None, np.empty((len(piece.rows), 0)))[1]
        np.add.at(lookahead, tokens[piece.at[0]], log_totals / (len(law.free) - 1))
    # A token that cannot come first may still come later, so it gets the median.
    known = tokens[np.isfinite(lookahead[tokens])]
    loops = np.zeros(law.states)
    loops[known] = lookahead[known] - (np.median(lookahead[known]) if len(known) else 0)
    return loops

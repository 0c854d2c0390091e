"""The diffusion step in plain, vectorised NumPy: the kernels' twin, and the benchmark's baseline.

Spins are grids [particle, row, col]. Nothing here is shared with the package but the list of
features.
"""

import math

import numpy as np

from fluxlite_nb.scores.families import FEATURES

CROSS = [(0, -1), (0, 1), (-1, 0), (1, 0)]


def gather(field, offsets, sign):
    first, *others = (np.roll(field, (-sign * r, -sign * c), (1, 2)) for r, c in offsets)
    for other in others:
        first += other
    return first


def box(field, span, sign):
    return gather(gather(field, [(0, c) for c in span], sign), [(r, 0) for r in span], sign)


# For each family: its sites, its width, and its sum (sign = 1) or that sum's transpose (−1).
PATCHES = {
    "site": (1, 1, lambda x, sign: x),
    "cross": (4, 3, lambda x, sign: gather(x, CROSS, sign)),
    "plus": (5, 3, lambda x, sign: x + gather(x, CROSS, sign)),
    "3x3": (9, 3, lambda x, sign: box(x, range(-1, 2), sign)),
    "5x5": (25, 5, lambda x, sign: box(x, range(-2, 3), sign)),
    "10x10": (100, 10, lambda x, sign: box(box(x, (0, 5), sign), range(-2, 3), sign)),
}


def patch_model(x, theta, rate):
    """log p, its rate of change, and each flip's log ratio."""
    both = np.array([theta, rate])
    bonds = x * gather(x, CROSS, 1)
    totals = np.outer(both[:, 0], bonds.sum(axis=(1, 2)) / 2)
    u, w = np.float32(-2 * theta[0]) * bonds, np.float32(0)
    for name, (size, width, add_up) in PATCHES.items():
        terms = {
            d: both[:, i] / size**d for i, (family, d) in enumerate(FEATURES) if family == name
        }
        if width > min(x.shape[1:]) or not np.any(list(terms.values())):
            continue
        strides = [math.gcd(2, side) if name == "10x10" else 1 for side in x.shape[1:]]
        share = math.prod(strides) / 4 if name == "10x10" else 1
        sums = np.arange(-size - 2.0, size + 3)
        f = share * sum(np.outer(c, sums**d) for d, c in terms.items())
        up, here, down = f[:, 4:], f[:, 2:-2], f[:, :-4]
        anchors = (slice(None), *(slice(None, None, stride) for stride in strides))
        index = add_up(x, 1)[anchors].astype(np.intp) + size
        totals += [table.take(index).sum(axis=(1, 2)) for table in here]
        spread = np.zeros((2, *x.shape), np.float32)
        spread[0][anchors] = np.float32((up + down) / 2 - here)[0].take(index)
        spread[1][anchors] = np.float32((up - down) / 2)[0].take(index)
        u, w = u + add_up(spread[0], -1), w + add_up(spread[1], -1)
    return totals[0], totals[1], u - x * w


def look(x, score, target, level):
    """log q, g⁰, ρ, and the rates both ways of backward, anneal, anchor and energy flux."""
    gamma, field = target.beta / score.trained_on.beta, target.beta * float(target.field)
    log_p, log_p_rate, log_odds = patch_model(x, *score.coefficients(level.sigma))
    reward = field * x.sum(axis=(1, 2))
    odds, annealed = np.exp(log_odds), np.exp(gamma * log_odds)
    ratio = annealed * np.exp(np.float32(-2 * level.ramp * field) * x)
    energy = np.float32(-target.beta) * (x * gather(x, CROSS, 1))
    half = gamma / 2
    out = np.stack([odds / 2, half * annealed, half * ratio, np.maximum(energy, 0)])
    back = np.stack([0.5 / odds, half / annealed, half / ratio, np.maximum(-energy, 0)])
    log_q, source = (
        gamma * log_p + level.ramp * reward,
        gamma * log_p_rate + level.ramp_rate * reward,
    )
    return {"log_q": log_q, "source": source, "ratio": ratio, "out": out, "back": back}


def divergence(seen):
    return (seen["out"] - seen["ratio"] * seen["back"]).sum(axis=(2, 3)).T


def total_rates(seen, theta, mixing):
    heat_bath = mixing / (1 + seen["ratio"])
    out, back = (np.tensordot(np.float32(theta), seen[way], 1) for way in ("out", "back"))
    return out + seen["ratio"] * heat_bath, back + heat_bath


def flip_probability(out, back, dt):
    total = out + back
    return out / total * -np.expm1(-float(dt) * total)


def log_probability(flipped, probability):
    return np.log(np.where(flipped, probability, 1 - probability)).sum(axis=(1, 2))


def step(x, seen, look_next, theta, dt, choose_flips):
    """One exact step. Returns the new spins, what is seen there, and the log-weight increment."""
    forward = flip_probability(*total_rates(seen, theta, 1), dt)
    flipped = choose_flips(forward)
    x = np.where(flipped, -x, x)
    after = look_next(x)
    out, back = total_rates(after, theta, 1)
    backward = flip_probability(after["ratio"] * back, out / after["ratio"], dt)
    increment = (
        after["log_q"]
        - seen["log_q"]
        + log_probability(flipped, backward)
        - log_probability(flipped, forward)
    )
    return x, after, increment

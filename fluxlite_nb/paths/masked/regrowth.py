"""Heavy states that are completed from parts of those that the pilots found.

A rare mode may have several peaks, such as the phases of a cycle, and a pilot may lose some before
the denoiser has recognised the mode. But a light state that strays from one peak often continues as
another does, and that part alone is enough for the denoiser to complete it.
"""

import numpy as np

from lattice.resampling import normalise

from ...smc.path import Floats
from .law import MaskedLaw, Tokens

MAJOR = 3.0  # a peak within so much log-weight of the heaviest is one that others stray from


def regrown(law: MaskedLaw, peaks: Tokens, log_weight: Floats) -> Tokens:
    """The minor `peaks`, with what each shares with its nearest major one masked and refilled."""
    is_major = log_weight > log_weight.max() - MAJOR
    minor, major = peaks[~is_major], peaks[is_major]
    nearest = major[(minor[:, None] != major).sum(axis=2).argmin(axis=1)]
    x = np.where(minor == nearest, law.template, minor)
    return np.unique(_completed(law, x), axis=0)


def _completed(law: MaskedLaw, x: Tokens) -> Tokens:
    """Greedy decoding, most confident site first. A state with no possible token is dropped."""
    while (masked := x == law.mask).any():
        confidence, tokens = np.full(x.shape, -np.inf), np.zeros_like(x)
        for piece in law.conditionals(x, masked):
            log_pi, log_total = normalise(law.log_product(piece.logits))
            best = np.where(log_total > -np.inf, log_pi.max(axis=1), -np.inf)
            confidence[piece.at], tokens[piece.at] = (
                best[piece.rows],
                log_pi.argmax(axis=1)[piece.rows],
            )
        rows = np.flatnonzero(masked.any(axis=1))
        at = rows, confidence[rows].argmax(axis=1)
        x[at] = tokens[at]
        x = np.delete(x, rows[confidence[at] == -np.inf], axis=0)
    return x

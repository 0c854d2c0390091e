"""Which particles of a released leg have left their anchor's valley for good.

A slow escape into a heavier valley is a first-order transition along the pin. It leaves the weights
even, and far too low for that valley, which therefore needs a leg of its own.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from .profiles import observe
from .sweeps import Sweeper
from .terms import States, unpacked_bits

WINDOW = 16  # sweeps; a term must keep its value over four snapshots, one cluster sweep apart
SLOW = 4  # an escape is slow if so many times fewer copies of the anchor make it in one sweep
ERRORS = 3  # so that 10 escapes count, fewer than would hide their valley among 256 particles


def escaped(sweeper: Sweeper, anchor: States, states: States, key: Any) -> Floats:
    """How many terms each of the `states` holds fixed in a way that copies of the `anchor` do not.

    It is 0 for those that have stayed.
    """
    count = len(states)

    def frozen(start: States, label: int) -> NDArray[np.uint8]:
        spins, beta = sweeper.terms.pack(start), sweeper.model.beta
        window = observe(sweeper, spins, beta, WINDOW, streams.derive(key, label))
        return unpacked_bits(np.vstack([window.always, ~window.ever]), count)

    near, far = frozen(np.broadcast_to(anchor, states.shape), 0).mean(axis=1), frozen(states, 1)
    found = np.zeros(count, bool)
    while not found.all():  # the clearest term first, since the others may only follow from it
        seen, expected = far[:, ~found].sum(axis=1), near * np.sum(~found)
        errors = (seen - expected) / np.sqrt(seen + expected + 1) * (seen > SLOW * expected)
        if errors.max() < ERRORS:
            break
        found |= far[errors.argmax()] > 0
    return found * (1.0 + far[far.mean(axis=1) > SLOW * near].sum(axis=0))

"""Random bits for one sweep, `LANES` at a time."""

from typing import Any

import numpy as np

from ..runtime.blocks import LANES, cast, load
from ..runtime.jit import formula
from ..runtime.streams import fork


@formula
def lane_keys(key: Any, halves: Any) -> Any:
    """The stream `fork(key, lane)` for each lane, as `lane_bits` takes it. Fills `halves`."""
    for lane in range(LANES):
        forked = fork(key, lane)
        halves[0, lane], halves[1, lane] = forked, forked >> np.uint64(32)
    return load(halves, 0), load(halves, 1)


@formula
def below(bits: Any, limit: int) -> Any:
    """A whole number from 0 to `limit` − 1 in each lane, from 32 random bits."""
    return (cast(bits, np.uint64) * limit) >> 32

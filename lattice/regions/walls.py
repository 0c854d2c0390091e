"""The walls that share out the states between regions.

A state lies in the region whose samples it is most like, as a linear classifier tells. That reads
the energy and which terms are satisfied, so it knows no labels. The regions' Z add up to the whole
wherever the walls stand, and a wall in the valley between two phases makes each easy to weigh.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime.blocks import cast, load
from ..runtime.jit import borrowing_formula
from .terms import Terms, unpacked_bits

NORMAL = 4.0  # deviations; further out a cold valley has single excitations, which terms tell apart
CHUNK = 2**20  # terms × particles at a time
SIGNIFICANT = 6.0  # standard errors by which regions must differ on a term for it to be read


class Walls(NamedTuple):
    """Region k scores `by_term[k]`·satisfied + `by_energy[k]`·H + `constant[k]`. The best wins."""

    terms: NDArray[np.intp]
    by_term: Floats
    by_energy: Floats
    constant: Floats

    @classmethod
    def between(cls, frequency: Floats, energy: Floats, variance: float, samples: int) -> Self:
        """Naive Bayes, from each region's `frequency` [region, term] in so many `samples`.

        The energy counts as one more feature: normal, with each region's mean and one `variance`.
        """
        least, most = frequency.min(axis=0), frequency.max(axis=0)
        noise = (least + most) * (2 - least - most) / (2 * samples)
        terms = np.flatnonzero((most - least) ** 2 > SIGNIFICANT**2 * noise + 1e-9)
        p = (frequency[:, terms].clip(0, 1) * samples + 0.5) / (samples + 1)
        slope = (energy - energy.mean()) / max(variance, (np.ptp(energy) / NORMAL) ** 2)
        constant = np.log1p(-p).sum(axis=1) - slope * (energy + energy.mean()) / 2
        return cls(terms, np.ascontiguousarray(np.log(p / (1 - p))), slope, constant)

    def region(self, satisfied: NDArray[np.uint8], energy: Floats) -> NDArray[np.intp]:
        """Of each particle, from its energy and the bits that `Sweeper.satisfied` gives."""
        scores = np.outer(self.by_energy, energy) + self.constant[:, None]
        size = max(1, CHUNK // len(energy))
        for first in range(0, len(self.terms), size):
            bits = unpacked_bits(satisfied[self.terms[first : first + size]], len(energy))
            scores += self.by_term[:, first : first + size] @ bits
        return scores.argmax(axis=0)


NO_WALLS = Walls(np.zeros(0, np.intp), np.zeros((1, 0)), np.zeros(1), np.zeros(1))


@borrowing_formula
def is_inside(rows: Any, energy: Any, terms: Terms, walls: Walls, allowed: Any) -> Any:
    """Whether the lanes of `rows` lie in regions that are `allowed`."""
    best, inside = cast(-np.inf, np.float64), cast(0, np.int32)
    for region in range(len(allowed)):
        score = walls.by_energy[region] * energy + walls.constant[region]
        for column, term in enumerate(walls.terms):
            agree = load(rows, terms.pairs[term, 0]) == load(rows, terms.pairs[term, 1])
            score = np.where(agree, score + walls.by_term[region, column], score)
        inside = np.where(score > best, np.int32(allowed[region]), inside)
        best = np.maximum(best, score)
    return inside > 0

"""Tree-reweighted max-product messages, which keep a cold model in fields within floating point.

The rows below may favour one domain over another by e¹⁰⁰, and the rows above do the opposite.
Truncation would drop the second. The messages move energy across the cut between them until both
sides favour the same states. They raise a concave bound, so unlike belief propagation they do not
stay in the valley that they start in.

References
----------
V. Kolmogorov, IEEE Trans. Pattern Anal. Mach. Intell. 28, 1568 (2006).
"""

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime.jit import kernel
from .sides import Side


def messages(side: Side, coupling: Floats, field: Floats, rounds: int) -> Floats:
    """The messages [edge, end, state] into the start and the end of each edge, in units of βH.

    `coupling` and `field` have a last entry for no edge and no site, and so does the result.
    """
    incident = np.stack([side.edges, side.arriving()]).reshape(2, 3, -1).transpose(2, 0, 1)
    found = np.zeros((len(coupling), 2, field.shape[1]))
    chains = max(int((side.edges >= 0).any(axis=(1, 2)).sum()), 1)
    _pass_messages(incident.copy(), coupling, field[side.sites.ravel()], 1 / chains, rounds, found)
    return found


@kernel
def _pass_messages(
    incident: NDArray[np.int32],
    coupling: Floats,
    field: Floats,
    share: float,
    rounds: int,
    into: Floats,
) -> None:
    """Sweep forwards and back. Each line of edges through a site has a `share` of its belief."""
    sites, states = field.shape
    belief = np.empty(states)
    for sweep in range(2 * rounds):
        end = sweep % 2
        for step in range(sites):
            site = sites - 1 - step if end else step
            for s in range(states):
                whole = field[site, s]
                for k in range(3):
                    whole += into[incident[site, 0, k], 0, s] + into[incident[site, 1, k], 1, s]
                belief[s] = share * whole
            for k in range(3):
                edge = incident[site, end, k]
                if edge < 0:
                    continue
                best, second = -np.inf, -np.inf
                for s in range(states):
                    own = belief[s] - into[edge, end, s]
                    second = max(second, min(best, own))
                    best = max(best, own)
                for s in range(states):
                    own = belief[s] - into[edge, end, s]
                    other = second if own == best else best
                    into[edge, 1 - end, s] = max(own + coupling[edge], other) - best

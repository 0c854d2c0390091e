"""Compiled walks over a list of edges, in time linear in its length."""

import numpy as np
from numpy.typing import NDArray

from .runtime.jit import kernel

Sites = NDArray[np.int32]
Neighbours = tuple[Sites, Sites]  # `start` and `neighbours`, as `by_site` gives them


def by_site(edges: NDArray[np.integer], n_sites: int) -> tuple[Sites, Sites, Sites]:
    """`start`, `neighbours` and `ends`: site i meets neighbours[k] for k from start[i] up to
    start[i + 1], and is there the entry ends[k] of the flattened `edges`.
    """
    flat = np.array(edges, np.int32).reshape(-1)
    start = np.zeros(n_sites + 2, np.int32)
    neighbours, ends = np.empty_like(flat), np.empty_like(flat)
    _counting_sort(flat, start, neighbours, ends)
    return start[:-1], neighbours, ends


@kernel
def _counting_sort(flat: Sites, start: Sites, neighbours: Sites, ends: Sites) -> None:
    for end in range(len(flat)):
        start[flat[end] + 2] += 1
    for site in range(2, len(start)):
        start[site] += start[site - 1]
    for end in range(len(flat)):
        place = start[flat[end] + 1]
        start[flat[end] + 1] += 1
        neighbours[place], ends[place] = flat[end ^ 1], end


def breadth_first(
    start: Sites, neighbours: Sites, roots: Sites, count: int, together: int = 1
) -> Sites:
    """The first `count` sites of breadth-first searches from each of `roots` not yet reached.

    The first search starts from `together` roots at once.
    """
    queue, seen = np.empty(len(start) - 1, np.int32), np.zeros(len(start) - 1, bool)
    _search(start, neighbours, np.ascontiguousarray(roots), count, together, queue, seen)
    return queue[:count]


@kernel
def _search(
    start: Sites,
    neighbours: Sites,
    roots: Sites,
    count: int,
    together: int,
    queue: Sites,
    seen: NDArray[np.bool_],
) -> None:
    done = queued = 0
    for root in roots:
        if not seen[root]:
            queue[queued], seen[root] = root, True
            queued += 1
        while done < queued and together <= queued < count:
            site = queue[done]
            done += 1
            for k in range(start[site], start[site + 1]):
                if not seen[neighbours[k]]:
                    queue[queued], seen[neighbours[k]] = neighbours[k], True
                    queued += 1
        if queued >= count:
            return

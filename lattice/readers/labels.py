"""The one order in which labelled variables become sites, in models and in samples alike."""

import re
from collections.abc import Sequence
from typing import Any

from ..graphs import Graph, Lattice

DIGITS = re.compile(r"(\d+)")
# What tables of samples, such as dimod's, hold beside the spins.
NOT_SITES = {"energy", "num_occurrences", "chain_break_fraction", "weight", "weights", "count"}


def natural_order(labels: Sequence[Any]) -> list[int]:
    """The indices that sort `labels`, with x[2] before x[10]; their own if they do not compare."""
    keys = list(map(_key, labels))
    try:
        return sorted(range(len(keys)), key=keys.__getitem__)
    except TypeError:
        return list(range(len(keys)))


def numbered(names: Sequence[Any]) -> bool:
    """Whether each of `names` holds a number."""
    return all(DIGITS.search(str(name)) for name in names)


def _numbered_alike(names: Sequence[Any]) -> bool:
    """Whether `names` differ in their numbers only, as s0, s1, s10 do."""
    return numbered(names) and len({DIGITS.sub("0", str(name).lower()) for name in names}) == 1


def column_order(names: Sequence[Any], graph: Graph) -> list[int]:
    """The column that holds each site of `graph`, in a table of samples with these `names`."""
    lower = [name.lower() if isinstance(name, str) else name for name in names]
    for name in filter(NOT_SITES.__contains__, lower):
        raise ValueError(
            f"the column {name!r} holds no spins: leave it out, and if it counts or weighs the "
            "rows, repeat them or set the Dataset's `weight`"
        )
    if _numbered_alike(names) and len(set(lower)) == len(set(names)):
        return natural_order(lower)
    listed, order = list(range(len(names))), natural_order(names)
    if isinstance(graph, Lattice):  # its sites never had labels
        return listed
    if order != listed and not numbered(names):
        first = next(site for site in listed if order[site] != site)
        raise ValueError(
            f"site {first} could be the column {names[first]!r}, by its place, or "
            f"{names[order[first]]!r}, as from_dimod and from_networkx sort labels: "
            "sort the columns, or drop their names to keep their order"
        )
    return order


def _key(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    if not isinstance(label, str):
        return label
    parts = DIGITS.split(label)  # text at the even places, and numbers at the odd
    return [[int(part) if place % 2 else part for place, part in enumerate(parts)], label]

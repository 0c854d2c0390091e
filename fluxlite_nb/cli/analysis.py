"""The commands that read results."""

import click

import lattice

from . import tables
from .options import FILE


@click.command()
@click.argument("result", type=FILE)
@click.option("--against", type=FILE, help="A reference to measure the distance from.")
def summary(result: str, against: str | None) -> int:
    """Print the observables in RESULT, with their errors."""
    from lattice.runtime import store

    dataset = store.load(result, "samples", "sweep")
    if "failed" in dataset:
        if against:
            dataset.update(lattice.compare(dataset, store.load(against, "samples", "sweep")))
        return tables.show_sweep(dataset)
    distances = lattice.compare(dataset, store.load(against, "samples")) if against else None
    return tables.show(dataset, distances=distances)

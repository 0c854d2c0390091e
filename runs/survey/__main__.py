"""`python -m runs.survey` prints the cost of every feature as a Markdown table."""

import contextlib
import tempfile

import click

from . import commands, physics, steering, table
from .measuring import measure

FEATURES = {**physics.FEATURES, **steering.FEATURES, **commands.FEATURES}


@click.command()
@click.argument("names", nargs=-1)
@click.option("--quick", is_flag=True, help="Only the tiny sizes, to try the script.")
def main(names: tuple[str, ...], quick: bool) -> None:
    """Time the features whose names start with any of NAMES, by default all of them.

    Seconds are processor time on one thread. Memory is the peak that a call allocates, or all that
    a command's process holds.
    """
    for name in names:
        if not any(known.startswith(name) for known in FEATURES):
            raise click.UsageError(f"no feature starts with {name!r}: {', '.join(FEATURES)}")
    click.echo(table.HEADER)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, feature in FEATURES.items():
            if name.startswith(names or ""):
                tiny, *others = feature.sizes
                costs = [measure(feature.prepare(tiny), 1 if quick else 2)]  # the first imports
                costs += [measure(feature.prepare(size), 1) for size in others if not quick]
                click.echo(table.rows(name, feature, costs))


if __name__ == "__main__":
    main()

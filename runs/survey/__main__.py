"""`python -m runs.survey` prints the cost of every feature as a Markdown table."""

import contextlib
import tempfile

import click

from . import commands, physics, steering, table
from .measuring import Cost, Feature, measure, try_out

FEATURES = {**physics.FEATURES, **steering.FEATURES, **commands.FEATURES}


@click.command()
@click.argument("names", nargs=-1)
@click.option("--quick", is_flag=True, help="One run of each tiny size, to try the script.")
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
                click.echo(table.rows(name, feature, _costs(feature, quick)))


def _costs(feature: Feature, quick: bool) -> list[Cost]:
    jobs = map(feature.prepare, feature.sizes)  # one at a time, as they share their files' names
    if quick:
        return [try_out(next(jobs))]
    return [measure(next(jobs), tries=2), *map(measure, jobs)]  # the first try imports


if __name__ == "__main__":
    main()

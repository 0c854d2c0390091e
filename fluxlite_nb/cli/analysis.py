"""The commands that read results."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fluxlite_nb as fl
import lattice

from . import options, tables

if TYPE_CHECKING:
    import xarray as xr


@click.command()
@click.argument("result", type=click.Path())
@click.option("--against", type=click.Path(), help="A reference to measure the distance from.")
def summary(result: str, against: str | None) -> int:
    """Print the observables in RESULT, with their errors."""
    dataset = _load(result)
    distances = lattice.compare(dataset, _load(against)) if against else None
    if "failed" in dataset:
        return tables.show_sweep(dataset.assign(distances or {}))
    return tables.show(dataset, distances=distances)


@click.command()
@click.argument("result", type=click.Path())
@click.option("--against", type=click.Path(), help="A reference to draw the distributions beside.")
@click.option("--film", is_flag=True, help="Draw a film strip of the recorded trajectory.")
@click.option("--samples", type=click.IntRange(1), help="Draw only samples, so many of them.")
@click.option("-y", "name", metavar="NAME", help="For a sweep.  [default: energy_per_site]")
@click.option("-x", metavar="DIMENSION", help="For a sweep.  [default: the first of numbers]")
@click.option("--dpi", type=click.IntRange(10, 1200), default=110, show_default=True)
@options.output("A .png, .pdf or .svg file, by default RESULT.png,")
def plot(
    result: str, against: str | None, film: bool, samples: int | None, dpi: int, **flags: Any
) -> None:
    """Draw a one-page report of RESULT, or the curves of a sweep."""
    from matplotlib.backend_bases import FigureCanvasBase

    from lattice.runtime import checks, store

    output = Path(flags.pop("output") or Path(result).absolute().with_suffix(".png"))
    known = FigureCanvasBase.get_supported_filetypes()
    kind = checks.choice("the format of output", output.suffix[1:].lower() or "png", known)
    with store.claim(output, flags.pop("overwrite")) as folder:
        dataset, curves = _load(result), options.given(flags)
        if sum(map(bool, (film, samples, against, "failed" in dataset))) > 1:
            raise click.UsageError("give one of --film, --samples and --against, and no sweep")
        if "failed" in dataset:
            ax = fl.plot_sweep(dataset, **curves)
        elif curves:
            raise click.UsageError(f"-x and -y are for a sweep, and {result} is none")
        elif samples:
            ax = fl.plot_samples(dataset, samples)
        elif film:
            ax = fl.plot_film(dataset)
        else:
            ax = fl.plot_report(dataset, _load(against) if against else None)[0]
        figure: Any = ax.figure
        with store.replacing(output, folder / "figure") as draft:
            figure.savefig(draft, format=kind, dpi=dpi)
    click.echo(f"wrote {output}")


def _load(path: str) -> "xr.Dataset":
    """A result, or the sweep in a folder."""
    from lattice.runtime import store

    return store.load(Path(path, "sweep.nc") if Path(path).is_dir() else path, "samples", "sweep")

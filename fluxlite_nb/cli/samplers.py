"""The commands that draw samples or fit a score."""

from pathlib import Path
from typing import Any

import click
from click import option

import fluxlite_nb as fl
import lattice as lat

from . import options, tables
from .options import FILE, given


@click.command()
@options.model
@option("--train-beta", type=float, help="Fit a score to samples at this β, and steer it.")
@option("--score", type=FILE, help="Steer a score from `fluxlite fit`.")
@option(
    "--path",
    type=click.Choice(["auto", "temperature", "guided"]),
    help="With no score: anneal, or reveal the lattice behind a guide.  [default: auto]",
)
@option(
    "--control",
    type=click.Choice(["auto", "vcg", "fkc", "heu", "pr", "pg"]),
    help="How jump rates are chosen.  [default: auto]",
)
@option("--bases", multiple=True, help="For vcg: a library or a basis. Repeat it for several.")
@option("--damping", type=float, help="For vcg or heu: a factor on the rates, from 0 to 1.")
@option("--penalty", type=float, help="For vcg: the penalty on leaving the anchor.")
@option("--scheme", type=click.Choice(["exact", "paper"]), help="The weights.  [default: exact]")
@option("--particles", type=int, help="In each chain.  [default: planned]")
@option("--chains", type=int, help="Independent chains.  [default: 16]")
@option("--steps", type=int, help="Along the path.  [default: planned]")
@option("--tolerance", type=float, help="The error of log Z to plan for.  [default: 0.1]")
@options.budget
@options.moves
@option(
    "--finish",
    type=click.Choice(["auto", "none"]),
    help="Whether a steered run may end on the temperature path.  [default: auto]",
)
@option("--ess-threshold", type=float, help="Resample under this ESS / particles.  [default: 0.5]")
@option("--record", type=int, metavar="FRAMES", help="Keep this many frames of the trajectory.")
@options.running
@options.executor("chains")
def sample(workers: int | None, scheduler: str | None, **flags: Any) -> int:
    """Draw weighted samples and estimate log Z.

    With no score, the model is annealed from β = 0, or revealed behind a guide if that is faster.
    """
    from .. import recipes
    from ..running import executors

    target, score, rest = recipes.build_run(given(flags | {"bases": flags["bases"] or None}))
    with executors.opened(workers, scheduler) as executor:
        return tables.show(fl.sample(target, score, executor=executor, **rest), flags["output"])


@click.command()
@options.model
@option("--samples", type=int, required=True, help="The total over all chains.")
@option("--chains", type=int, help="Independent chains.  [default: 8]")
@option("--burn-in", type=int, help="Sweeps to discard.  [default: planned]")
@option("--thin", type=int, help="Sweeps for each draw.  [default: planned]")
@options.budget
@options.moves
@options.running
def reference(**flags: Any) -> int:
    """Draw reference samples by Swendsen–Wang."""
    from .. import recipes

    rest = given(flags)
    model = recipes.take_model(rest)
    return tables.show(lat.reference(model, **rest), flags["output"])


@click.command()
@click.argument("data", type=FILE)
@option("--lattice", metavar="SIDES", help="The torus of a .npy, .npz or CSV file, such as 16x16.")
@option("--beta", type=float, help="The β behind the data. A reference knows its own.")
@option("--coupling", type=float, help="The J behind the data.  [default: 1]")
@option("--field", type=float, help="The h behind the data.  [default: 0]")
@options.seed
@options.threads
@options.output("The score file", required=True)
def fit(data: str, lattice: str | None, output: str, overwrite: bool, **flags: Any) -> None:
    """Fit the built-in score to the Ising samples in DATA."""
    from lattice.datasets import graph_of
    from lattice.runtime import store, suffixes

    from .. import recipes

    store.check_output(output, overwrite)
    suffixes.refuse_other_format(Path(output))
    rest = given(flags)
    stated = {name: rest.pop(name) for name in ("beta", "coupling", "field") if name in rest}
    if stated and "beta" not in stated:
        raise click.UsageError("--coupling and --field describe the data's model: add --beta")
    graph = None if lattice is None else recipes.build_graph(lattice)
    if Path(data).suffix.lower() not in (".npy", ".npz", ".csv", ".tsv", ".txt", ".dat"):
        samples = store.load(data, "samples")
    elif graph is None:
        raise click.UsageError(f"{data} does not say its lattice: add --lattice, such as 16x16")
    else:
        samples = lat.read_samples(data, graph)
    if graph not in (None, graph_of(samples)):
        raise click.UsageError(f"--lattice is a {graph}, but {data} is on a {graph_of(samples)}")
    score = fl.fit(samples, lat.Ising(graph_of(samples), **stated) if stated else None, **rest)
    score.save(output, overwrite)
    click.echo(f"{score}\nwrote {output}")
    if score.trained_on is None:
        click.echo("With no --beta, this score takes only an fl.Tilt as its target.", err=True)


@click.command()
@click.argument("output", type=click.Path(dir_okay=False))
@options.threads
@options.device
@options.progress
@options.verbose
@options.executor("chains")
def resume(output: str, workers: int | None, scheduler: str | None, **flags: Any) -> int:
    """Finish the cut run or reference that was writing OUTPUT."""
    from ..running import executors

    with executors.opened(workers, scheduler) as executor:
        return tables.show(fl.resume(output, executor=executor, **given(flags)), output)


@click.command()
@click.argument("file", type=FILE)
@option(
    "-o", "--output", type=click.Path(file_okay=False), help="[default: results/NAME for NAME.toml]"
)
@option("--overwrite", is_flag=True, help="Run the finished cells again too.")
@options.threads
@options.progress
@options.executor("cells")
def sweep(
    file: str, output: str | None, workers: int | None, scheduler: str | None, **flags: Any
) -> int:
    """Run the grid of settings in the TOML FILE.

    Cells that the output folder already holds are skipped.
    """
    from ..running import executors
    from ..scan.running import COMBINED

    folder = Path(output or Path("results", Path(file).stem))
    with executors.opened(workers, scheduler) as executor:
        result = fl.sweep(file, output=folder, executor=executor, **flags)
    return tables.show_sweep(result, str(folder / COMBINED))

"""What the commands print, and the status that they exit with."""

import math
from typing import TYPE_CHECKING

import click

import lattice

if TYPE_CHECKING:
    import xarray as xr

DONE, FAILED, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 0, 1, 2, 3, 130
SETTINGS = ["path", "bond_dimension", "control", "chains", "particles", "steps", "samples"]
SETTINGS += ["burn_in", "thin", "seed"]
SWEEP_COLUMNS = ("log_z", "energy_per_site", "abs_magnetization_per_site", "correlation_mse")


def show(
    result: "xr.Dataset", output: str | None = None, distances: "xr.Dataset | None" = None
) -> int:
    """Print a run or a reference in brief, and return the exit status."""
    attrs = result.attrs
    if "model" in attrs:
        click.echo(lattice.model_of(result))
    click.echo(", ".join(f"{name} {attrs[name]}" for name in SETTINGS if name in attrs) + "\n")
    summary = lattice.summary(result).sel(statistic=["mean", "error"])
    rows = {str(name): with_error(*summary[name].values) for name in summary}
    rows = {"log_z": rows.pop("log_z"), **rows} if "log_z" in rows else rows
    rows |= {str(name): f"{float(value):.3g}" for name, value in (distances or {}).items()}
    click.echo(_aligned(rows) + "\n")
    converged = bool(result.get("converged", True))
    if "converged" in result:
        click.echo("converged" if converged else f"not converged: {attrs['reason']}")
    if output is not None:
        click.echo(f"wrote {output}")
    return DONE if converged else NOT_CONVERGED


def show_sweep(sweep: "xr.Dataset", output: str | None = None) -> int:
    """Print a line for each cell of a sweep, and return the exit status."""
    dims, failed = sweep["failed"].dims, sweep["failed"]
    converged = sweep.get("converged", ~failed)
    table = sweep[["failed"]].assign(converged=converged).to_dataframe(dims)[[]]
    for name in (name for name in SWEEP_COLUMNS if name in sweep):
        means, errors = sweep[name].values.ravel(), sweep.get(f"{name}_error")
        if errors is None:
            table[name] = [f"{mean:.3g}" for mean in means]
        else:
            table[name] = list(map(with_error, means, errors.values.ravel()))
    table["status"] = ["" if good else "not converged" for good in converged.values.ravel()]
    table.loc[failed.values.ravel()] = [""] * (table.shape[1] - 1) + ["failed"]
    click.echo(table.to_string(max_rows=60) + "\n")
    good, bad = int(converged.sum()), int(failed.sum())
    doubtful = failed.size - good - bad
    click.echo(f"{failed.size} cells: {good} converged, {doubtful} did not, {bad} failed")
    if output is not None:
        click.echo(f"wrote {output}")
    return DONE if good == failed.size else NOT_CONVERGED


def with_error(mean: float, error: float) -> str:
    """The mean ± its error, both to the error's second digit."""
    if math.isnan(mean):
        return "-"
    if not 1e-12 < error < math.inf:
        return f"{mean:.6g} ± {error:.2g}"
    places = max(0, 1 - math.floor(math.log10(error)))
    return f"{mean:.{places}f} ± {error:.{places}f}"


def _aligned(rows: dict[str, str]) -> str:
    """Names, then values with their decimal points under one another."""
    wholes = {name: len(text.split()[0].split(".")[0]) for name, text in rows.items()}
    left, point = max(map(len, rows), default=0), max(wholes.values(), default=0)
    return "\n".join(
        f"  {name:<{left}}  {' ' * (point - wholes[name])}{text}" for name, text in rows.items()
    )

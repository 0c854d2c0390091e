"""What the scripts that repeat the paper's experiments share: their flags, curves and files."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lattice.runtime import store

STYLES = {
    "pg": ("PG", "tab:gray"),
    "fkc": ("D-FKC", "tab:orange"),
    "pr": ("PR", "tab:purple"),
    "heu": ("HEU", "tab:green"),
    "vcg": ("D-VCG", "tab:blue"),
    "vcg_minimal": ("D-VCG, minimal", "tab:cyan"),
    "den": ("DEN", "tab:brown"),
    "is_prior": ("IS, prior", "tab:olive"),
    "is_guided": ("IS, guided", "tab:cyan"),
    "auto": ("our default", "tab:red"),
    "independent": ("independent", "black"),
}


def options(description: str) -> argparse.Namespace:
    """The command line. The output folder is made now, before any work."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="a folder")
    parser.add_argument("--quick", action="store_true", help="a tiny run, to try the script")
    parsed = parser.parse_args()
    parsed.output.mkdir(parents=True, exist_ok=True)
    return parsed


def panels(rows: int, columns: int, size: tuple[float, float], **shared):
    """A figure of `size` inches, and its axes as [row, column]."""
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def style(sampler: str) -> dict[str, str]:
    return dict(zip(("label", "color"), STYLES[str(sampler)], strict=True))


def geometric_mean(values):
    """Over the seeds. One failed run leaves a gap, and does not flatter its sampler."""
    return np.exp(np.log(values).mean("seed", skipna=False))


def save(results, figure: Figure, stem: Path) -> None:
    """Write `stem`.nc and `stem`.png, in place of those of an earlier run."""
    store.save(results, stem.with_suffix(".nc"), overwrite=True)
    figure.savefig(stem.with_suffix(".png"), dpi=90)

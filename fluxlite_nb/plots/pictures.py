"""Pictures of particles: final samples, and their trajectories along the path."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray

from lattice.cells import one_result, samples_of
from lattice.datasets import setting
from lattice.runtime import checks

from ..exports import resampled
from ..running.recording import trace_back
from .canvas import axes_or_new

SPIN_COLOURS = ListedColormap(["#1a365d", "#f2dfb4"])
ROWS_A_SAMPLE = 4  # where a sample is one row of a picture, more of them fit


def plot_samples(result: xr.Dataset, count: int = 8, ax: Axes | None = None) -> Axes:
    """Draw `count` samples, chosen by weight. A cubic lattice shows its middle layer.

    Samples that are no grid are drawn one a row, and four times as many.

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.3)
    >>> ax = fl.plot_samples(lattice.reference(model, 100, rng=0), count=4)
    """
    result, count = one_result(result), checks.count("count", count)
    samples = samples_of(result)
    flat = "row" not in samples.dims
    places = zip(*resampled(result, count * ROWS_A_SAMPLE if flat else count), strict=True)
    chosen = np.array([_plane(samples.isel(chain=c, draw=d)).values for c, d in places])
    ax = axes_or_new(ax, 9, 2 if flat else np.clip(9 * chosen.shape[1] / chosen[:, 0].size, 2, 9))
    if flat:
        _show(ax, chosen, result, aspect="auto").set(xlabel=samples.dims[-1], yticks=[])
    else:
        _show(ax, _tiled(chosen[None]), result).set_axis_off()
    ax.set_title("samples, drawn by weight")
    return ax


def plot_film(run: xr.Dataset, count: int = 3, frames: int = 10, ax: Axes | None = None) -> Axes:
    """Draw the histories of `count` surviving particles, in at most `frames` frames each.

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.3)
    >>> run = fl.sample(model, particles=64, steps=16, record=4, rng=0)
    >>> ax = fl.plot_film(run, count=2)
    """
    run, count = one_result(run), checks.count("count", count)
    if "trajectory" not in run:
        raise ValueError("run has no trajectory: make it with record=, such as record=10")
    total = run.sizes["frame"]
    shown = np.linspace(total - 1, 0, min(checks.count("frames", frames), total)).round()[::-1]
    lines = [
        _plane(trace_back(run.isel(chain=chain), draw).isel(draw=0, frame=shown.astype(int)))
        for chain, draw in zip(*resampled(run, count), strict=True)
    ]
    position, labels = _positions(lines[0])
    ax, pictures = axes_or_new(ax, 10, 1 + count), np.array([line.values for line in lines])
    if "row" in lines[0].dims:
        width = pictures.shape[-1]
        centres = np.arange(len(shown)) * (width + _gap(width)) + (width - 1) / 2
        _show(ax, _tiled(pictures), run).set(xlabel=position, yticks=[])
        ax.set_xticks(centres, labels)
    else:
        _show(ax, _tiled(pictures[None]), run, aspect="auto").set(ylabel=position, xticks=[])
        ax.set_yticks(range(len(shown)), labels)
    ax.spines[:].set_visible(False)
    ax.set_title("surviving particles, traced back")
    return ax


def _positions(line: xr.DataArray) -> tuple[str, list[str]]:
    """What to call the path's axis, and each frame's place on it."""
    for name, position in (("frame_sigma", "noise σ"), ("frame_beta", "β")):
        if name in line.coords and line[name].notnull().all():
            return position, [f"{value:.3g}" for value in line[name].values]
    return "step", [f"{step:.0f}" for step in line["frame_step"].values]


def _plane(samples: xr.DataArray) -> xr.DataArray:
    return samples.isel(layer=samples.sizes["layer"] // 2) if "layer" in samples.dims else samples


def _gap(width: int) -> int:
    return max(1, width // 12)


def _tiled(pictures: NDArray[Any]) -> NDArray[Any]:
    """[down, across, row, col] as one picture, with NaN between the tiles."""
    gap = _gap(pictures.shape[-1])
    framed = np.pad(pictures.astype("f4"), [(0, 0)] * 2 + [(0, gap)] * 2, constant_values=np.nan)
    return np.block([list(row) for row in framed])[:-gap, :-gap]


def _show(ax: Axes, picture: NDArray[Any], result: xr.Dataset, aspect: Any = "equal") -> Axes:
    ising = "spins" in result and setting(result, "model") != "potts"
    if ising and np.nanmax(np.abs(np.abs(picture) - 1)) == 0:
        colours: dict[str, Any] = {"cmap": SPIN_COLOURS, "vmin": -1, "vmax": 1}
    else:
        colours = {"cmap": "viridis"}
    ax.imshow(picture, aspect=aspect, interpolation="nearest", **colours)
    return ax

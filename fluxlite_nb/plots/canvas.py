"""What the plots share."""

from typing import Any

from matplotlib.axes import Axes

RUN, REFERENCE, ACCENT = "#2b6cb0", "#8a8f98", "#dd6b20"


def new_figure(width: float, height: float) -> Any:
    import matplotlib.pyplot as plt  # slow, and not needed for axes that the caller made

    return plt.figure(figsize=(width, height), layout="constrained")


def axes_or_new(ax: Axes | None, width: float = 5.5, height: float = 3.5) -> Axes:
    ax = ax or new_figure(width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize="small", **options)

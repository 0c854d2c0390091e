"""The progress bar."""

import shutil
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    label: str,
    progress: bool | None,
    total: int | None,
    items: Iterable[Any] | None = None,
    done: int = 0,
) -> Any:
    """A bar with the time left, gone when done. If `progress` is None, only a terminal shows it."""
    hidden = None if progress is None else not progress
    columns, lines = shutil.get_terminal_size()  # tqdm shows nothing on a terminal of no size
    look = {"ncols": min(columns - 1, 100), "nrows": lines, "leave": False, "unit": ""}
    return tqdm(items, label, total, disable=hidden, initial=done, **look)

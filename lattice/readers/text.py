"""Tables of numbers in text files, as people and spreadsheets save them."""

import contextlib
import csv
import itertools
import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime import checks
from ..runtime.store import StrPath

# A spreadsheet's "#N/A" or "#DIV/0!" is a bad value, and no comment.
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//|^\s*(%|```)")
WORDS = {"true": 1.0, "false": 0.0}
SPACED = re.compile(r'[\d."]\s+["\d.+-]')  # two numbers with only space between them
MISTYPED = re.compile(r"[Ool]|[+-]?\d[\dOol.]*|[Oo]\.\d+")  # with letters for 0 and 1
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
CHUNK = 1024  # lines read at a time, so that one odd line slows few others


class Line(NamedTuple):
    """The fields of a line that is not blank, without any empty ones at its ends."""

    number: int
    fields: list[str]
    indent: int  # how many empty fields came first
    delimiter: str | None  # None for spaces or tabs
    ends_empty: bool


END = Line(0, [], 0, None, False)


class Rows(NamedTuple):
    """Rows of numbers, which may differ in length."""

    lines: NDArray[np.intp]  # where each is in its file
    widths: NDArray[np.intp]
    values: NDArray[np.float64]  # one row after another


class Table(NamedTuple):
    """The numbers in a file."""

    path: StrPath
    preamble: list[str]  # the lines above the numbers, comments included
    names: list[str]  # from the last line of text above the numbers, if any
    ends_empty: bool  # whether the first row ends in an empty field
    rows: Rows

    @property
    def first_row(self) -> NDArray[np.float64]:
        return self.rows.values[: self.rows.widths[0]]

    @property
    def first_column(self) -> NDArray[np.float64]:
        return self.rows.values[np.cumsum(self.rows.widths) - self.rows.widths]

    @property
    def headers(self) -> list[list[str]]:
        """The fields of each line that could name the columns, from the numbers upwards."""
        texts = (text.lstrip("#%/ ") for text in reversed(self.preamble))
        # Only tabs part names such as "site 1".
        lines = (_line(0, text, "\t" if "\t" in text else _delimiter(text)) for text in texts)
        return [line.fields for line in lines if line]

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.rows.lines[row]}: {cause}")

    def without_first_row(self) -> "Table":
        lines, widths, values = self.rows
        return self._replace(rows=Rows(lines[1:], widths[1:], values[widths[0] :]))

    def array(self, width: int, expected: str) -> NDArray[np.float64]:
        """The rows, each of which must hold `width` numbers."""
        for row in np.flatnonzero(self.rows.widths != width)[:1]:
            raise self.error(row, f"expected {expected}, got {self.rows.widths[row]}")
        return self.rows.values.reshape(-1, width)


def read_table(path: StrPath) -> Table:
    """Read a UTF-8 file, skipping comments, blank rows, titles and a column of row labels.

    The first row of numbers sets the delimiter for the rest.
    """
    try:
        texts = checks.path("path", path).read_text(encoding="utf-8-sig").split("\n")
        names, first, labelled = _head(path, texts)
        starts = range(first.number - 1, len(texts), CHUNK)
        parts = [
            _rows(path, texts[at : at + CHUNK], at, first.delimiter, labelled) for at in starts
        ]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except csv.Error as error:
        raise ValueError(f"{path} is no table of numbers: {error}") from None
    rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    return Table(path, texts[: first.number - 1], names, first.ends_empty, rows)


def _head(path: StrPath, texts: list[str]) -> tuple[list[str], Line, bool]:
    """The columns' names, the first row of numbers, and whether the rows start with a label."""
    above: list[Line] = []
    lines = (_line(number, text, _delimiter(text)) for number, text in enumerate(texts, start=1))
    for line, following in itertools.pairwise(itertools.chain(filter(None, lines), [END])):
        labelled = bool(above) and _heads_labelled_rows(above[-1], line)
        if all(map(_is_number, line.fields[labelled:])) and not _numbers_columns(line, following):
            break
        above.append(line)
    else:
        broken = [line for line in above if _is_broken_row(line, above[-1])]
        cause = f": {_bad_value(broken[0])}" if broken else ""
        raise ValueError(f"{path} holds no row of numbers{cause}")
    for title in above[: len(above) - labelled]:
        if _is_broken_row(title, line):
            raise ValueError(f"{path}, {_bad_value(title)} (if it is a title, start it with #)")
    return above[-1].fields if above else [], line, labelled


def _rows(
    path: StrPath, texts: list[str], before: int, delimiter: str | None, labelled: bool
) -> Rows:
    """The rows in some lines. NumPy reads them at once if they hold only plain numbers."""
    filled = {number: text for number, text in enumerate(texts, before + 1) if text.strip()}
    if filled:
        with contextlib.suppress(ValueError):
            block = np.loadtxt(filled.values(), delimiter=delimiter, comments=None, ndmin=2)
            if np.isfinite(block).all():
                widths = np.full(len(block), block.shape[1] - labelled)
                return Rows(np.array(list(filled)), widths, block[:, labelled:].ravel())
    lines = list(filter(None, (_line(*numbered, delimiter) for numbered in filled.items())))
    rows = [_numbers(path, line._replace(fields=line.fields[labelled:])) for line in lines]
    places = np.array([line.number for line in lines], np.intp)
    return Rows(places, np.array(list(map(len, rows)), np.intp), np.concatenate([[], *rows]))


def _uncommented(text: str) -> str:
    return COMMENT.split(text, maxsplit=1)[0].replace("−", "-").rstrip()


def _delimiter(text: str) -> str | None:
    """A semicolon, bar or comma, or None for spaces. Beside others, commas may be decimal."""
    text = _uncommented(text)
    marks = ";|" if SPACED.search(text) else ";|,"
    return next((mark for mark in marks if mark in text), None)


def _line(number: int, text: str, delimiter: str | None) -> Line | None:
    """`text` as fields, unless it has none."""
    text, last_tab = _uncommented(text), text.endswith("\t")
    if delimiter:
        row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        fields = [field.strip() for field in row]
    else:
        indent = len(text) - len(text.lstrip("\t")) if "\t" in text.lstrip() else 0
        fields = [""] * indent + [field.strip('"') for field in text.split()]
        fields += [""] * (last_tab and "\t" in text)
    if not (filled := [index for index, field in enumerate(fields) if field]):
        return None
    ends_empty = not fields[-1] and not filled[0]  # bars on both sides are only a frame
    return Line(number, fields[filled[0] : filled[-1] + 1], filled[0], delimiter, ends_empty)


def _heads_labelled_rows(header: Line, row: Line) -> bool:
    """Whether `header` leaves its corner empty, as pandas does above its row labels."""
    return (header.indent, len(header.fields)) == (row.indent + 1, len(row.fields) - 1)


def _numbers_columns(line: Line, following: Line) -> bool:
    """Whether `line` is the ",0,1,2" that pandas puts above columns with no names."""
    counts = line.fields == [str(column) for column in range(len(line.fields))]
    return counts and _heads_labelled_rows(line, following)


def _is_broken_row(line: Line, first_row: Line) -> bool:
    """Whether a line above the first row is likelier to be data with a slip in it than a title."""
    if len(line.fields) > 1 and all(map(MISTYPED.fullmatch, line.fields)):
        return True
    numbers = sum(map(_is_number, line.fields))
    if len(line.fields) == len(first_row.fields):
        return numbers > 0
    return _is_number(line.fields[0]) and 2 * numbers > len(line.fields)


def _numbers(path: StrPath, line: Line) -> NDArray[np.float64]:
    try:
        values = np.array(line.fields, np.float64)
    except ValueError:
        values = np.array([_number(field) for field in line.fields])
    if not np.isfinite(values).all():
        raise ValueError(f"{path}, {_bad_value(line)}")
    return values


def _number(field: str) -> float:
    """The value of `field`, or NaN if it has none or could have two."""
    if THOUSANDS_OR_DECIMAL.fullmatch(field):
        return math.nan
    try:
        return float(field.replace(",", "."))
    except ValueError:
        return WORDS.get(field.lower(), math.nan)


def _is_number(field: str) -> bool:
    return math.isfinite(_number(field))


def _bad_value(line: Line) -> str:
    field = next((field for field in line.fields if not _is_number(field)), "")
    if THOUSANDS_OR_DECIMAL.fullmatch(field):
        cause = f"{field} is ambiguous: write {field.replace(',', '')} or {field.replace(',', '.')}"
    else:
        cause = f"{field[:40]!r} is not a finite number" if field else "a value is missing"
    if set(field) & set(" ;|") or field.count(",") > 1:
        cause += ", or has another delimiter than the first row"
    return f"line {line.number}: {cause}"

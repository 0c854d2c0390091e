"""Tables of numbers in text files, as people and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.store import StrPath

# A spreadsheet's "#N/A" or "#DIV/0!" is a bad value, and no comment.
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//|^\s*(%|```)")
WORDS = {"true": 1.0, "false": 0.0}
SPACED = re.compile(r'[\d."]\s+["\d.+-]')  # two numbers with only space between them
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Line(NamedTuple):
    """The fields of a line that is not blank, without any empty ones at its ends."""

    number: int
    fields: list[str]
    indent: int  # how many empty fields came first


END = Line(0, [], 0)


class Table(NamedTuple):
    """The rows of numbers in a file, which may differ in length."""

    path: StrPath
    names: list[str]  # from the last line of text above the numbers, if any
    lines: list[int]  # where each row is
    rows: list[NDArray[np.float64]]

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.lines[row]}: {cause}")

    def without_first_row(self) -> "Table":
        return self._replace(lines=self.lines[1:], rows=self.rows[1:])

    def array(self, width: int, expected: str) -> NDArray[np.float64]:
        """The rows, each of which must hold `width` numbers."""
        for row, values in enumerate(self.rows):
            if len(values) != width:
                raise self.error(row, f"expected {expected}, got {len(values)}")
        return np.reshape(self.rows, (len(self.rows), width))


def read_table(path: StrPath) -> Table:
    """Read a UTF-8 file, skipping comments, blank rows, titles and a column of row labels."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return _parse(path, _lines(file))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except csv.Error as error:
        raise ValueError(f"{path} is no table of numbers: {error}") from None


def _parse(path: StrPath, lines: Iterator[Line]) -> Table:
    above: list[Line] = []
    pairs = itertools.pairwise(itertools.chain(lines, [END]))
    for line, following in pairs:
        labelled = bool(above) and _heads_labelled_rows(above[-1], line)
        if all(map(_is_number, line.fields[labelled:])) and not _numbers_columns(line, following):
            break
        above.append(line)
    else:
        broken = [line for line in above if _is_broken_row(line, above[-1])]
        cause = f": {_fault(broken[0])}" if broken else ""
        raise ValueError(f"{path} holds no row of numbers{cause}")
    for title in above[: len(above) - labelled]:
        if _is_broken_row(title, line):
            raise ValueError(f"{path}, {_fault(title)} (if it is a title, start it with #)")
    table = Table(path, above[-1].fields if above else [], [], [])
    for row in itertools.chain([line], (row for row, _ in pairs)):
        table.lines.append(row.number)
        table.rows.append(_numbers(path, row._replace(fields=row.fields[labelled:])))
    return table


def _lines(texts: Iterable[str]) -> Iterator[Line]:
    for number, text in enumerate(texts, start=1):
        fields = _split(COMMENT.split(text, maxsplit=1)[0].replace("−", "-").rstrip())
        filled = [index for index, field in enumerate(fields) if field]
        if filled:
            yield Line(number, fields[filled[0] : filled[-1] + 1], filled[0])


def _split(text: str) -> list[str]:
    """Fields between semicolons, bars, commas or spaces. Beside others, commas may be decimal."""
    for delimiter in ";|,":
        if delimiter in text and not (delimiter == "," and SPACED.search(text)):
            row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            return [field.strip() for field in row]
    indent = len(text) - len(text.lstrip("\t")) if "\t" in text.lstrip() else 0
    return [""] * indent + [field.strip('"') for field in text.split()]


def _heads_labelled_rows(header: Line, row: Line) -> bool:
    """Whether `header` leaves its corner empty, as pandas does above its row labels."""
    return (header.indent, len(header.fields)) == (row.indent + 1, len(row.fields) - 1)


def _numbers_columns(line: Line, following: Line) -> bool:
    """Whether `line` is the ",0,1,2" that pandas puts above columns with no names."""
    counts = line.fields == [str(column) for column in range(len(line.fields))]
    return counts and _heads_labelled_rows(line, following)


def _is_broken_row(line: Line, first_row: Line) -> bool:
    """Whether a line above the first row is likelier to be data with a slip in it than a title."""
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
        raise ValueError(f"{path}, {_fault(line)}")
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


def _fault(line: Line) -> str:
    field = next((field for field in line.fields if not _is_number(field)), "")
    if THOUSANDS_OR_DECIMAL.fullmatch(field):
        cause = f"{field} is ambiguous: write {field.replace(',', '')} or {field.replace(',', '.')}"
    else:
        cause = f"{field[:40]!r} is not a finite number" if field else "a value is missing"
    return f"line {line.number}: {cause}"

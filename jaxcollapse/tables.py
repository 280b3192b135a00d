"""Reading a table of numbers from a CSV file as people really save it. Nothing is guessed."""

import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from jaxcollapse.parameters import one_of, optional, unknown

_MOST_BYTES = 10**9
_HEADER_WITHIN = 100
_SEPARATORS = ",;\t|"
_MISSING = {"", "-", "?", "#n/a", "n/a", "na", "nan", "none", "null"}
_MARKS = {".": "point", ",": "comma"}

Line = tuple[int, list[str]]


def read_table(
    path: Path,
    target: str,
    ignore: Collection[str] = (),
    decimal: str | None = None,
    classes: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels. The header is the first row that names `target` among other columns.

    Columns without a name, such as a saved index, are left out. Text and missing values are
    refused by column, except that with `classes` the target may be any two words.
    """
    decimal = optional(one_of(*_MARKS))("decimal", decimal)
    separator, header, lines = _locate(path, _text(path), target)
    names = [_key(name) for name in header]
    for name in ignore:
        if _key(name) not in names:
            raise unknown("an ignored column", name, header)
    if names.count(_key(target)) > 1:
        raise ValueError(f"{path} has more than one column named {target!r}")
    left_out = {"", _key(target), *map(_key, ignore)}
    features = [index for index, name in enumerate(names) if name not in left_out]
    if not features or not lines:
        raise ValueError(f"{path} must hold rows, and a column besides {target!r}")
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise ValueError(f"line {line} of {path} has more values than the header has names")
        cells += [""] * (len(header) - len(cells))

    label = names.index(_key(target))
    words = sorted({_key(cells[label]) for _, cells in lines})
    if classes and len(words) == 2 and not _MISSING & set(words):
        for _, cells in lines:
            cells[label] = str(words.index(_key(cells[label])))
    used = [*features, label]
    mark = decimal or _decimal_mark(path, separator, [row[i] for _, row in lines for i in used])
    pattern = re.compile(rf"[-+−]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?")

    def number(line: int, column: int, text: str) -> float:
        if pattern.fullmatch(text):
            value = float(text.replace(mark, ".").replace("−", "-"))
            if math.isfinite(value):
                return value
        where = f"column {header[column]!r} of {path}"
        fix = "" if column == label else ", or leave the column out with --ignore"
        if _key(text) in _MISSING:
            raise ValueError(f"{where} has no value on line {line}; fill it or remove the row{fix}")
        raise ValueError(
            f"{where} holds {text!r:.40} on line {line}; "
            f"write it as a plain number with a decimal {_MARKS[mark]}{fix}"
        )

    table = np.array([[number(line, i, cells[i]) for i in used] for line, cells in lines])
    return table[:, :-1], table[:, -1]


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _text(path: Path) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"a table may hold {_MOST_BYTES:,} bytes, got {path.stat().st_size:,}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be saved as CSV in UTF-8: {error}") from None


def _lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV: {error}") from None


def _locate(path: Path, text: str, target: str) -> tuple[str, list[str], list[Line]]:
    """The separator, the header, and the lines below it."""
    widest: list[str] = []
    for separator in _SEPARATORS:
        lines = _lines(text, separator)
        top = list(itertools.islice(lines, _HEADER_WITHIN))
        # A title or a note may name the target too, but it is narrower than the table.
        width = np.median([sum(map(bool, cells)) for _, cells in top] or 0)
        for index, (_, cells) in enumerate(top):
            named = [cell for cell in cells if cell]
            if len(named) >= max(2, width - 1) and _key(target) in map(_key, cells):
                return separator, cells, [*top[index + 1 :], *lines]
            if sum(name[0].isalpha() for name in named) > len(widest):
                widest = named
    if not widest:
        raise ValueError(f"{path} has no header row that names its columns")
    raise unknown(f"the target column of {path}", target, widest[:50])


def _decimal_mark(path: Path, separator: str, cells: list[str]) -> str:
    """Whichever mark the numbers use, unless every use of it could be grouping thousands."""
    for mark in ",.":
        marked = re.compile(rf"[-+−]?\d*[{mark}]\d+([eE][-+]?\d+)?")
        grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        uses = list(filter(marked.fullmatch, cells))
        if uses and (mark == "," or separator == ";") and all(map(grouped.fullmatch, uses)):
            raise ValueError(
                f"{uses[0]!r} in {path} could be a decimal or a thousands {_MARKS[mark]}; "
                f"pass --decimal {mark} if it is decimal, or save numbers without grouping"
            )
        if uses:
            return mark
    return "."

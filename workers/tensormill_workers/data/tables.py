"""CSV as spreadsheets and scripts write it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import numpy as np

from tensormill_shared.arrays import Array
from tensormill_shared.errors import BadInput
from tensormill_shared.signature import Signature, TensorSpec
from tensormill_workers.data.columns import Layout, Row, blocks, no_layout, shaped
from tensormill_workers.data.items import Item
from tensormill_workers.data.target import Target

MAX_LINE_CHARACTERS = 16 << 20
_OPENING_LINES = 50
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)(e[-+]?\d+)?|true|false", re.I)
_NO_NUMBER = ("", "nan", "inf", "-inf", "na", "n/a", "#n/a", "null", "none", "-", "?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class _Dialect:
    separator: str
    layout: Layout
    skipped: int
    """Rows that are not blank before the data: titles and the header."""
    decimal_comma: bool


def read_csv(name: str, stream: IO[bytes], target: Target) -> Iterator[Item]:
    lines = text_lines(stream)
    opening = list(islice(lines, _OPENING_LINES))
    dialect = _detect(opening, target.signature)
    try:
        rows = islice(_cells(chain(opening, lines), dialect.separator), dialect.skipped, None)
        yield from blocks(
            (_row(f"{name}[{index}]", *row, dialect) for index, row in enumerate(rows)), target
        )
    except csv.Error as error:
        raise ValueError(f"{error}; a quote may be left open") from None


def text_lines(stream: IO[bytes]) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    try:
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise ValueError(f"a line is longer than {MAX_LINE_CHARACTERS:,} characters")
            yield line
    finally:
        if not stream.closed:
            text.detach()  # The stream is the caller's to close.


def _cells(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _detect(opening: Sequence[str], signature: Signature) -> _Dialect:
    readings = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            rows = [[cell.strip() for cell in row] for _, row in _cells(iter(opening), separator)]
            readings += [(separator, rows)] if rows else []
    if not readings:
        raise BadInput("The file is empty, or is not text.", "Give a file that holds data.")
    wants_text = any(spec.dtype == "string" for spec in signature.required_inputs)

    def fit(reading: tuple[str, list[list[str]]]) -> int:
        separator, rows = reading
        if wants_text:
            return separator in opening[0] if separator != " " else -1
        return sum(map(_is_value, chain(*rows[-3:])))

    readings.sort(key=fit, reverse=True)
    for rank, (separator, rows) in enumerate(readings):
        # Only a header can show that a less likely separator is the right one.
        found = _find_table(rows, signature, wants_text, need_header=wants_text or rank > 0)
        if found:
            layout, start = found
            numeric = [i for s, at in layout.inputs.items() if s.dtype != "string" for i in at]
            values = [row[i] for row in rows[start:] for i in numeric if i < len(row)]
            return _Dialect(separator, layout, start, _has_decimal_comma(values, separator))
    raise no_layout(signature, f"{len(readings[0][1][-1])} column(s)")


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _NO_NUMBER


def _find_table(
    rows: list[list[str]], signature: Signature, wants_text: bool, need_header: bool
) -> tuple[Layout, int] | None:
    """Return the layout and the first row of data."""
    for index, cells in enumerate(rows):
        below = rows[index + 1 :]
        layout = Layout.find(signature, cells, titled=True)
        if layout and below and _is_header(cells, layout, below, wants_text):
            # One cell with a separator in it is several columns that were not split.
            return (
                None if re.search(r"[,;|\t]", cells[0]) and len(cells) == 1 else (layout, index + 1)
            )
        bare = not need_header and all(map(_is_value, cells))
        if bare and (layout := Layout.find(signature, cells, titled=False)):
            # A bad row above the first good one is still data.
            while index and 2 * sum(map(_is_value, rows[index - 1])) > len(rows[index - 1]):
                index -= 1
            # In a table of one column, a comma that splits a cell is a decimal comma.
            return None if layout.width == 1 < len(rows[index]) else (layout, index)
    return None


def _is_header(cells: list[str], layout: Layout, below: list[list[str]], wants_text: bool) -> bool:
    columns = [index for found in layout.inputs.values() for index in found]
    titles = [cells[index] for index in columns]
    if not any(map(_is_value, titles)):
        # Of two lines of words, the upper is a title that happens to have as many cells.
        first = [below[0][index] for index in columns if index < len(below[0])]
        return wants_text or (len(below[0]) <= layout.width and any(map(_is_value, first)))
    # pandas heads unnamed columns 0, 1, 2 and so on.
    if titles != [str(number) for number in range(len(titles))] or len(titles) < 2:
        return False
    if layout.name is not None or any(re.search(r"[.,]", cell) for row in below for cell in row):
        return True
    raise BadInput(
        "The first row is 0, 1, 2 and so on, which may be a header or data.",
        "Put a header of words above it if it is data, or delete it if it is not.",
    )


def _has_decimal_comma(values: list[str], separator: str) -> bool:
    with_comma = [value for value in values if "," in value and _NUMBER.fullmatch(value)]
    if separator != ";" and with_comma and all(map(_MAYBE_THOUSANDS.fullmatch, with_comma)):
        raise BadInput(
            f"The comma in {with_comma[0]!r} may mark decimals or thousands.",
            "Save the numbers with a decimal point and no thousands separator.",
        )
    with_point = [value for value in values if "." in value and "," not in value]
    return len(with_comma) > len(with_point) or (separator == ";" and not with_point)


def _row(numbered: str, line: int, cells: list[str], dialect: _Dialect) -> Row:
    layout = dialect.layout.stretched(len(cells))
    cells += [""] * (layout.width - len(cells))
    name = cells[layout.name].strip() or numbered if layout.name is not None else numbered
    try:
        if len(cells) > layout.width:
            raise BadInput(
                f"It has {len(cells)} cells, where the table has {layout.width}.",
                "Remove the extra ones.",
            )
        return name, {
            spec.name: shaped(_values([cells[i] for i in columns], spec, dialect), spec)
            for spec, columns in layout.inputs.items()
        }
    except BadInput as error:
        return name, BadInput(f"Line {line}: {error.cause}", error.remedy)


def _values(cells: list[str], spec: TensorSpec, dialect: _Dialect) -> Array:
    if spec.dtype == "string":
        return np.array(cells, dtype=object)
    if not dialect.decimal_comma or "." not in "".join(cells):
        try:
            return np.array(cells, dtype=np.float64 if "float" in spec.dtype else np.int64)
        except (ValueError, OverflowError):
            pass
    return np.array([_number(cell, dialect.decimal_comma) for cell in cells])


def _number(cell: str, decimal_comma: bool) -> float:
    text = cell.strip().lower().replace("\u2212", "-")
    if text in ("true", "false"):
        return int(text == "true")
    if decimal_comma and not re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        text = text.replace(",", ".")
    elif decimal_comma:
        text = "ambiguous"  # 1.234 among decimal commas may be a thousand and more.
    try:
        return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)
    except ValueError:
        raise BadInput(
            f"{cell[:50]!r} is not a plain number." if cell.strip() else "A cell is empty.",
            "Give a number in every cell, with no unit or thousands separator.",
        ) from None

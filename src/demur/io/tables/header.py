"""Where the table starts, below any titles, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from demur.encoding.schema.dates import is_date
from demur.encoding.schema.frames import check_width
from demur.encoding.schema.text import MISSING_TEXT, name_key, quoted, tidy
from demur.errors import InputError
from demur.io.tables.marks import looks_numeric

Row = tuple[int, Sequence[str]]  # its line, and its cells

_SEARCHED_ROWS = 60
_UNIT = re.compile(
    r"\(.{1,20}\)|\[.{1,20}\]|[%‰$€£¥°-]|°[CF]|[\w°]{1,5}(/[\w°^]{1,5})+"
    r"|[kcdmµμnM]?(m[23²³]?|g|[lL]|s|Pa|Wh?|Hz|mol|bar|V|J|N)"
    r"|h|min|sec|days?|years?|ppm|ppb|rpm|psi|dB|lbs?|ft|deg[CF]?|units?|count|USD|EUR|GBP"
)


@dataclass(frozen=True)
class Header:
    names: list[str]  # blank where the file gives none
    line: int  # 0 if the file has no header
    first_line: int  # where the data may start
    units_line: int = 0


def find_header(
    rows: Sequence[Row], expected: Collection[str] = (), line: int | None = None
) -> Header:
    """The header among a file's first non-blank `rows`; `line` settles it, if given."""
    if not rows:
        raise InputError("The file is empty.")
    check_width(max(len(cells) for _, cells in rows))
    rows = [(number, [tidy(cell) for cell in cells]) for number, cells in rows]
    if line is None:
        index, certain = _locate([cells for _, cells in rows], [n for n, _ in rows], expected)
        if not certain and _is_data(rows[index][1], [cells for _, cells in rows[index + 1 :]]):
            return _without_names(rows[index:])
    elif line == 0:
        return _without_names(rows)
    elif rows[0][0] == line:
        index = 0
    else:
        raise InputError(f"Line {line} is blank or missing, so it cannot be the header.")
    number, names = rows[index][0], list(rows[index][1])
    below = rows[index + 1 :]
    if names[0].startswith("# ") and names[0] not in expected:
        names[0] = names[0][2:]  # as numpy.savetxt writes it
    if len(below) > 2 and all(
        len(cells) == len(names) + 1 and cells[0] == str(count) and not _is_value(names[0])
        for count, (_, cells) in enumerate(below, 1)
    ):
        names.insert(0, "")  # R's write.table gives its row numbers no name
    check_distinct(names)
    if len(below) > 1 and _is_units(below[0][1], [cells for _, cells in below[1:]]):
        return Header(names, number, below[0][0] + 1, units_line=below[0][0])
    return Header(names, number, number + 1)


def check_distinct(names: Sequence[str]) -> None:
    """Refuse a name that stands twice."""
    for name, count in Counter(filter(None, names)).most_common(1):
        if count > 1:
            first, second = [i for i, other in enumerate(names, 1) if other == name][:2]
            raise InputError(
                f"Columns {first} and {second} are both named {quoted(name)}. Rename one of them."
            )


def _without_names(rows: Sequence[Row]) -> Header:
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    return Header([f"x{position}" for position in range(width)], 0, rows[0][0])


def _locate(
    rows: list[Sequence[str]], lines: list[int], expected: Collection[str]
) -> tuple[int, bool]:
    """The header's index, and whether expected names vouch for it."""
    # The corner above an index column is often blank.
    filled = [sum(map(bool, row[1:])) + (1 if any(row[:2]) else 0) for row in rows]
    typical = sorted(filled)[min(len(rows) - 1, len(rows) * 3 // 4)]
    searched = range(min(len(rows), _SEARCHED_ROWS))
    first = next((i for i in searched if 2 * filled[i] > typical), 0)
    if keys := {name_key(name) for name in expected}:
        named = [len(keys.intersection(map(name_key, rows[i]))) for i in searched]
        best = max(searched, key=lambda i: (named[i], filled[i] >= typical, -i))
        likely = filled[best] >= typical and (best == first or _is_labels(rows[best]))
        if named[best] > 1 or (named[best] and likely):
            return best, True
    for index in searched[first + 1 :]:
        row = rows[index]
        if not _is_labels(row):
            if filled[index] >= typical > 2:
                break  # the data has begun
            continue
        more_names = len(set(filter(None, row))) - len(set(filter(None, rows[first])))
        set_apart = lines[index] > lines[index - 1] + 1 or rows[first][0].startswith("#")
        if more_names < 0 or not (more_names or set_apart) or filled[index] < typical:
            continue
        below = rows[index + 1 :]
        heads_numbers = any(row[i] for i in _value_columns(below) if i < len(row))
        if (heads_numbers and not _is_units(row, below)) or (more_names and set_apart):
            return index, False
    return first, False


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or is_date(cell)


def _is_labels(row: Sequence[str]) -> bool:
    return not any(cell and (cell in MISSING_TEXT or _is_value(cell)) for cell in row)


def _value_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """The columns that mostly hold numbers or dates."""
    votes: Counter[int] = Counter()
    for row in rows[:20]:
        for position, cell in enumerate(row[:200]):
            if cell not in MISSING_TEXT:
                votes[position] += 1 if _is_value(cell) else -1
    return [position for position, vote in votes.items() if vote > 0]


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the would-be header has values wherever the rows below have."""
    cells = [row[i] for i in sorted(_value_columns(below or [row])) if i < len(row)]
    values = [cell for cell in cells if cell not in MISSING_TEXT]
    if not values or not all(map(_is_value, values)):
        return False
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return True
    # Names may be numbers too: 0, 1, 2, years or wavelengths. They run in even steps.
    steps = [b - a for a, b in pairwise(numbers)]
    if numbers == list(range(len(row))) or numbers == list(range(1, len(row) + 1)):
        return False
    one_way = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    years = all(1800 <= number <= 2200 and number.is_integer() for number in numbers)
    return not (one_way and (years or len(steps) >= 9 or (len(steps) > 1 and set(steps) == {1})))


def _is_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds units of measure, above columns of numbers, and nothing else."""
    measured = set(_value_columns(below))
    cells = {i: cell for i, cell in enumerate(row[:200]) if cell and cell != "-"}
    units = [i for i, cell in cells.items() if cell not in MISSING_TEXT and _UNIT.fullmatch(cell)]
    return (
        bool(measured.intersection(units))
        and 2 * len(units) > len(cells)
        and all(i in units or i in measured for i in cells)
        and not any(map(_is_value, cells.values()))
    )

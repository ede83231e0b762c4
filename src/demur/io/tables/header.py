"""Where the table starts, below any titles, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from demur.columns.amounts import looks_numeric
from demur.columns.date_spellings import is_date
from demur.columns.frames import check_width
from demur.columns.names import name_key
from demur.columns.text import MISSING_TEXT, is_sentence, tidy
from demur.errors import InputError
from demur.wording import quoted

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
    remark: str = ""  # on rows below the header that are skipped


def find_header(
    rows: Sequence[Row],
    expected: Collection[str] = (),
    line: int | None = None,
    separator: str = "",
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
    number = rows[index][0]
    names = list(rows[index][1])
    below = rows[index + 1 :]
    if names[0].startswith("# ") and names[0] not in expected:
        names[0] = names[0][2:]  # as numpy.savetxt writes it
    if _has_row_names(names, [cells for _, cells in below], separator):
        names.insert(0, "")
    check_distinct(names)
    body = [cells for _, cells in below]
    if len(body) > 1 and _is_units(body[0], body[1:]):
        remark = f"Line {below[0][0]} holds units, and was skipped."
        return Header(names, number, below[0][0] + 1, remark)
    if count := _count_descriptions(body):
        remark = (
            f"What stands between the header and line {below[count][0]} describes the columns "
            f"({quoted(max(body[0], key=len), 40)}), and was skipped."
        )
        return Header(names, number, below[count][0], remark)
    return Header(names, number, number + 1)


def _has_row_names(names: Sequence[str], body: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether each row starts with a name that the header lacks, as R's write.table has it."""
    if len(body) < 3 or _is_value(names[0]) or any(len(row) != len(names) + 1 for row in body):
        return False
    firsts = {row[0] for row in body}
    if firsts == set(map(str, range(1, len(body) + 1))):
        return True
    if len(firsts) < len(body) or not any(row[-1] for row in body):
        return False
    # Decimal commas without quotes also make one cell too many.
    split_number = separator == "," and any(
        all(row[i][-1:].isdigit() and "." not in row[i] and row[i + 1].isdigit() for row in body)
        for i in range(len(names))
    )
    return not split_number and not any("." in name and _is_value(name) for name in firsts)


def _count_descriptions(body: Sequence[Sequence[str]]) -> int:
    """How many rows below the header hold a survey's questions, and not answers to them."""
    for count, row in enumerate(body[:3]):
        if any(cell.startswith('{"ImportId":') for cell in row):
            return count + 1 if len(body) > count + 1 else 0
    if len(body) < 20:
        return 0
    row = body[0][:200]
    below = body[1:]
    answers = [{cells[i] for cells in below if i < len(cells)} for i in range(len(row))]
    measured = set(_value_columns(below))
    closed = [
        i
        for i, cell in enumerate(row)
        if cell and (i in measured or 4 * len(answers[i]) < len(below))
    ]
    if len(closed) < 2 or not _is_labels(row) or any(row[i] in answers[i] for i in closed):
        return 0
    wordy = sum(
        row[i].endswith("?") or row[i].count(" ") > 1 or row[i] == "Response" for i in closed
    )
    return 1 if 2 * wordy > len(closed) else 0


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
    if not values:
        return _is_like_texts_below(row, below)
    if not all(map(_is_value, values)):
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


def _is_like_texts_below(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether each cell is a sentence above sentences, or a label that recurs in its column."""
    # Files that were joined repeat their header.
    others = [cells for cells in below if len(cells) == len(row) and cells != row]
    for cell, *column in zip(row, *others, strict=True):
        is_text = is_sentence(cell) or cell.endswith((".", "!"))
        is_among_texts = is_text and 2 * sum(map(is_sentence, column)) > len(column)
        # A survey's question stands above answers that are none.
        is_question = cell.endswith(("?", ":")) and not any(c[-1:] == cell[-1] for c in column)
        if not (cell in column or (is_among_texts and not is_question)):
            return False
    return True


def _is_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds units of measure, above columns of numbers, and nothing else."""
    if sum(map(bool, row)) > 1 and not "".join(row).strip("-"):
        return True  # no column has a unit, or this underlines the names
    measured = set(_value_columns(below))
    cells = {i: cell for i, cell in enumerate(row[:200]) if cell and cell != "-"}
    units = [i for i, cell in cells.items() if cell not in MISSING_TEXT and _UNIT.fullmatch(cell)]
    return (
        bool(measured.intersection(units))
        and 2 * len(units) > len(cells)
        and all(i in units or i in measured for i in cells)
        and not any(map(_is_value, cells.values()))
    )

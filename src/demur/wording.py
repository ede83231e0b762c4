"""Users' text and numbers as they appear in messages."""

import json
import shlex
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """`text` with control characters other than line ends spelled out, so they move no cursor."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def aligned(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Rows of cells as lines of left-aligned columns."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def per_cent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:#.3g}".removesuffix(".")


def shortened(text: object, length: int = 36) -> str:
    """Users' text for a figure: without control characters, which SVG cannot hold."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    if len(shown) <= length:
        return shown
    return shown[: length - 1] + "…"


def quoted(text: object, limit: int = 60) -> str:
    """User text for a message: in quotes, shortened, with control characters spelled out."""
    shown = str(text)
    if len(shown) > limit:
        shown = shown[: limit - 3] + "..."
    return printable(json.dumps(shown, ensure_ascii=False))


def listed(texts: Sequence[object], limit: int = 5) -> str:
    """The first few of `texts`, quoted, and how many more there are."""
    shown = ", ".join(quoted(text, 40) for text in texts[:limit])
    return shown + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def override(name: str, kind: str) -> str:
    """How to tell demur what a column is, on the command line and in Python."""
    return f'--{kind} {shlex.quote(name)} (in Python: columns={{{quoted(name)}: "{kind}"}})'


def option_hint(option: str, value: str | int) -> str:
    """An option for reading files, on the command line and in Python."""
    shown = value if isinstance(value, int) else f'"{value}"'
    return f"--{option} {value} (in Python: {option.replace('-', '_')}={shown})"

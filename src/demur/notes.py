"""What demur found and chose, as log records and as text that is safe for a terminal."""

import logging
import sys
from collections.abc import Iterable, Sequence

from demur.errors import warn


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(printable(record.getMessage()) + "\n")


_QUIET, _VERBOSE = logging.getLogger("demur"), logging.getLogger("demur.verbose")
_VERBOSE.addHandler(_StandardError())
_VERBOSE.setLevel(logging.INFO)
_VERBOSE.propagate = False


class Notes:
    """Logs at the level INFO: to the logger "demur", or with `verbose` to standard error."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose, self.log = verbose, (_VERBOSE if verbose else _QUIET).info
        self.kept: list[str] = []

    def add(self, message: str) -> None:
        """Log `message`, and keep it for the model."""
        self.kept.append(message)
        self.log(message)

    def warn(self, message: str) -> None:
        """Issue `message` as a warning, and keep it for the model."""
        self.kept.append(message)
        warn(message)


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


def shortened(text: object, length: int = 36, keep_end: bool = False) -> str:
    """Users' text for a figure: without control characters, which SVG cannot hold."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    if len(shown) <= length:
        return shown
    return "…" + shown[1 - length :] if keep_end else shown[: length - 1] + "…"

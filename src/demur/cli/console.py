"""Results go to standard output, and messages to standard error. Users' text stays text."""

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def is_first_rank() -> bool:
    """Under torchrun, only the first process prints and writes."""
    return os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ


def printable(text: object) -> str:
    """`text` with control characters other than line ends spelled out, so they move no cursor."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def say(message: object = "") -> None:
    """Tell the user something, on standard error."""
    if is_first_rank():
        print(printable(message), file=sys.stderr)


def show(result: object = "") -> None:
    """Print a result, on standard output."""
    if is_first_rank():
        print(printable(result))


def aligned(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Rows of cells as lines of left-aligned columns."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def show_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    """One flat JSON object, or a line for each fact."""
    if as_json:
        finite = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in facts.items()
        }
        show(json.dumps(finite))
    else:
        show(aligned((key, f"{v:.4g}" if isinstance(v, float) else v) for key, v in facts.items()))

"""Results go to standard output, and messages to standard error. Users' text stays text."""

import io
import json
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from demur.wording import aligned as aligned
from demur.wording import printable as printable


def is_first_rank() -> bool:
    """Under torchrun, only the first process prints and writes."""
    return os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ


def tolerate_any_encoding() -> None:
    """Spell out what standard output cannot encode, as when it is redirected on Windows."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(message: object = "") -> None:
    """Tell the user something, on standard error."""
    if is_first_rank():
        print(printable(message), file=sys.stderr)


def show(result: object = "") -> None:
    """Print a result, on standard output."""
    if is_first_rank():
        print(printable(result))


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

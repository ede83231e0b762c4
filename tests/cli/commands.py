"""Run a command in this process."""

import contextlib
import io
from pathlib import Path

from demur.cli import main

PENGUINS = Path(__file__).parents[1] / "data" / "penguins.csv"


def run(*arguments, status=0):
    """Standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert main(list(map(str, arguments))) == status, err.getvalue()
    return out.getvalue(), err.getvalue()

"""What `demur info` says of a fitted model."""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

from demur.cli import main


def _printed(model, *options):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as out:
        model.save(path := Path(folder) / "m.demur")
        assert main(["info", str(path), *options]) == 0
    return out.getvalue()


def facts(model):
    return json.loads(_printed(model, "--json"))


def row_counts(model):
    found = facts(model)
    return {part: found[f"{part}_rows"] for part in ("training", "validation", "calibration")}


def column_lines(model):
    """(column, kind, detail) for each column, without the detail if there is none."""
    lines = _printed(model).split("\nColumns:\n")[1].splitlines()
    return [tuple(re.split(r" {2,}", line.strip())) for line in lines]

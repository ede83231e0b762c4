"""`demur info`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import console


def info(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one flat JSON object.")] = False,
) -> None:
    """Describe a model file."""
    from demur.estimators.description import describe_file

    facts, columns = describe_file(model)
    console.show_facts({k: v for k, v in facts.items() if as_json or v is not None}, as_json)
    if columns and not as_json:
        console.show("\nColumns:\n" + console.aligned(columns, indent="  "))

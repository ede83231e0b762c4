"""What every command that reads a table shares: its options."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.errors import InputError

# The fields of ReadOptions: type, placeholder and help.
_READ_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "separator": (str | None, "MARK", "Between cells: one character, or tab."),
    "quote": (str | None, "MARK", "Around cells: double, single or none."),
    "encoding": (str | None, "NAME", "The file's encoding, such as utf-8 or cp1252."),
    "decimal": (str | None, "MARK", "The decimal mark: point or comma."),
    "thousands": (str | None, "MARK", "The thousands mark: comma, point, space, ' or none."),
    "header_line": (int | None, "LINE", "The line with the column names; 0 if there is none."),
    "sheet": (str | None, "NAME", "A workbook's sheet, by name or counting from 1."),
    "date_order": (str | None, "ORDER", "For 03/04/2024: day-first, month-first or year-first."),
    "missing": (list[str] | None, "TEXT", "Another spelling of a missing value. Repeatable."),
    "not_missing": (list[str] | None, "TEXT", "A label, such as NA, that is no missing value."),
    "last_year": (int | None, "YEAR", "The latest year that two digits stand for."),
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's keyword-only `reading: ReadOptions` into one option for each field."""
    signature = inspect.signature(command)
    parameters = [item for item in signature.parameters.values() if item.name != "reading"]
    for name, (kind, metavar, text) in _READ_OPTIONS.items():
        option = typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind, option],
            )
        )

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from demur.io.tables.options import ReadOptions

        fields = {name: arguments.pop(name, None) for name in _READ_OPTIONS}
        reading = ReadOptions(
            **{name: value for name, value in fields.items() if value is not None}
        )
        command(**arguments, reading=reading)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in parameters}
    return run


def protect(output: Path | None, *sources: Path) -> None:
    """Refuse an output that is one of the files being read, under whatever name."""
    for source in sources:
        if output is not None and output.is_file() and source.is_file() and output.samefile(source):
            raise InputError(f"Writing to {output} would overwrite {source}. Choose another -o.")

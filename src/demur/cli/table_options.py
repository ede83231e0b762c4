"""What every command that reads a table shares: the options, and loading a file for a model."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import console
from demur.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from demur.estimators.base import EnsembleEstimator
    from demur.io.tables import ReadOptions, TableFile

# The fields of ReadOptions: type, placeholder and help.
_READ_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "separator": (str | None, "MARK", "Between cells: one character, or tab."),
    "encoding": (str | None, "NAME", "The file's encoding, such as utf-8 or cp1252."),
    "decimal": (str | None, "MARK", "The decimal mark: point or comma."),
    "thousands": (str | None, "MARK", "The thousands mark: comma, point, space, ' or none."),
    "header_line": (int | None, "LINE", "The line with the column names; 0 if there is none."),
    "sheet": (str | None, "NAME", "A workbook's sheet, by name or counting from 1."),
    "date_order": (str | None, "ORDER", "For 03/04/2024: day-first or month-first."),
    "missing": (list[str] | None, "TEXT", "Another spelling of a missing value. Repeatable."),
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
        from demur.io.tables import ReadOptions

        fields = {name: arguments.pop(name, None) for name in _READ_OPTIONS}
        reading = ReadOptions(
            **{name: value for name, value in fields.items() if value is not None}
        )
        command(**arguments, reading=reading)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in parameters}
    return run


def load_for_model(
    model: "EnsembleEstimator",
    path: Path | str,
    reading: "ReadOptions | None" = None,
    *,
    target: bool | str = False,
    max_rows: int | None = None,
) -> tuple[Any, Any]:
    """A file's inputs under the model's column names, and its targets if asked for.

    `target` is a column's name, or True for the one that the model was fitted on, if the file has
    it. Targets come in the model's own spelling; a missing one is NaN or None, and an unknown label
    stays as it is. Of more than `max_rows` rows, a random sample is read. Otherwise the inputs'
    index holds their lines in the file, where it has lines.
    """
    from demur.cli import images
    from demur.io.tables import open_table
    from demur.tasks.target_column import as_classes, as_quantity

    if images.takes_images(model, path):
        return images.read_for_model(model, path, reading, target, max_rows)
    name = (model.target_name_ if target is True else target) or None
    classes = getattr(model, "classes_", None)
    kinds = {name: "number" if classes is None else "category"} if name else None
    with open_table(
        path,
        reading,
        schema=model.schema_,
        target=name,
        kinds=kinds,
        needs_target=target is not True,
    ) as table:
        if not table.n_rows:
            raise InputError(f"{path} has a header but no rows.")
        frame = _sample(table, max_rows) if max_rows and table.n_rows > max_rows else table.load()
    if (name := table.target) is None:
        return frame, None
    y = as_quantity(frame, name) if classes is None else as_classes(frame[name], classes)
    return frame.drop(columns=name), y


def _sample(table: "TableFile", count: int) -> "pd.DataFrame":
    """Rows drawn uniformly, with only one batch of the file in memory at a time."""
    import numpy as np
    import pandas as pd

    chosen, parts = np.sort(np.random.default_rng(0).choice(table.n_rows, count, False)), []
    for _, values in table.stream():
        parts.append(values.iloc[chosen[(chosen >= 0) & (chosen < len(values))]])
        chosen -= len(values)
    return pd.concat(parts, ignore_index=True)


def load_for_fitting(
    path: Path | str,
    reading: "ReadOptions",
    target: str | None,
    task: str | None,
    kinds: dict[str, str],
    say: Callable[[str], None] = console.say,
) -> tuple[Any, Any, str]:
    """The inputs (a frame, or images), targets and task. Says on the way how it understood each."""
    from demur.cli import images
    from demur.encoding.schema.text import name_key, quoted
    from demur.io.tables import open_table
    from demur.tasks.target_column import read_target

    if images.holds_images(path):
        return images.read_for_fitting(path, target, task, say)
    if target is None:
        raise InputError("Say which column to predict, with --target COL.")
    if name_key(target) in map(name_key, kinds):
        raise InputError(f"{quoted(target)} is the target. Say what it is with --task.")
    as_target = {target: "number"} if task == "regression" else {}
    with open_table(path, reading, kinds=kinds | as_target, target=target) as table:
        frame, name = table.load(), table.target or target
        say(f"Read {len(frame):,} rows and {frame.shape[1]:,} columns from {path}.")
        if table.understood:
            say(console.aligned(((a, b, f"({c})") for a, b, c in table.understood), "  "))
    if not len(frame):
        raise InputError(f"{path} has a header but no rows.")
    if frame.shape[1] < 2:
        raise InputError(f"{path} has no column but the target. Is --separator right?")
    y, chosen, why = read_target(frame, name, task)
    guess = f", as it {why} (change with --task classification or regression)" if not task else ""
    say(f"Target {quoted(name)}: {chosen}{guess}.")
    del frame[name]
    listed = images.listed_images(frame, path, kinds, say)
    if listed is None:
        return frame, y, chosen
    kinds.clear()
    return listed, y, chosen


def protect(output: Path | None, *sources: Path) -> None:
    """Refuse an output that is one of the files being read, under whatever name."""
    for source in sources:
        if output is not None and output.is_file() and source.is_file() and output.samefile(source):
            raise InputError(f"Writing to {output} would overwrite {source}. Choose another -o.")

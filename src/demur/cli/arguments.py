"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.errors import InputError


class TaskName(StrEnum):
    classification = "classification"
    regression = "regression"
    novelty = "novelty"


def option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def written(text: str) -> Any:
    return typer.Option("--output", "-o", help=text)


ModelFile = Annotated[Path, typer.Argument(help="A model file.")]
Data = Annotated[Path, typer.Argument(help="A table file (- for standard input), or images.")]
Outliers = Annotated[
    list[Path] | None, option("Inputs that should be flagged. Repeatable.", "DATA")
]
Report = Annotated[Path | None, option("Also write a report page.", "HTML")]
RATE_HELP = "The share of ordinary rows that may be flagged."
FalseAlarmRate = Annotated[
    float | None, option(f"{RATE_HELP} By default 0.05, or a novelty detector's own.", "RATE")
]
Coverage = Annotated[float, option("How often intervals or label sets must be right.", "SHARE")]
Device = Annotated[str, option("auto, cpu, cuda or cuda:N.", "NAME")]
Json = Annotated[bool, flag("--json", "Print one flat JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings.")]
Target = Annotated[
    list[str] | None, option("The column to predict. Repeat it for several numbers.", "COL")
]
AskedTask = Annotated[
    TaskName | None, option("Guessed from the target unless given. novelty has none.")
]
Ignore = Annotated[list[str] | None, option("Leave a column out. Repeatable.", "COL")]
Number = Annotated[list[str] | None, option("Use a column as numbers.", "COL")]
Category = Annotated[list[str] | None, option("Use a column as labels.", "COL")]
Date = Annotated[list[str] | None, option("Use a column as dates.", "COL")]
Text = Annotated[list[str] | None, option("Use a column as free text.", "COL")]
TrueTarget = Annotated[
    list[str] | None, option("The true targets, if not named as in `fit`.", "COL")
]
PerClass = Annotated[bool, flag("--per-class", "Make the coverage hold for each true class.")]
MaxError = Annotated[
    float | None, option("Mark rows as `decided`, with at most this share of them wrong.", "SHARE")
]
Quantile = Annotated[
    list[float] | None, option("Add this quantile of the target. Repeatable.", "Q")
]


def no_target(name: str | None, consequence: str) -> str:
    return f"Found no target{f' {name!r}' if name else ''} (see --target), so {consequence}."


def by_short_name(paths: list[Path] | None) -> dict[str, Path]:
    """Each path under its stem, or in full where stems clash."""
    stems = [path.stem for path in paths or ()]
    return {(p.stem if p.stem and stems.count(p.stem) == 1 else str(p)): p for p in paths or ()}


def column_kinds(**columns: list[str] | None) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for kind, names in columns.items():
        for name in names or ():
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"{name} is given to both --{kinds[name]} and --{kind}.")
    return kinds

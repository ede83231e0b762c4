"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFile = Annotated[Path, typer.Argument(help="A model file.")]
Data = Annotated[Path, typer.Argument(help="A table file or a folder of images.")]
Outliers = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="Inputs that should be flagged. Repeatable."),
]
Report = Annotated[Path | None, typer.Option(metavar="HTML", help="Also write a report page.")]
FalseAlarmRate = Annotated[
    float, typer.Option(metavar="RATE", help="The share of ordinary rows that may be flagged.")
]
Coverage = Annotated[
    float, typer.Option(metavar="SHARE", help="How often intervals or label sets must be right.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print one flat JSON object.")]


def by_short_name(paths: list[Path] | None) -> dict[str, Path]:
    """Each path under its stem, or in full where stems clash."""
    stems = [path.stem for path in paths or ()]
    return {(p.stem if p.stem and stems.count(p.stem) == 1 else str(p)): p for p in paths or ()}

"""Our means and standard errors beside the published ones, as text and as JSON."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from demur.reproduce.measure import Measured


class Published(NamedTuple):
    mean: float
    error: float | None = None


@dataclass(frozen=True)
class Cell:
    """One value for each seed. A run that diverged, or gave no finite value, counts as failed."""

    values: Sequence[float | None]
    published: Published | None = None
    digits: int = 2

    @classmethod
    def of(
        cls, runs: Sequence[Measured | None], metric: str, published: Published | None = None
    ) -> "Cell":
        values = [None if run is None else run.metrics[metric] for run in runs]
        return cls(values, published, 3 if metric in ("nll", "mse") else 2)

    @property
    def finished(self) -> list[float]:
        return [value for value in self.values if value is not None and math.isfinite(value)]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.finished) if self.finished else None

    @property
    def error(self) -> float | None:
        count = len(self.finished)
        return statistics.stdev(self.finished) / math.sqrt(count) if count > 1 else None

    def minus(self, other: "Cell") -> "Cell":
        """The differences seed by seed, whose error is free of what the two runs share."""
        pairs = zip(self.values, other.values, strict=True)
        differences = [None if a is None or b is None else a - b for a, b in pairs]
        return Cell(differences, digits=self.digits)

    def __str__(self) -> str:
        return cell_text(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "standard_error": self.error,
            "values": [value if value in self.finished else None for value in self.values],
            "failed": len(self.values) - len(self.finished),
            "published": self.published and self.published.mean,
            "published_error": self.published and self.published.error,
            "digits": self.digits,
        }


def cell_text(cell: dict[str, Any]) -> str:
    """Our figure, any failures and the published figure, from what `Cell.to_json` gave."""

    def figure(mean: float, error: float | None) -> str:
        shown = [mean] if error is None else [mean, error]
        return " ± ".join(f"{x:.{cell['digits']}{'f' if abs(x) < 1e5 else 'e'}}" for x in shown)

    parts = [] if cell["mean"] is None else [figure(cell["mean"], cell["standard_error"])]
    if cell["failed"]:
        parts.append(f"[{cell['failed']} of {len(cell['values'])} failed]")
    if cell["published"] is not None:
        parts.append(f"({figure(cell['published'], cell['published_error'])})")
    return " ".join(parts)


@dataclass(frozen=True)
class ResultTable:
    """`rows` maps a row's name to its cells by column. A row may lack some columns."""

    title: str
    rows: dict[str, dict[str, Cell]]

    def __str__(self) -> str:
        """Markdown, padded so that it also reads well in a terminal."""
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [["", *columns]]
        lines += [
            [name, *(str(row.get(c, "")) for c in columns)] for name, row in self.rows.items()
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        padded = [" | ".join(map(str.ljust, line, widths)) for line in lines]
        return "\n".join([self.title, "", *(f"| {line} |" for line in padded)])

    def to_json(self) -> dict[str, Any]:
        rows = {
            name: {column: cell.to_json() for column, cell in row.items()}
            for name, row in self.rows.items()
        }
        return {"title": self.title, "rows": rows}


@dataclass(frozen=True)
class Results:
    """What an experiment found. `figures` are saved under their keys, and `notes` are printed."""

    tables: list[ResultTable]
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        key = "Mean ± standard error over the seeds; published figures are in parentheses."
        return "\n\n".join([*map(str, self.tables), "\n".join([key, *self.notes])])

"""`demur predict`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import console
from demur.cli.table_options import protect, reads_tables
from demur.errors import DemurWarning, EmptyColumnWarning, InputError, warn

if TYPE_CHECKING:
    import pandas as pd

    from demur.estimators.base import EnsembleEstimator
    from demur.io.tables import ReadOptions

# The columns to pass through, and the inputs to score.
Batches = Iterator[tuple["pd.DataFrame", Any]]


@reads_tables
def predict(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    data: Annotated[
        Path,
        typer.Argument(help="A table file (- for standard input), or a folder or array of images."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .csv, .tsv, .xlsx, .parquet or .jsonl file. By default, CSV is printed.",
        ),
    ] = None,
    false_alarm_rate: Annotated[
        float, typer.Option(metavar="RATE", help="The share of ordinary rows that may be flagged.")
    ] = 0.05,
    coverage: Annotated[
        float,
        typer.Option(metavar="SHARE", help="How often intervals or label sets must be right."),
    ] = 0.9,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")
    ] = "auto",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings.")] = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Score new rows: a prediction, how sure it is, and an alarm with its reason.

    The output has the input's columns, then the results.
    """
    import demur
    from demur.cli.images import image_batches, takes_images
    from demur.io.tables import keeps_types, table_writer
    from demur.progress import progress_bar

    protect(output, data, model)
    typed = keeps_types(output)
    estimator = demur.load(model, device=device)
    scorer = _Scorer(estimator, false_alarm_rate, coverage)
    if takes_images(estimator, data):
        source, many = image_batches(data, reading, typed), 500
    else:
        source, many = _table_batches(estimator, data, reading, typed), 5000
    with (
        source as (n_rows, batches),
        table_writer(output, n_rows) as write,
        # A bar would garble rows that are printed to the same terminal.
        progress_bar(
            "Scoring", n_rows, shown=not quiet and n_rows > many and not _prints(output)
        ) as report,
    ):
        for passed, inputs in batches:
            write(scorer.score(passed, inputs))
            report(scorer.n_rows)
    scorer.warn_of_gaps()
    if not quiet:
        console.say(
            f"Flagged {scorer.n_flagged:,} of {scorer.n_rows:,} rows "
            f"({scorer.n_flagged / scorer.n_rows:.1%}); up to {100 * false_alarm_rate:g}% is "
            "expected of ordinary rows." + (f" Wrote {output}." if output else "")
        )


def _prints(output: Path | None) -> bool:
    return output in (None, Path("-")) and sys.stdout.isatty()


@contextmanager
def _table_batches(
    estimator: "EnsembleEstimator", data: Path, reading: "ReadOptions", typed: bool
) -> Iterator[tuple[int, Batches]]:
    from demur.io.tables import open_table

    with open_table(data, reading, schema=estimator.schema_) as table:
        if not table.n_rows:
            raise InputError(f"{data} has a header but no rows.")
        yield table.n_rows, table.stream(typed)


class _Scorer:
    """Assesses batch after batch, and warns as if they were one."""

    def __init__(
        self, estimator: "EnsembleEstimator", false_alarm_rate: float, coverage: float
    ) -> None:
        self._estimator, self._levels = estimator, (false_alarm_rate, coverage)
        self._warned: set[str] = set()
        self._empty: dict[str, EmptyColumnWarning] = {}
        self._filled: set[str] = set()
        self._first_fault = ""
        self.n_rows = self.n_flagged = self._n_unreadable = 0

    def score(self, passed: "pd.DataFrame", inputs: Any) -> "pd.DataFrame":
        """The passed columns, then the results."""
        import pandas as pd

        from demur.trust.detector import UNREADABLE

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DemurWarning)
            results = self._estimator.assess(inputs, *self._levels)
        for message in (warning.message for warning in caught):
            if isinstance(message, EmptyColumnWarning):
                self._empty[message.column] = message
            else:
                self._warn_once(str(message))
        if isinstance(inputs, pd.DataFrame):
            self._filled.update(inputs.columns[inputs.notna().any()])
        faults = results["reason"][results["ood_score"] >= UNREADABLE]
        self._first_fault = self._first_fault or next(iter(faults), "")
        self._n_unreadable += len(faults)
        self.n_rows += len(results)
        self.n_flagged += int(results["is_ood"].sum())
        return pd.concat([self._make_room(passed, list(results.columns)), results], axis=1)

    def warn_of_gaps(self) -> None:
        """Count the unreadable rows, and name the columns that were empty in every batch."""
        if self._n_unreadable:
            warn(
                f"{self._n_unreadable:,} row(s) could not be read in full, and are flagged. "
                f"In the first, {self._first_fault}."
            )
        for column, empty in self._empty.items():
            if column not in self._filled:
                warn(empty)

    def _make_room(self, passed: "pd.DataFrame", ours: list[str]) -> "pd.DataFrame":
        """Results keep their names, which programs rely on; a clashing input gets a new one."""
        renamed = {}
        for name in passed.columns.intersection(ours):
            renamed[name] = f"input_{name}"
            while renamed[name] in passed.columns:
                renamed[name] = f"input_{renamed[name]}"
        if renamed:
            changes = ", ".join(f"{old} as {new}" for old, new in renamed.items())
            self._warn_once(f"To make room for the results, input columns were renamed: {changes}.")
        return passed.rename(columns=renamed)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

"""Explanations and samples as files, for each kind of input."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from demur.analysis.explanation import explain, explain_table
from demur.data.files import places
from demur.estimators.base import Estimator, assessor_of
from demur.io.tables.writing import write_table
from demur.report import plots
from demur.report.figures import figure_of, save_figure
from demur.report.sheets import DOTS_PER_INCH, check_grid_path, contact_sheet, write_grid
from demur.trust.detector import UNREADABLE

ROWS_ON_A_SHEET = 10
Written = tuple[list[Path], list[tuple[str, ...]]]
"""The files, and a table of the strangest flagged inputs."""


def _shares(
    model: Estimator, encoded: Any, results: pd.DataFrame, folder: Path, top: int
) -> Written:
    index = encoded.given.index.rename(encoded.given.index.name or "row")
    alarms = results.loc[:, "ood_score":].set_axis(index)
    shares = explain_table(assessor_of(model), encoded).set_axis(index)
    table = folder / "shares.csv"
    picture = folder / "shares.png"
    write_table(alarms.join(shares.round(4).add_prefix("share_")).reset_index(), table)
    strangest = alarms.nlargest(top, "ood_score")
    size = (8.0, 2.2 + 0.28 * len(strangest))
    draw = partial(plots.shares, shares.loc[strangest.index])
    save_figure(partial(figure_of, draw, size), picture, dpi=130)
    rows: list[tuple[str, ...]] = [
        (f"{index.name} {row}", f"{shares.loc[row].max():.0%} {shares.loc[row].idxmax()}", reason)
        for row, reason in strangest["reason"][strangest["is_ood"]].items()
    ]
    return [table, picture], [("", "largest share", "reason"), *rows] if rows else []


def _sheets(
    model: Estimator, encoded: Any, results: pd.DataFrame, folder: Path, top: int
) -> Written:
    """A table of all the alarms, and contact sheets of the strangest images that can be read."""
    alarms = results.loc[:, "ood_score":]
    written = [folder / "alarms.csv"]
    columns = [places(encoded.given), results.filter(regex="^prediction")]
    name = encoded.resized.images.name
    write_table(pd.concat([*columns, alarms], axis=1), written[0])
    drawn = alarms[alarms["ood_score"] < UNREADABLE].nlargest(top, "ood_score")
    for number, start in enumerate(range(0, len(drawn), ROWS_ON_A_SHEET), 1):
        page = drawn.iloc[start : start + ROWS_ON_A_SHEET]
        captions = [
            f"{name(r.Index)}, p = {r.ood_p_value:.2g}: {r.reason or 'not flagged'}"
            for r in page.itertuples()
        ]
        written.append(folder / f"sheet-{number}.png")
        explanation = explain(model, [encoded.given[row] for row in page.index])
        save_figure(partial(contact_sheet, explanation, captions), written[-1], DOTS_PER_INCH)
    flagged = alarms[alarms["is_ood"]].nlargest(top, "ood_score")
    return written, [(name(row), reason) for row, reason in flagged["reason"].items()]


class Writers(NamedTuple):
    explanation: Callable[[Estimator, Any, pd.DataFrame, Path, int], Written]
    check_samples: Callable[[Path | None, int], object]
    samples: Callable[[Any, Any], None]


WRITERS = {
    "table": Writers(_shares, lambda path, count: None, write_table),
    "image": Writers(_sheets, check_grid_path, write_grid),
}

"""`demur explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import console
from demur.cli.arguments import Data, Device, FalseAlarmRate, ModelFile
from demur.cli.table_options import load_for_model, protect, reads_tables
from demur.errors import InputError

if TYPE_CHECKING:
    from demur.estimators.base import EnsembleEstimator
    from demur.io.tables import ReadOptions


@reads_tables
def explain(
    model: ModelFile,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    top: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="How many of the strangest to draw.")
    ] = 20,
    false_alarm_rate: FalseAlarmRate = 0.05,
    device: Device = "auto",
    *,
    reading: "ReadOptions",
) -> None:
    """Show what makes inputs strange: each column's share, or contact sheets of images."""
    import demur
    from demur.cli import images

    if output.exists() and not output.is_dir():
        raise InputError(f"-o takes a folder, but {output} is a file.")
    for name in ("shares.csv", "alarms.csv"):
        protect(output / name, data, model)
    estimator = demur.load(model, device=device)
    X, _ = load_for_model(estimator, data, reading)
    write = images.write_explanation if images.takes_images(estimator, data) else _explain_table
    written = write(estimator, X, output, top, false_alarm_rate)
    console.say(f"Wrote {' and '.join(map(str, written))}.")


def _explain_table(
    estimator: "EnsembleEstimator", X: Any, folder: Path, top: int, false_alarm_rate: float
) -> list[Path]:
    import demur
    from demur.io.tables import write_table
    from demur.report.figures import save_plot

    X = X.rename_axis(X.index.name or "row")
    # Coverage plays no part here, and a half is possible with any calibration rows.
    alarms = estimator.assess(X, false_alarm_rate, coverage=0.5).loc[:, "ood_score":]
    shares = demur.explain(estimator, X)
    table, picture = folder / "shares.csv", folder / "shares.png"
    write_table(alarms.join(shares.round(4).add_prefix("share_")).reset_index(), table)
    strangest = alarms.nlargest(top, "ood_score")
    size = (8.0, 2.2 + 0.28 * len(strangest))
    save_plot(lambda ax: demur.plots.shares(shares.loc[strangest.index], ax), picture, size)

    flagged = strangest[strangest["is_ood"]]
    console.show(f"Flagged {alarms['is_ood'].sum():,} of {len(alarms):,} rows.")
    rows = [
        (f"{X.index.name} {row}", f"{shares.loc[row].max():.0%} {shares.loc[row].idxmax()}", reason)
        for row, reason in flagged["reason"].items()
    ]
    if rows:
        console.show(console.aligned([("", "largest share", "reason"), *rows], "  "))
    return [table, picture]

"""`demur predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import flag, option, written
from demur.cli.table_options import protect, reads_tables


@reads_tables
def predict(
    model: arguments.ModelFile,
    data: arguments.Data,
    output: Annotated[
        Path | None,
        written("A .csv, .tsv, .xlsx, .parquet or .jsonl file. By default, CSV is printed."),
    ] = None,
    false_alarm_rate: arguments.FalseAlarmRate = None,
    coverage: arguments.Coverage = 0.9,
    per_class: arguments.PerClass = False,
    max_error: arguments.MaxError = None,
    probabilities: Annotated[
        bool, flag("--probabilities", "Add each class's probability.")
    ] = False,
    quantile: arguments.Quantile = None,
    maps: Annotated[
        Path | None, option("Draw where each image is unusual, in this folder.", "DIR")
    ] = None,
    device: arguments.Device = "auto",
    quiet: arguments.Quiet = False,
    *,
    reading: Any,
) -> None:
    """Score new rows: a prediction, how sure it is, and an alarm with its reason.

    The output has the input's columns, then the results.
    """
    import demur
    from demur.analysis.anomaly_maps import check_has_maps
    from demur.analysis.overlays import OverlayFolder
    from demur.analysis.scoring import score_file
    from demur.data.files import open_data
    from demur.estimators.base import rate_for

    protect(output, data, model)
    estimator = demur.load(model, device=device)
    assessor = estimator.model_
    false_alarm_rate = rate_for(estimator, false_alarm_rate)
    request = assessor.request(
        false_alarm_rate,
        coverage,
        per_class=per_class,
        max_error=max_error,
        quantiles=quantile or (),
        probabilities=probabilities,
    )
    overlays = None
    if maps is not None:
        check_has_maps(assessor, "--maps")
        overlays = OverlayFolder(maps, data)
    # A progress bar would garble rows that are printed to the same terminal.
    prints = output in (None, Path("-")) and bool(sys.stdout and sys.stdout.isatty())
    source = open_data(data, reading, assessor.predictor.columns)
    tally = score_file(assessor, source, output, request, not (quiet or prints), overlays)
    if not quiet:
        console.say(
            f"Flagged {tally.flagged:,} of {tally.rows:,} rows ({tally.flagged / tally.rows:.1%}); "
            f"up to {100 * request.false_alarm_rate:.3g}% is expected of ordinary rows."
            + (f" Decided {tally.decided / tally.rows:.1%}." if max_error else "")
            + (f" Wrote {output}." if output else "")
            + (f" The maps are in {maps}." if maps else "")
        )

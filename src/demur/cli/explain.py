"""`demur explain`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli import arguments, console
from demur.cli.arguments import written
from demur.cli.table_options import protect, reads_tables
from demur.errors import InputError
from demur.notices import showing


@reads_tables
def explain(
    model: arguments.ModelFile,
    data: arguments.Data,
    output: Annotated[Path, written("The folder to write to.")],
    top: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="How many of the strangest to draw.")
    ] = 20,
    false_alarm_rate: arguments.FalseAlarmRate = None,
    device: arguments.Device = "auto",
    *,
    reading: Any,
) -> None:
    """Show what makes inputs strange: each column's share, or contact sheets of images."""
    import demur
    from demur.analysis.anomaly_maps import has_maps
    from demur.data.files import open_data
    from demur.estimators.base import rate_for
    from demur.report.writers import WRITERS

    if output.exists() and not output.is_dir():
        raise InputError(f"-o takes a folder, but {output} is a file.")
    for name in ("shares.csv", "alarms.csv"):
        protect(output / name, data, model)
    estimator = demur.load(model, device=device)
    assessor = estimator.model_
    inputs = open_data(data, reading, assessor.predictor.columns).inputs(assessor.encoder)
    request = assessor.alarm_request(rate_for(estimator, false_alarm_rate))
    with showing(has_maps(assessor)):
        encoded = assessor.encode(inputs)
        results = assessor.assess(encoded, request)
    write = WRITERS[assessor.encoder.kind].explanation
    noun = assessor.encoder.noun
    files, strangest = write(estimator, encoded, results, output, top)
    console.show(f"Flagged {results['is_ood'].sum():,} of {len(results):,} {noun}.")
    if strangest:
        console.show(console.aligned(strangest, "  "))
    console.say(f"Wrote {' and '.join(map(str, files))}.")

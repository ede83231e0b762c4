"""`demur sample`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import console
from demur.cli.arguments import Device, ModelFile, option, written
from demur.cli.table_options import protect
from demur.errors import InputError
from demur.limits import MAX_SAMPLES


def sample(
    model: ModelFile,
    output: Annotated[
        Path | None, written("A table file, or .png for images. CSV is printed by default.")
    ] = None,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, max=MAX_SAMPLES, metavar="N", help="How many.")
    ] = 16,
    label: Annotated[
        str | None,
        typer.Option("--label", "--y", metavar="Y", help="A class, or a value of the target."),
    ] = None,
    seed: Annotated[int, option("The same seed gives the same rows.", "N")] = 0,
    device: Device = "auto",
) -> None:
    """Write inputs that a model finds ordinary. They are no faithful synthetic data."""
    import demur
    from demur.predictors.ensemble import as_ensemble
    from demur.report.writers import WRITERS

    protect(output, model)
    estimator = demur.load(model, device=device)
    as_ensemble(estimator.model_.predictor, "Sampling")
    if (writers := WRITERS.get(estimator.model_.encoder.kind)) is None:
        raise InputError("demur sample takes a model of tables or images.")
    writers.check_samples(output, count)
    writers.samples(estimator.sample(count, label, seed), output)
    if output is not None:
        console.say(f"Wrote {count:,} samples to {output}.")

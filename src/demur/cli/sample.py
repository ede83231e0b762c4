"""`demur sample`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli import console
from demur.cli.arguments import Device, ModelFile
from demur.cli.table_options import protect
from demur.errors import InputError
from demur.limits import MAX_SAMPLES


def sample(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A table file, or .png for images. CSV is printed by default."
        ),
    ] = None,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, max=MAX_SAMPLES, metavar="N", help="How many.")
    ] = 16,
    label: Annotated[
        str | None,
        typer.Option("--label", "--y", metavar="Y", help="A class, or a value of the target."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same rows.")] = 0,
    device: Device = "auto",
) -> None:
    """Write inputs that a model finds ordinary. They are no faithful synthetic data."""
    import demur
    from demur.io.tables import write_table

    protect(output, model)
    estimator = demur.load(model, device=device)
    if estimator.model_.modality.name == "image":
        from demur.report.sheets import check_grid_path, write_grid

        path = check_grid_path(output, count)
        write_grid(estimator.sample(count, _as_target(estimator, label), random_state=seed), path)
    else:
        write_table(estimator.sample(count, _as_target(estimator, label), seed), output)
    if output is not None:
        console.say(f"Wrote {count:,} samples to {output}.")


def _as_target(estimator: Any, text: str | None) -> Any:
    """What was typed, as the model's own label or as a number."""
    import pandas as pd

    from demur.tasks.target_column import as_classes

    if text is None:
        return None
    if hasattr(estimator, "classes_"):
        label = as_classes(pd.Series([text]), estimator.classes_).iloc[0]
        return text if label is None else label
    try:
        return float(text)
    except ValueError:
        raise InputError(f"This model predicts a number, and --y {text!r} is none.") from None

"""`demur fit`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli import arguments, console
from demur.cli.arguments import flag, option, written
from demur.cli.table_options import protect, reads_tables
from demur.errors import InputError
from demur.notices import showing

METHODS = (
    "ebde (the default), ebde-original, deep-ensemble, weight-wgd, function-wgd or feature-wgd."
)


@reads_tables
def fit(
    data: arguments.Data,
    output: Annotated[Path, written("The model file to write.")],
    target: arguments.Target = None,
    task: arguments.AskedTask = None,
    group: Annotated[str | None, option("New rows will come from other groups.", "COL")] = None,
    time: Annotated[str | None, option("New rows will come later.", "COL")] = None,
    series: Annotated[
        list[str] | None, option("With --time: forecast each series from its own past.", "COL...")
    ] = None,
    split: Annotated[
        str, option("auto keeps any groups, times and copies apart; random does not.", "HOW")
    ] = "auto",
    weight: Annotated[
        str | None, option("How much each row counts, in training and in the promises.", "COL")
    ] = None,
    class_weight: Annotated[
        str | None, option("Train on all classes equally often.", "balanced")
    ] = None,
    bounds: Annotated[
        str | None, option("The target's limits, such as 0:100 or 0:, or none.", "LOW:HIGH")
    ] = None,
    predictions: Annotated[
        list[str] | None,
        option("Train nothing, and guard the model whose outputs are in these columns.", "COL..."),
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="COL")] = None,
    reference: Annotated[
        Path | None, option("With --predictions: that model's training inputs.", "DATA")
    ] = None,
    trust_model: Annotated[
        bool, flag("--trust-model", "With --predictions: even if they seem too good, or too bad.")
    ] = False,
    method: Annotated[str | None, option(METHODS, "NAME")] = None,
    members: Annotated[int | None, option("The size of the ensemble.", "N")] = None,
    network: Annotated[
        str, option("mlp, cnn, wrn-16-4, or a pretrained encoder's hub name or folder.", "NAME")
    ] = "auto",
    size: Annotated[
        int | None, option("The resolution of images: about N × N pixels.", "N")
    ] = None,
    max_steps: Annotated[int | None, option("Training steps.", "N")] = None,
    batch_size: Annotated[int | None, option("Rows in a step.", "N")] = None,
    learning_rate: Annotated[float | None, option("The optimiser's step size.", "RATE")] = None,
    calibration_fraction: Annotated[
        float | None, option("The share of the rows set aside for the guarantees.", "SHARE")
    ] = None,
    seed: Annotated[int, option("The same seed gives the same model.", "N")] = 0,
    device: arguments.Device = "auto",
    drop_duplicates: Annotated[
        bool, flag("--drop-duplicates", "Drop rows that repeat an earlier one.")
    ] = False,
    max_stored_rows: Annotated[
        int | None, option("Keep up to N rows in the model file, and not only summaries.", "N")
    ] = None,
    variance_floor: Annotated[
        float | None, option("A member's least variance, as a share of the target's.", "SHARE")
    ] = None,
    checkpoint: Annotated[Path | None, option("A folder for the state of the run.", "DIR")] = None,
    checkpoint_every: Annotated[
        int | None, option("Steps between checkpoints. By default, one a minute.", "STEPS")
    ] = None,
    resume: Annotated[bool, flag("--resume", "Go on from the checkpoint.")] = False,
    quiet: arguments.Quiet = False,
    ignore: arguments.Ignore = None,
    number: arguments.Number = None,
    category: arguments.Category = None,
    date: arguments.Date = None,
    text: arguments.Text = None,
    *,
    reading: Any,
) -> None:
    """Train a model, and write it to one file.

    Whatever is not given is chosen from the data, and printed.
    """
    protect(output, data, *filter(None, [reference]))
    if more and series and predictions:
        raise InputError("With both --series and --predictions, repeat each for every column.")
    if more and series:
        series = [*series, *more]
        more = None
    if more and not predictions:
        raise InputError(f"Got an unexpected argument, {more[0]!r}. Only one DATA is read.")
    # The parser takes one value for an option, and hands on those that follow.
    predictions = [*(predictions or ()), *(more or ())]
    if predictions and (checkpoint or task == arguments.TaskName.novelty):
        raise InputError("--checkpoint and --task novelty do not apply to --predictions.")
    if reference and not predictions:
        raise InputError("--reference needs --predictions.")
    _check_writable(output)
    if checkpoint is None and (resume or checkpoint_every is not None):
        raise InputError("--resume and --checkpoint-every need --checkpoint DIR.")
    kinds = arguments.column_kinds(
        ignore=ignore, number=number, category=category, date=date, text=text
    )
    limits = None if bounds is None else _parse_bounds(bounds)

    from demur.data.files import open_data
    from demur.estimators.loading import ESTIMATORS
    from demur.tasks.target import check_applies

    say = console.say if not quiet else lambda message: None
    if len(predictions) > 1:
        task = task or arguments.TaskName.classification
    with showing(not quiet and console.is_first_rank()):
        X, y, chosen = open_data(data, reading).for_fitting(
            target or (), task and task.value, kinds
        )
    settings = {
        "network": network if size is None else _sized(network, size, X),
        "calibration_fraction": calibration_fraction,
        "split": split,
        "columns": kinds or None,
        "date_order": reading.date_order,
        "missing": tuple(reading.missing),
        "not_missing": tuple(reading.not_missing),
        "last_year": reading.last_year,
        "drop_duplicates": drop_duplicates,
        "device": device,
        "random_state": seed,
        "verbose": not quiet,
    }
    run: dict[str, Any] = {"groups": group, "time": time, "sample_weight": weight}
    if series:
        check_applies(chosen, series=True)
        run["series"] = series
    if predictions:
        model = ESTIMATORS["wrapped", chosen](predictions=predictions, task=chosen, **settings)
        run["reference"] = reference and open_data(reference, reading).inputs()
    else:
        model = ESTIMATORS["ensemble", chosen](**settings)
        run |= {"checkpoint": checkpoint, "checkpoint_every": checkpoint_every, "resume": resume}
    of_some_models = {
        "--trust-model": ("trust_model", trust_model or None),
        "--method": ("method", method),
        "--members": ("n_members", members),
        "--max-steps": ("max_steps", max_steps),
        "--batch-size": ("batch_size", batch_size),
        "--learning-rate": ("learning_rate", learning_rate),
        "--class-weight": ("class_weight", class_weight),
        "--max-stored-rows": ("max_stored_rows", max_stored_rows),
        "--bounds": ("bounds", limits),
        "--variance-floor": ("variance_floor", variance_floor),
    }
    for given_as, (name, value) in of_some_models.items():
        if value is not None and name not in model.get_params():
            raise InputError(
                f"{given_as} does not apply to {'--predictions' if predictions else chosen}."
            )
        if value is not None:
            model.set_params(**{name: value})
    model.fit(X, y, **run)
    if console.is_first_rank():
        model.save(output)
    say(f"Wrote {output}.")


def _sized(network: str, size: int, X: Any) -> Any:
    from demur.data.inputs import find_images
    from demur.ensemble import Pretrained
    from demur.ensemble.names import resolve_network

    settings: Any = resolve_network(network) or Pretrained()
    if not hasattr(settings, "size") or find_images(X, None) is None:
        raise InputError("--size applies to images, with a pretrained encoder, cnn or wrn.")
    return replace(settings, size=size)


def _parse_bounds(text: str) -> tuple[float | None, float | None]:
    if text == "none":
        return None, None
    try:
        low, high = (float(part) if part.strip() else None for part in text.split(":"))
    except ValueError:
        raise InputError(
            f"--bounds takes LOW:HIGH, such as 0:100 or 0:, or none; got {text!r}."
        ) from None
    return low, high


def _check_writable(output: Path) -> None:
    """Find out before training, not after."""
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")
    if output.exists() and not output.is_file():
        return
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {output}: {folder} is not a folder that you may write to.")

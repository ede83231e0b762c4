"""demur reproduce."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import console
from demur.errors import InputError
from demur.reproduce.names import EXPERIMENTS, SCALES, find_experiment
from demur.settings import check_choice

# "\b" keeps the help from joining the lines.
NAMES = "\b\n" + "\n".join(f"{name}: {summary}" for name, (_, summary) in EXPERIMENTS.items())


def reproduce(
    name: Annotated[str, typer.Argument(help=NAMES, metavar="NAME")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for the JSON, plots and finished runs.")
    ] = Path("demur-results"),
    data: Annotated[
        Path | None, typer.Option(help="Folder of data sets. Without it they are downloaded.")
    ] = None,
    scale: Annotated[
        str, typer.Option(help="paper (as published), laptop (minutes) or smoke (seconds).")
    ] = "laptop",
    search: Annotated[
        bool, typer.Option("--search", help="Choose settings on the paper's validation grids.")
    ] = False,
    steps: Annotated[
        int | None, typer.Option(min=1, help="For fashion-curves: train on up to this step.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, ...")] = "auto",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Rerun an experiment from the papers, and print the results beside the published ones.

    Finished runs are kept, so the same command goes on where it was interrupted.
    """
    check_choice("NAME", name, EXPERIMENTS)
    check_choice("--scale", scale, SCALES)
    if steps is not None and name != "fashion-curves":
        raise InputError(f"--steps is for fashion-curves. The length of {name} goes by --scale.")
    if output.is_file():
        raise InputError(f"-o takes a folder, but {output} is a file.")

    from demur.reproduce import experiment
    from demur.reproduce.lab import Lab

    lab = Lab(output, data, search=search, steps=steps, device=device, verbose=not quiet)
    results, paths = experiment.reproduce(find_experiment(name, scale), name, scale, lab)
    console.show(results)
    if not quiet:
        console.say("\n".join(f"Wrote {path}" for path in paths))

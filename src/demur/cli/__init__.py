"""The command line. Commands import what they need when they run, so `--help` is quick."""

import functools
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import demur
from demur.cli import console
from demur.cli.compare import compare
from demur.cli.demo import demo
from demur.cli.drift import drift
from demur.cli.evaluate import evaluate
from demur.cli.explain import explain
from demur.cli.export import export
from demur.cli.fit import fit
from demur.cli.info import info
from demur.cli.predict import predict
from demur.cli.renew import calibrate, update
from demur.cli.reproduce import reproduce
from demur.cli.sample import sample
from demur.cli.serve import serve
from demur.errors import DemurError, DemurWarning, is_out_of_memory
from demur.paths import user_path

BAD_INPUT = 2
_OUT_OF_MEMORY = (
    "Memory ran out. Fewer rows, columns or classes need less, and so does a fit with a lower "
    "--batch-size, fewer --members or a smaller --network."
)


def _with_user_paths(command: Callable[..., None]) -> Callable[..., None]:
    def expanded(value: object) -> object:
        if isinstance(value, list):
            return list(map(expanded, value))
        return user_path(value) if isinstance(value, Path) else value

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    return run


app = typer.Typer(
    help="Deep ensembles that predict, say how sure they are, and flag unfamiliar inputs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COMMANDS = (
    *(demo, fit, predict, evaluate, calibrate, update, drift),
    *(compare, explain, sample, info, serve, export, reproduce),
)
for command in COMMANDS:
    # Left to itself, the list of commands would cut each summary short.
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(_with_user_paths(command))


def _print_version(asked: bool) -> None:
    if asked:
        console.show(f"demur {demur.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *details: Any) -> None:
    console.say(f"Warning: {message}")


@contextmanager
def _cleaning_up_when_stopped() -> Iterator[None]:
    """Left to itself, `kill` ends Python at once, and temporary files stay behind."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [stop for stop in stops if is_main and signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


def _refuse_repeats(arguments: Sequence[str]) -> None:
    """The parser would keep the last of two columns, and quietly take the first for an input."""
    names = [argument.partition("=")[0] for argument in arguments]
    for name in ("--group", "--time", "--weight"):
        if names.count(name) > 1:
            raise DemurError(
                f"{name} takes one column, but is given {names.count(name)} times. "
                "Choose one, or join them into one column."
            )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    console.tolerate_any_encoding()
    with warnings.catch_warnings(), _cleaning_up_when_stopped():
        warnings.simplefilter("default", DemurWarning)
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            _refuse_repeats(sys.argv[1:] if arguments is None else arguments)
            app(arguments, prog_name="demur")
        except SystemExit as end:
            return int(end.code or 0)
        except BrokenPipeError:
            # As with `demur predict ... | head`. Python would complain again as it flushes.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if not (isinstance(error, DemurError | OSError) or is_out_of_memory(error)):
                raise
            print(f"Error: {console.printable(_explain(error))}", file=sys.stderr)
            return BAD_INPUT
    return 0


def _explain(error: Exception) -> str:
    if is_out_of_memory(error):
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error)

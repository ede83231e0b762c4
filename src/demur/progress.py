"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)


@contextmanager
def progress_bar(label: str, total: int, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yield `report(done, note="")`. Outside a terminal, the bar becomes a line for each tenth."""
    console = Console(stderr=True)
    if shown and (console.is_terminal or console.is_jupyter):
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        title = TextColumn("{task.description}", markup=False)
        note_column = TextColumn("{task.fields[note]}", markup=False)
        with Progress(title, *columns, note_column, console=console, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total, note="")
            yield lambda done, note="": bar.update(task, completed=done, note=note)
        return

    tenths_shown = 0

    def report(done: int, note: str = "") -> None:
        nonlocal tenths_shown
        if shown and (tenths := 10 * done // max(total, 1)) > tenths_shown:
            tenths_shown = tenths
            print(f"{label} {done:,}/{total:,} {note}".rstrip(), file=sys.stderr)

    yield report

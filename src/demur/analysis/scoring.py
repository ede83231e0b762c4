"""Assessing a file batch by batch, in flat memory."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.analysis.anomaly_maps import AnomalyMaps
from demur.analysis.overlays import OverlayFolder
from demur.data.files import Batches, DataSource
from demur.io.tables.writing import keeps_types, table_writer
from demur.notices import Notice, issue, silenced, warn
from demur.progress import progress_bar
from demur.trust.assessor import Assessor
from demur.trust.batch_check import Counts
from demur.trust.detector import UNREADABLE
from demur.trust.marks import views_of
from demur.trust.request import Request

MANY_ROWS = 5000


class Tally(NamedTuple):
    rows: int
    flagged: int
    decided: int


def score_file(
    model: Assessor,
    data: DataSource,
    output: Path | None,
    request: Request,
    verbose: bool,
    overlays: OverlayFolder | None = None,
) -> Tally:
    """Write the input's columns, then the results. Warnings speak of the file as a whole."""
    done = n_flagged = n_decided = n_unreadable = 0
    first_fault = ""
    notices: dict[Notice, None] = {}
    many = min(MANY_ROWS, model.encoder.batch_size)
    with (
        data.batches(model.encoder, keeps_types(output)) as (n_rows, batches),
        table_writer(output, n_rows) as write,
        progress_bar("Scoring", n_rows, shown=verbose and n_rows > many) as report,
    ):
        counts = _symptoms(model, batches, n_rows)
        for passed, inputs in batches():
            with silenced() as said:
                encoded = model.encoder.encode(inputs)
                results = model.assess(encoded, request, counts=counts)
            if overlays is not None and (maps := AnomalyMaps.of(model, encoded)):
                results["map"] = overlays.write(maps, done)
            notices |= dict.fromkeys(said)
            renamed = _making_room(passed.columns, results.columns)
            write(pd.concat([passed.rename(columns=renamed), results], axis=1))
            faults = results["reason"][results["ood_score"] >= UNREADABLE]
            first_fault = first_fault or next(iter(faults), "")
            n_unreadable += len(faults)
            n_flagged += int(results["is_ood"].sum())
            n_decided += int(np.sum(results.get("decided", 0)))
            report(done := done + len(results))
    for notice in notices:
        issue(notice)
    if renamed:
        changes = ", ".join(f"{old} as {new}" for old, new in renamed.items())
        warn(f"To make room for the results, input columns were renamed: {changes}.")
    if n_unreadable:
        warn(
            f"{n_unreadable:,} row(s) could not be read in full, and are flagged. "
            f"In the first, {first_fault}."
        )
    return Tally(done, n_flagged, n_decided)


def _symptoms(model: Assessor, batches: Callable[[], Batches], n_rows: int) -> Counts | None:
    """Over the whole file, so that no row's mark depends on where a batch happens to end."""
    if model.encoder.schema is None:
        return None
    counts: Counts = Counter()
    with silenced():
        for passed, inputs in batches():
            if len(passed) == n_rows:
                return None
            encoded = model.encoder.encode(inputs)
            counts += model.batch_check.count(views_of(encoded, model.output(encoded)))
    return counts


def _making_room(theirs: pd.Index, ours: pd.Index) -> dict[str, str]:
    """Results keep their names, which programs rely on; a clashing input gets a new one."""
    renamed = {}
    for name in theirs.intersection(ours):
        renamed[name] = f"input_{name}"
        while renamed[name] in theirs:
            renamed[name] = f"input_{renamed[name]}"
    return renamed

"""Marking the rows that a batch's faults concern.

A batch may be one segment of the data, in which a column is always blank, or small. That is no
fault, and the other columns show it: training rows that are like the batch in those have the
symptom too.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import ColumnView, Encoded
from demur.neighbours import nearest
from demur.notices import warn
from demur.trust.batch_check import BLANK, FRACTION, Finding
from demur.trust.reference import Reference
from demur.trust.signals.output import Output

OUTPUT = "the model's output"
N_PROBED = 64
N_SIMILAR = 4
LEFT_OVER = 0.5
"""A symptom is explained if similar rows are less than this as far off as any training rows are."""


def views_of(encoded: Encoded, output: Output | None) -> dict[str, ColumnView]:
    """The inputs' columns, and a guarded model's output as one more."""
    views = encoded.columns()
    return views if output is None else views | {OUTPUT: output.view}


def marks_for(
    findings: list[Finding], encoded: Encoded, reference: Reference | None, output: Output | None
) -> NDArray[np.object_]:
    """For each row, the reason of the first fault that concerns it, or an empty text."""
    faults = _unexplained([f for f in findings if f.column != OUTPUT], encoded, reference)
    if output is not None and not output.left_over < LEFT_OVER:
        faults += [finding for finding in findings if finding.column == OUTPUT]
    marks = np.full(len(encoded), "", object)
    for fault in reversed(faults):
        marks[fault.rows] = fault.reason
    for fault in faults:
        warn(_notice(fault))
    return marks


def _notice(fault: Finding) -> str:
    if fault.symptom == BLANK and fault.share == 1:
        return f"Column {fault.column!r} is empty in every row. Those rows are flagged."
    return f"Rows are flagged because {fault.reason}."


def _unexplained(
    findings: list[Finding], encoded: Encoded, reference: Reference | None
) -> list[Finding]:
    located = encoded.encoder.column_of_coordinates() if findings else None
    if reference is None or located is None:
        return findings
    names, columns = located
    # One failed join empties several columns, and they must not vouch for one another.
    suspects = torch.tensor([names.index(finding.column) for finding in findings])
    others = ~torch.isin(columns, suspects)
    if (text_ids := encoded.encoder.text_ids) is not None:
        others &= text_ids == 0
    if not others.any():
        return findings

    def is_explained(finding: Finding, column: Tensor) -> bool:
        rows = np.flatnonzero(finding.rows)
        some = torch.from_numpy(rows[:: -(-len(rows) // N_PROBED)])
        [points] = encoded.collect(lambda chunk: (chunk.points.float(),), some)
        known = reference.points.float()
        similar = nearest(points[:, others], known[:, others], N_SIMILAR)[1]
        own = columns == column
        distances = torch.cdist(points[:, own], known[:, own], p=1)
        return bool(distances.gather(1, similar).mean() < LEFT_OVER * distances.mean())

    pairs = zip(findings, suspects, strict=True)
    return [f for f, column in pairs if f.symptom == FRACTION or not is_explained(f, column)]

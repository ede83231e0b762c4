"""A table's schema, learnt as a fit learns it."""

import numpy as np

import demur
from demur.columns.frames import as_frame
from demur.columns.learning import TypedTable, learn_schema
from demur.columns.names import resolve_kinds
from demur.columns.notation import Notation


def infer(table, rows=None, kinds=None, date_order=None):
    frame = as_frame(table)
    typed = TypedTable.of(frame, resolve_kinds(kinds, list(frame)), Notation(date_order=date_order))
    return learn_schema(typed, np.arange(len(frame)) if rows is None else rows)


def notices_of(table, **options):
    with demur.collect_notices() as notices:
        infer(table, **options)
    return list(map(str, notices))

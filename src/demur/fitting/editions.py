"""A checkpoint resumes under the defaults that its run began with.

The plan is in the checkpoint. The split and the kinds of the columns are worked out again, so where
their rules have changed, the old ones are kept here. Edition 1 also gave no category a coordinate
beyond the usual 128.
"""

from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.schema import Schema
from demur.encoding.schema.clock import CLOCK
from demur.encoding.schema.guess import is_named_like_a_date
from demur.fitting.split import Shares, Sizes, held_out_sizes

EDITION = 2


def edition_of(checkpoint: dict[str, Any] | None) -> int:
    return EDITION if checkpoint is None else checkpoint["plan"].get("edition", 1)


def _first_sizes(n_rows: int, fraction: float | None, shares: Shares) -> tuple[int, int]:
    usual = int(np.clip(round(shares.calibration * n_rows), 20, 5000)) if n_rows >= 50 else 0
    n_calibration = usual if fraction is None else round(fraction * n_rows)
    if (n_rest := n_rows - n_calibration) < 30:
        return n_calibration, 0
    return n_calibration, int(np.clip(round(shares.validation * n_rest), 12, 2000))


SIZES: dict[int, Sizes] = {1: _first_sizes, EDITION: held_out_sizes}


def first_kinds(frame: pd.DataFrame, schema: Schema) -> dict[str, str]:
    """The kinds that edition 1 gave to columns that `schema` reads otherwise."""
    kinds = {name: "category" for name, kind in schema.others if kind == "text"}
    for column, values in zip(schema.numeric, schema.read(frame).numbers.T, strict=True):
        name, known = column.name, values[~np.isnan(values)]
        is_text, n_distinct = frame[name].dtype.kind == "O", len(np.unique(known))
        rises, falls = sorted([(np.diff(known) > 0).sum(), (np.diff(known) < 0).sum()])[::-1]
        is_one_way = (
            len(known) >= 10 and rises >= 3 and 50 * falls <= rises and len(schema.used) > 1
        )
        is_digits = frame[name].dtype.kind in "iuf"
        is_stamp = is_named_like_a_date(name) or (column.is_date and (column.unit or not is_digits))
        if is_stamp and is_one_way:
            kinds[name] = "ignore"
        elif column.is_date:
            kinds[name] = "number" if is_digits else "date"
        elif is_text and column.unit == CLOCK:
            kinds[name] = "category" if n_distinct <= 50 else "ignore"
        elif is_text and column.unit == "%" and n_distinct <= 12:
            kinds[name] = "category"
    return kinds

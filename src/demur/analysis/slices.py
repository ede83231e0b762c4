"""Coverage within each class, each group and each stretch of time, which an average can hide."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from demur.data.structure import Coded

N_PERIODS = 10
MIN_PERIOD_ROWS = 30
COLUMNS = ["by", "name", "rows", "coverage", "far_off"]


def is_far_off(failed: Any, allowed: float) -> Any:
    """Twice the failures that were allowed, and at least five points more."""
    return failed >= allowed + max(min(allowed, 0.1), 0.05) - 1e-9


def coverage_by(by: str, names: Any, covered: NDArray[np.bool_], asked: float) -> pd.DataFrame:
    """A slice is far off if its gap is large, and too large for chance among so many slices."""
    table = pd.Series(covered).groupby(names, observed=True).agg(rows="size", coverage="mean")
    missed = ((1 - table["coverage"]) * table["rows"]).round()
    by_chance = binom.sf(missed - 1, table["rows"], 1 - asked) > min(0.01, 0.05 / len(table))
    far_off = is_far_off(1 - table["coverage"], 1 - asked) & ~by_chance
    return table.assign(by=by, name=table.index.map(str), far_off=far_off)[COLUMNS].reset_index(
        drop=True
    )


def periods(times: Coded) -> pd.Categorical:
    """Stretches with about as many rows each, named by when they begin."""
    count = int(np.clip(len(times.codes) // MIN_PERIOD_ROWS, 1, N_PERIODS))
    starts = np.unique(np.quantile(times.codes, np.arange(count) / count, method="lower"))
    names = [times.name(int(start)) for start in starts]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return pd.Categorical.from_codes(np.searchsorted(starts, times.codes, side="right") - 1, names)

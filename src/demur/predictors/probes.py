"""Made-up inputs to try another model on. They hold nothing that fewer than five rows share."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from demur.microaggregation import MIN_ROWS, blurred
from demur.notices import ignoring_warnings

N_PROBES = 32
N_WORDS = 6


def made_up(parts: list[Any]) -> Any:
    """As many from each of `parts`: arrays or frames, as `inputs_from_tree` gives them."""
    rng = np.random.default_rng(0)
    count = -(-N_PROBES // len(parts))
    if isinstance(parts[0], pd.DataFrame):
        table = pd.concat([_like_table(part, rng)[:count] for part in parts], ignore_index=True)
        for name in table.select_dtypes("category"):
            counts = pd.concat([part[name] for part in parts]).value_counts()
            table[name] = table[name].cat.remove_categories(counts.index[counts < MIN_ROWS])
        return table
    return np.concatenate([_like_array(part, rng)[:count] for part in parts])


def _like_table(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({name: _column(cells, rng) for name, cells in table.items()})


def _like_array(array: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    if array.ndim == 2:
        return _like_table(pd.DataFrame(array), rng).to_numpy(array.dtype)
    parts = np.array_split(array, len(array) // MIN_ROWS)
    return np.stack([part.mean(0) for part in parts[:N_PROBES]]).astype(array.dtype)


def _column(cells: pd.Series, rng: np.random.Generator) -> pd.Series:
    """Each column is drawn on its own, from its sorted values, so that no row can be put back."""
    present = cells.dropna()
    if present.empty:
        return _drawn(cells, rng)
    counts = present.astype(str).groupby(present.astype(str).to_numpy()).transform("size")
    shared = present[counts.to_numpy() >= MIN_ROWS]
    # A model may take numbers for labels, and refuse any other.
    if cells.dtype.kind in "fiumM" and 2 * len(shared) < len(present):
        return _drawn(_blurred(present), rng)
    if shared.empty and isinstance(cells.dtype, pd.CategoricalDtype):
        return _drawn(cells.where(np.zeros(len(cells), bool)), rng)
    if shared.empty:
        return pd.Series(_texts(present.astype(str), rng)).astype(_plain_type(cells))
    return _drawn(shared, rng)


def _plain_type(cells: pd.Series) -> Any:
    return cells.dtype if isinstance(cells.dtype, pd.StringDtype) else object


def _drawn(cells: pd.Series, rng: np.random.Generator) -> pd.Series:
    order = cells.astype(str).to_numpy(str).argsort(kind="stable")
    return cells.iloc[rng.choice(order, N_PROBES)].reset_index(drop=True)


def _blurred(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "mM":
        ordered = cells.sort_values()
        runs = np.minimum(np.arange(len(cells)) // MIN_ROWS, max(len(cells) // MIN_ROWS - 1, 0))
        return ordered.groupby(runs).mean().dt.floor("s").astype(cells.dtype)
    values = blurred(cells.to_numpy(np.float64))
    return pd.Series(values if cells.dtype.kind == "f" else values.round()).astype(cells.dtype)


def _date_spellings(text: str) -> list[str]:
    # pandas warns where the text cannot have the order that it is asked to try.
    with ignoring_warnings(message="Parsing dates in"):
        guesses = [guess_datetime_format(text, dayfirst=first) for first in (False, True)]
    return [spelling for spelling in guesses if spelling]


def _texts(cells: pd.Series, rng: np.random.Generator) -> list[str]:
    """Dates and numbers if the cells spell such, or else common words in no order."""
    if (numbers := pd.to_numeric(cells, errors="coerce")).notna().all():
        return _drawn(_blurred(numbers), rng).astype(str).tolist()
    for spelling in _date_spellings(cells.iloc[0]):
        times = pd.to_datetime(cells, errors="coerce", format=spelling, utc=True)
        if times.notna().all():
            return _drawn(_blurred(times), rng).dt.strftime(spelling).tolist()
    counts = Counter(word for cell in cells for word in set(cell.split()))
    words = sorted(word for word, count in counts.items() if count >= MIN_ROWS) or [""]
    return [" ".join(rng.choice(words, N_WORDS)).strip() for _ in range(N_PROBES)]

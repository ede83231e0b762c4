"""The folds of a small data set, in which each row both trains and calibrates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from demur.data.dataset import Dataset
from demur.data.split import Shares, Split, split_dataset
from demur.microaggregation import MIN_ROWS
from demur.randomness import derive_seed

MAX_FOLDED_ROWS = 200
"""With more, setting some aside costs little, and makes the guarantees exact."""
N_FOLDS = 5
MIN_GROUPS = 3
"""One calibrates, one validates and one trains."""
MOST_VALIDATION = 0.2


def is_few(data: Dataset) -> bool:
    """Rows in time never are: a model must be judged on later rows than it learnt from."""
    originals = data.originals()
    if data.times is not None or not N_FOLDS <= len(originals) <= MAX_FOLDED_ROWS:
        return False
    return originals.groups is None or len(np.unique(originals.groups)) > MIN_GROUPS


def split_whole(data: Dataset, shares: Shares, seed: int) -> Split:
    """With no calibration rows. A fold's model and the final one validate on a like share."""
    n_rows = len(data.originals())
    validates = data.targets is not None and n_rows >= 2 * MIN_ROWS
    n_spared = int(MOST_VALIDATION * n_rows) if validates else 0
    return split_dataset(data, 0.0, shares._replace(fewest_training=n_rows - n_spared), seed)


def fold_splits(data: Dataset, shares: Shares, seed: int) -> list[Split]:
    """Each calibrates on one fold, and trains on the others."""
    folds = _folds(data, np.random.default_rng(derive_seed(seed, 7)))
    splits = []
    for fold in np.unique(folds):
        held_out = data.take(folds == fold)
        if held_out.copies is not None:
            # A row calibrates once, however often it was copied.
            held_out = held_out.take(~pd.Series(held_out.copies).duplicated().to_numpy())
        others = split_whole(data.take(folds != fold), shares, seed)
        splits.append(others._replace(calibration=replace(held_out, copies=None)))
    return splits


def _folds(data: Dataset, rng: np.random.Generator) -> NDArray[np.int64]:
    """Each row's fold, at random. Copies go with the first of them, and groups stay whole."""
    units = np.arange(len(data)) if data.groups is None else data.groups
    if data.copies is not None:
        units = pd.Series(units).groupby(data.copies).transform("first").to_numpy()
    names, codes = np.unique(units, return_inverse=True)
    return rng.permutation(len(names))[codes] % N_FOLDS

"""What the names of their folders say about images: good, or faulty."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from demur.columns.names import name_words
from demur.notices import warn
from demur.wording import listed

_GOOD = {"good", "normal", "ok", "okay", "healthy", "pass", "nominal"}
_FAULTY = {"abnormal", "anomaly", "anomalies", "anomalous", "bad", "broken", "damaged", "defect"}
_FAULTY |= {"defects", "defective", "fail", "failed", "fault", "faults", "faulty", "ng", "nok"}
_FAULTY |= {"outlier", "outliers", "reject", "rejected", "rejects"}
_NEGATIONS = {"no", "non", "not", "free", "without"}
_MASKS = {"ground_truth", "masks"}


def are_filed_as_good(items: Sequence[object]) -> NDArray[np.bool_]:
    """False in a folder that is named like faults, or that lies beside one named like good ones."""
    if not all(isinstance(item, str | os.PathLike) for item in items if item is not None):
        return np.ones(len(items), bool)
    homes = [None if item is None else Path(str(item)).absolute().parent for item in items]
    distinct = set(filter(None, homes))
    folders = {folder for home in distinct for folder in (home, *home.parents)}
    # A name above all the images, as in defects/train/, sets none apart.
    folders -= {f for f in folders if all(home.is_relative_to(f) for home in distinct)}
    sorted_in = {folder.parent for folder in folders if _says_good(folder)}
    faulty = {folder for folder in folders if _is_faulty(folder, folder.parent in sorted_in)}
    bad_homes = {home for home in distinct if not faulty.isdisjoint([home, *home.parents])}
    if not bad_homes or bad_homes == distinct:
        return np.ones(len(items), bool)
    is_good = np.array([home not in bad_homes for home in homes])
    names = sorted({folder.name for folder in faulty if faulty.isdisjoint(folder.parents)})
    warn(
        f"Left out {(~is_good).sum():,} image(s) whose folders seem to hold faults or masks, since "
        "a detector of novelty learns from good ones only. To keep them, rename the folders.",
        f"They are in {listed(names)}.",
    )
    return is_good


def _is_faulty(folder: Path, is_beside_good: bool) -> bool:
    says_good = _says_good(folder)
    if says_good is None:
        return is_beside_good or folder.name.lower() in _MASKS
    return not says_good


def _says_good(folder: Path) -> bool | None:
    """None if its name says neither."""
    words = {word.strip("0123456789") for word in name_words(folder.name)}
    if words.isdisjoint(_GOOD | _FAULTY):
        return None
    return words.isdisjoint(_FAULTY) == words.isdisjoint(_NEGATIONS)

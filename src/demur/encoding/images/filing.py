"""What the names of their folders say about images: good, or faulty."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from demur.columns.names import name_words
from demur.errors import InputError
from demur.notices import warn
from demur.wording import listed

_GOOD = {"good", "normal", "ok", "okay", "healthy", "pass", "nominal"}
_FAULTY = {"abnormal", "anomaly", "anomalies", "anomalous", "bad", "broken", "damaged", "defect"}
_FAULTY |= {"defects", "defective", "fail", "failed", "fault", "faults", "faulty", "ng", "nok"}
_FAULTY |= {"outlier", "outliers", "reject", "rejected", "rejects"}
_NEGATIONS = {"no", "non", "not", "free", "without"}
_MASKS = {"ground_truth", "masks"}
TESTS = "test"
GOOD = "good"


def is_inspection_set(folder: Path) -> bool:
    """Whether it is in the layout of MVTec AD."""
    trained = [own.name for own in (folder / "train").glob("[!._@]*") if own.is_dir()]
    return trained == [GOOD] and (folder / TESTS).is_dir()


def are_filed_as_good(items: Sequence[object]) -> NDArray[np.bool_]:
    """Which images a fit may learn from. It warns of the others."""
    is_good, names = _filing(items)
    if names:
        warn(
            f"Left out {(~is_good).sum():,} image(s) whose folders seem to hold faults, masks or "
            "tests, since a detector of novelty learns from good ones only. To keep them, rename "
            "the folders.",
            f"They are in {listed(names)}.",
        )
    return is_good


def refuse_filed_faults(items: Sequence[object]) -> None:
    """They would raise the alarm's threshold until it missed their like."""
    paths = (Path(item) for item in items if isinstance(item, str | os.PathLike))
    homes = {path.absolute().parent for path in paths}
    # Unlike in a fit, a folder of faults counts even if it is the only one.
    tested = {home for home in homes if home.parent.name == TESTS}
    alone = {home.name for home in tested if _is_faulty(home, (home.parent / GOOD).is_dir())}
    alone |= {home.name for home in homes if _says_good(home) is False}
    if names := _filing(items)[1] or sorted(alone):
        raise InputError(
            f"The images in {listed(names)} seem to be faulty. Give only good ones, or rename the "
            "folders."
        )


def _filing(items: Sequence[object]) -> tuple[NDArray[np.bool_], list[str]]:
    """Which images are good, and the folders of the others.

    Those are named like faults, or lie beside one named like good ones, or hold the tests of an
    inspection set whose training images are among the `items`.
    """
    all_good = np.ones(len(items), bool), list[str]()
    if not all(isinstance(item, str | os.PathLike) for item in items if item is not None):
        return all_good
    homes = [None if item is None else Path(str(item)).absolute().parent for item in items]
    distinct = set(filter(None, homes))
    folders = {folder for home in distinct for folder in (home, *home.parents)}
    # A name above all the images, as in defects/train/, sets none apart.
    folders -= {f for f in folders if all(home.is_relative_to(f) for home in distinct)}
    sorted_in = {folder.parent for folder in folders if _says_good(folder)}
    faulty = {folder for folder in folders if _is_faulty(folder, folder.parent in sorted_in)}
    roots = {home.parent.parent for home in distinct if home.parts[-2:] == ("train", GOOD)}
    faulty |= {root / TESTS for root in roots if is_inspection_set(root)} & folders
    bad_homes = {home for home in distinct if not faulty.isdisjoint([home, *home.parents])}
    if not bad_homes or bad_homes == distinct:
        return all_good
    is_good = np.array([home not in bad_homes for home in homes])
    return is_good, sorted({folder.name for folder in faulty if faulty.isdisjoint(folder.parents)})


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

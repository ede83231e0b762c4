"""Folders in the layout of MVTec AD: train/good, test/good, test/KIND and ground_truth/KIND."""

from pathlib import Path
from typing import NamedTuple

from demur.encoding.images.filing import GOOD, TESTS, is_inspection_set
from demur.paths import user_path

MASKS = "ground_truth"


class TestSets(NamedTuple):
    good: Path
    faulty: list[Path]
    masks: Path | None


def tests_in(path: Path) -> TestSets | None:
    """If `path` is such a folder, or its folder of tests."""
    path = user_path(path)
    tests = path / TESTS if is_inspection_set(path) else path
    if tests.resolve().name != TESTS or not (tests / GOOD).is_dir():
        return None
    kinds = (own for own in sorted(tests.iterdir()) if own.is_dir() and own.name[0] not in "._@")
    masks = tests.resolve().parent / MASKS
    faulty = [own for own in kinds if own.name != GOOD and any(own.iterdir())]
    return TestSets(tests / GOOD, faulty, masks if faulty and masks.is_dir() else None)

"""Which rows train, which validate, and which calibrate. The last two should differ from the first
as new rows will: by chance alone, by being later, or by coming from other groups."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import beta

from demur.data.dataset import Dataset
from demur.errors import InputError
from demur.microaggregation import MIN_ROWS
from demur.notices import note
from demur.randomness import derive_seed
from demur.tasks.target import CLASSIFICATION, NOVELTY

MIN_TRAINING_ROWS = 30
"""Nothing is set aside from these, so that one more row never leaves fewer to train on."""

CALIBRATION_ROWS = (20, 5000)
"""At least enough for a 5% false-alarm rate, and no more than precision calls for."""

POWERFUL_ROWS = 99
"""With 20 to 38 calibration rows, a 5% alarm's threshold is their single strangest score, which
one odd row sets. With this many it is the fifth strangest."""

ROWS_OF_A_CLASS = 100
WORTH_OF_WEIGHTS = 40
"""Weighted calibration rows should tell as much as so many that count alike."""
MAX_CALIBRATION_ROWS = 50_000
AMPLE_ROWS = 300
VALIDATION_ROWS = (12, 2000)
MAX_VALIDATION_ROWS = 20_000
CALIBRATION_GROUPS = 19
VALIDATION_GROUPS = 3


class Shares(NamedTuple):
    calibration: float
    validation: float
    most_calibration: float
    """What a small set may give up for the alarm's power."""
    fewest_rows: int = 0
    """So many calibrate in any case."""
    fewest_training: int = MIN_TRAINING_ROWS
    large_validation: float = 0.0
    """The share that validates in a large set, where that is more than the usual most."""

    def most_validation(self, n_rows: int) -> int:
        return int(np.clip(self.large_validation * n_rows, VALIDATION_ROWS[1], MAX_VALIDATION_ROWS))


class Split(NamedTuple):
    training: Dataset
    validation: Dataset
    calibration: Dataset


def held_out_sizes(n_rows: int, fraction: float | None, shares: Shares) -> tuple[int, int]:
    """How many rows calibrate, and how many validate."""
    if fraction is not None:
        n_calibration = round(fraction * n_rows)
    else:
        usual = int(np.clip(round(shares.calibration * n_rows), *CALIBRATION_ROWS))
        affordable = int(min(shares.most_calibration * n_rows, POWERFUL_ROWS))
        n_calibration = min(max(usual, affordable), max(n_rows - MIN_TRAINING_ROWS, 0))
        n_calibration = max(n_calibration, shares.fewest_rows)
    n_rest = n_rows - n_calibration
    limits = VALIDATION_ROWS[0], shares.most_validation(n_rest)
    n_validation = int(np.clip(round(shares.validation * n_rest), *limits))
    return n_calibration, min(n_validation, max(n_rest - shares.fewest_training, 0))


@dataclass(frozen=True)
class Splitter(ABC):
    calibration_fraction: float | None
    shares: Shares

    def split(self, data: Dataset, seed: int) -> Split:
        """Each part comes in a random order, because a model stores the first of its rows."""
        rng = np.random.default_rng(seed)
        shuffled = data.take(rng.permutation(len(data)))
        parts = self._parts(shuffled.originals(), rng)
        if shuffled.copies is not None:
            codes = pd.factorize(shuffled.copies)[0]
            # A row calibrates once, however often it was copied.
            is_spare = pd.Series(codes).duplicated().to_numpy() & (parts[codes] == 2)
            parts = np.where(is_spare, -1, parts[codes])
        split = Split(*(shuffled.take(parts == part) for part in range(3)))
        if len(split.training) < 2:
            aside = len(split.calibration)
            raise InputError(
                f"Training needs at least 2 rows, but has n_samples={len(split.training)}"
                + (f" after {aside} are set aside for calibration." if aside else ".")
            )
        return split

    def _sizes(self, count: int) -> tuple[int, int]:
        return held_out_sizes(count, self.calibration_fraction, self.shares)

    @abstractmethod
    def _parts(self, shuffled: Any, rng: np.random.Generator) -> NDArray[np.int64]:
        """For each row, the position of its part in a `Split`."""


def _labels(count: int, n_calibration: int, n_validation: int) -> NDArray[np.int64]:
    return np.repeat([2, 1, 0], [n_calibration, n_validation, count - n_calibration - n_validation])


class RandomSplitter(Splitter):
    """Uniformly at random. Stratifying would make calibration rows unlike new ones."""

    def _parts(self, shuffled: Dataset, rng: np.random.Generator) -> NDArray[np.int64]:
        return _labels(len(shuffled), *self._sizes(len(shuffled)))


class TimeSplitter(Splitter):
    """The latest rows calibrate, and those before them validate. Rows of one time stay together."""

    def _parts(self, shuffled: Any, rng: np.random.Generator) -> NDArray[np.int64]:
        _, from_last, counts = np.unique(-shuffled.times, return_inverse=True, return_counts=True)
        if len(counts) < 3:
            raise InputError(
                f"time has only {len(counts)} different value(s). Training, validating and "
                "calibrating on ever later rows needs 3."
            )
        n_times: list[int] = []
        for wanted, n_spared in zip(self._sizes(len(shuffled)), (2, 1), strict=True):
            totals = counts[sum(n_times) : -n_spared].cumsum()
            # A last period that has only begun is too little, however near it comes.
            too_few = int((totals[:-1] < min(wanted, CALIBRATION_ROWS[0])).sum())
            if not wanted:
                n_times.append(0)
                continue
            n_times.append(max(int(np.abs(totals - wanted).argmin()), too_few) + 1)
        return _labels(len(counts), *n_times)[from_last]


class GroupSplitter(Splitter):
    """Whole groups at random. The guarantees count groups, not rows, so more of them calibrate."""

    def _parts(self, shuffled: Any, rng: np.random.Generator) -> NDArray[np.int64]:
        names, codes = np.unique(shuffled.groups, return_inverse=True)
        if (count := len(names)) < 3:
            raise InputError(
                f"groups has only {count} different value(s). Training, validating and "
                "calibrating on different groups needs 3, and a 5% false-alarm rate about 50."
            )
        n_calibration = self._sizes(count)[0]
        if self.calibration_fraction is None:
            n_calibration = max(n_calibration, min(count // 3, CALIBRATION_GROUPS))
        elif self.calibration_fraction:
            n_calibration = int(np.clip(n_calibration, 1, count - 2))
        n_rest = count - n_calibration
        fewest = int(np.clip(n_rest // 5, 1, VALIDATION_GROUPS))
        n_validation = int(
            np.clip(
                round(self.shares.validation * n_rest), fewest, self.shares.most_validation(n_rest)
            )
        )
        return rng.permutation(_labels(count, n_calibration, n_validation))[codes]


def shares_for(data: Dataset, task: str, usual: Shares) -> Shares:
    """With more calibration rows, where the `usual` ones would promise too little."""
    if data.groups is not None:
        return usual
    weights = data.weights
    data = data.originals()
    n_rows = len(data)
    wanted = [0]
    if task == NOVELTY:
        # Without calibration rows it could flag nothing.
        wanted.append(min(n_rows // 3, n_rows - MIN_ROWS, CALIBRATION_ROWS[0]))
    if data.series is not None:
        # The linear forecast needs few rows, and the promises need these.
        wanted.append(min(n_rows // 2, CALIBRATION_ROWS[0]))
    if task == CLASSIFICATION:
        counts = pd.Series(data.targets).value_counts()
        for count in counts[usual.calibration * counts >= MIN_ROWS].tail(1):
            share = min(ROWS_OF_A_CLASS / count, usual.calibration)
            wanted.append(min(round(share * n_rows), MAX_CALIBRATION_ROWS))
    if weights is not None:
        weights = weights / weights.max()
        worth = weights.mean() ** 2 / np.square(weights).mean()
        most = min(n_rows // 3, max(n_rows - MIN_TRAINING_ROWS, 0), MAX_CALIBRATION_ROWS)
        wanted.append(min(round(WORTH_OF_WEIGHTS / worth), most))
    return usual._replace(fewest_rows=max(wanted))


def split_dataset(data: Dataset, fraction: float | None, shares: Shares, seed: int) -> Split:
    splitter: type[Splitter] = RandomSplitter
    if data.groups is not None:
        splitter = GroupSplitter
    elif data.times is not None:
        splitter = TimeSplitter
    return splitter(fraction, shares).split(data, derive_seed(seed, 0))


def advise_on_calibration(split: Split) -> None:
    """Say what the calibration part can promise, and what more of it would buy."""
    part = split.calibration
    if not len(part):
        note("No rows were set aside for calibration: alarms and intervals need `calibrate`.")
        return
    count = len(part)
    unit = "rows"
    if part.groups is not None:
        counts = [len(np.unique(np.asarray(each.groups))) for each in split]
        note(
            "Whole groups were kept apart: {} train, {} validate and {} calibrate.".format(*counts)
        )
        count = counts[2]
        unit = "groups"
    if part.times is not None:
        note(
            "The latest rows calibrate. The promises hold for later ones only while nothing "
            "drifts, so feed outcomes back with `update`."
        )
    advise_on_count(count, unit)


def advise_on_count(count: int, unit: str) -> None:
    """Of the rows or the groups that calibrate."""
    if count < CALIBRATION_GROUPS:
        note(
            f"{count} calibration {unit} promise a false-alarm rate no lower than "
            f"{1 / (count + 1):.0%}, and a coverage no higher than {count / (count + 1):.0%}. "
            f"A rate of 5% needs {CALIBRATION_GROUPS}: pass more to `calibrate`."
        )
    elif unit == "rows" and count < AMPLE_ROWS:
        note(
            f"With {count} calibration rows, an alarm set to 5% will flag {_likely_rates(count)} "
            f"of ordinary rows, and the fewer it flags, the more it misses. {AMPLE_ROWS} rows "
            f"would make that {_likely_rates(AMPLE_ROWS)}: pass more to `calibrate`, which needs "
            "no training."
        )


def _likely_rates(n_rows: int) -> str:
    """The middle 80% of one model's false-alarm rate, over calibration sets."""
    rank = (n_rows + 1) // 20
    return "{:.1%} to {:.1%}".format(*beta.ppf([0.1, 0.9], rank, n_rows + 1 - rank))


def known_rows(split: Split, seed: int) -> Dataset:
    """The rows that an encoder learns from. A model stores the first of them, in this order.

    Copies count once, or five of them would pass for five people's rows.
    """
    training = split.training.originals()
    if len(training.reference):
        rng = np.random.default_rng(derive_seed(seed, 5))
        rows = rng.permutation(np.concatenate([training.reference, training.rows]))
        return Dataset(training.inputs, rows)
    if training.targets is None:
        # Novelty detection needs its validation rows only to set the signals' scales.
        return split.training.joined(split.validation).originals()
    return training

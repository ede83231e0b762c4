"""Which rows train, which validate, and which calibrate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.errors import InputError
from demur.fitting.sample import Sample

CALIBRATION_ROWS = (20, 5000)
"""At least enough for a 5% false-alarm rate, and no more than precision calls for."""

VALIDATION_ROWS = (12, 2000)
MIN_ROWS_TO_CALIBRATE = 50
MIN_ROWS_TO_VALIDATE = 30


class Split(NamedTuple):
    training: Sample
    validation: Sample
    calibration: Sample


@dataclass(frozen=True)
class RandomSplitter:
    """Uniformly at random. Stratifying would make calibration rows unlike new ones."""

    calibration_fraction: float | None
    shares: tuple[float, float]

    def sizes(self, n_rows: int) -> tuple[int, int]:
        """How many rows calibrate, and how many validate."""
        if self.calibration_fraction is not None:
            n_calibration = round(self.calibration_fraction * n_rows)
        elif n_rows >= MIN_ROWS_TO_CALIBRATE:
            n_calibration = int(np.clip(round(self.shares[0] * n_rows), *CALIBRATION_ROWS))
        else:
            n_calibration = 0
        n_rest = n_rows - n_calibration
        if n_rest < 2:
            aside = f" after {n_calibration} are set aside for calibration" if n_calibration else ""
            raise InputError(f"Training needs at least 2 rows, but has n_samples={n_rest}{aside}.")
        if n_rest < MIN_ROWS_TO_VALIDATE:
            return n_calibration, 0
        return n_calibration, int(np.clip(round(self.shares[1] * n_rest), *VALIDATION_ROWS))

    def split(self, sample: Sample, seed: int) -> Split:
        order = np.random.default_rng(seed).permutation(len(sample))
        calibration, validation, training = np.split(order, np.cumsum(self.sizes(len(sample))))
        return Split(sample.take(training), sample.take(validation), sample.take(calibration))

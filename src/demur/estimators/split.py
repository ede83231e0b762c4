"""Which rows train, which validate, and which calibrate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError

CALIBRATION_SHARE = 0.15
CALIBRATION_ROWS = (20, 5000)
"""At least enough for a 5% false-alarm rate, and no more than precision calls for."""

VALIDATION_SHARE = 0.1
VALIDATION_ROWS = (12, 2000)
MIN_ROWS_TO_CALIBRATE = 50
MIN_ROWS_TO_VALIDATE = 30


class Split(NamedTuple):
    training: NDArray[np.int64]
    validation: NDArray[np.int64]
    calibration: NDArray[np.int64]


def split_rows(
    n_rows: int,
    calibration_fraction: float | None,
    seed: int,
    shares: tuple[float, float] = (CALIBRATION_SHARE, VALIDATION_SHARE),
) -> Split:
    """A uniformly random split. Stratifying would make calibration rows unlike new ones."""
    if calibration_fraction is not None:
        n_calibration = round(calibration_fraction * n_rows)
    elif n_rows >= MIN_ROWS_TO_CALIBRATE:
        n_calibration = int(np.clip(round(shares[0] * n_rows), *CALIBRATION_ROWS))
    else:
        n_calibration = 0
    n_rest = n_rows - n_calibration
    if n_rest < 2:
        raise InputError(
            f"Training needs at least 2 rows, but has n_samples={n_rest}"
            + (f" after {n_calibration} are set aside for calibration." if n_calibration else ".")
        )
    n_validation = int(np.clip(round(shares[1] * n_rest), *VALIDATION_ROWS))
    n_validation *= n_rest >= MIN_ROWS_TO_VALIDATE
    order = np.random.default_rng(seed).permutation(n_rows)
    calibration, validation, training = np.split(order, np.cumsum([n_calibration, n_validation]))
    return Split(training, validation, calibration)

"""Telling whether rows that should be new were trained on."""

import torch
from scipy.stats import fisher_exact
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.notices import warn
from demur.randomness import seeded
from demur.trust.stored import TrainingRows

N_PROBED = 500
SIGNIFICANCE = 1e-3
TOLERANCE = 1e-5
"""Per coordinate. An embedding's last digits depend on its batch."""

NO_GUARANTEE = (
    "It fits those better than new ones, so calibrated on them, it covers too little and flags too "
    "much. Calibrate again, on rows that took no part in the fit."
)


def warn_of_training_rows(
    stored: TrainingRows | None, encoded: Encoded, rows: Tensor, consequence: str
) -> bool:
    """Whether more of `rows` are among the `stored` training rows than new ones would be.

    Some data repeats itself, so the measure is how often stored rows equal each other.
    """
    if stored is None or len(stored.points) < 2 or not len(rows):
        return False
    bank = stored.points
    rows = _some(rows)
    tolerance = TOLERANCE * bank.shape[1] ** 0.5
    [distances] = encoded.collect(
        lambda chunk: (stored.index.nearest(chunk.points, 1)[0][:, 0],), rows
    )
    if not (n_found := int((distances <= tolerance).sum())):
        return False
    repeats = stored.index.nearest(_some(bank), 2)[0][:, 1] <= tolerance
    counts = [[n_found, len(rows) - n_found], [int(repeats.sum()), int((~repeats).sum())]]
    if fisher_exact(counts, alternative="greater").pvalue > SIGNIFICANCE:
        return False
    share = n_found / len(rows)
    noun = encoded.encoder.noun
    warn(f"At least {share:.0%} of these {noun} are training {noun} of this model. {consequence}")
    return True


def _some(values: Tensor) -> Tensor:
    return values[torch.randperm(len(values), generator=seeded(0))[:N_PROBED]]

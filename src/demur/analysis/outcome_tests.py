"""Have a batch's targets been covered and predicted as well as the calibration rows' were?"""

from typing import NamedTuple

import torch
from scipy.stats import t as student
from torch import Tensor

from demur.notes import number
from demur.tasks import Prediction
from demur.trust.assessor import Assessor
from demur.trust.dependence import design_effect
from demur.trust.metrics import chance_of_failures


class Check(NamedTuple):
    column: str
    p_value: float
    effect_size: float
    change: str


def outcome_checks(
    model: Assessor, prediction: Prediction, y: Tensor, units: Tensor | None, coverage: float
) -> tuple[float, list[Check]]:
    """The coverage reached, and one-sided tests. Rows in time come oldest first."""
    calibration, task = model.calibrated(), model.task
    scale = calibration.conformity
    coverage = min(coverage, 1 - scale.smallest)
    missed = ~task.covered(prediction, y, scale.threshold(coverage))
    share, reached = float(missed.double().mean()), 1 - float(missed.double().mean())
    n_new, n_old = calibration.effective_sizes(missed, units, coverage)
    change = f"{reached:.0%} of the targets are covered, where {coverage:.0%} is promised"
    p_value = chance_of_failures(share, 1 - coverage, n_new, n_old)
    checks = [Check("(coverage)", p_value, max(coverage - reached, 0), change)]
    if "loss" not in calibration.rows:
        return reached, checks

    # Mann and Whitney's test, which one wild error cannot sway.
    old, new = calibration.rows["loss"], task.loss(prediction, y)
    ranked = old.sort().values
    old_ranks, new_ranks = (_ranks(losses, ranked) for losses in (old, new))
    effect = calibration.design_effect(old_ranks)
    n_old = len(old) / effect
    n_new = max(len(new) / max(effect, design_effect(new_ranks, calibration.structure, units)), 1)
    excess = float(new_ranks.mean()) - 0.5
    p_value = student.sf(excess / ((1 / n_old + 1 / n_new) / 12) ** 0.5, max(n_old - 1, 1))
    change = (
        f"the {task.wording.loss} is {number(float(new.mean()))}, was {number(float(old.mean()))}"
    )
    return reached, [*checks, Check("(error)", float(p_value), max(2 * excess, 0), change)]


def _ranks(losses: Tensor, ranked: Tensor) -> Tensor:
    below, up_to = (torch.searchsorted(ranked, losses, right=side) for side in (False, True))
    return (below + up_to).double() / (2 * len(ranked))

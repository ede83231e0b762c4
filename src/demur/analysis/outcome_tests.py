"""Have a batch's targets been covered and predicted as well as the calibration rows' were?"""

from typing import NamedTuple, cast

import torch
from scipy.stats import t as student
from torch import Tensor

from demur.tasks.conformity import Conformity
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.trust.assessor import Assessor
from demur.trust.dependence import design_effect
from demur.trust.metrics import chance_of_failures
from demur.wording import number


class Check(NamedTuple):
    column: str
    p_value: float
    effect_size: float
    change: str


def outcome_checks(
    model: Assessor, prediction: Prediction, y: Tensor, groups: Tensor | None, coverage: float
) -> tuple[float, list[Check]]:
    """The coverage reached, and one-sided tests. Rows in time come oldest first."""
    calibration = model.calibrated()
    target = cast(Target, model.target)
    scale = calibration.conformity
    coverage = min(coverage, 1 - scale.smallest)
    missed = ~cast(Conformity, model.conformity).covers(prediction, y, scale.threshold(coverage))
    share = float(missed.double().mean())
    reached = 1 - float(missed.double().mean())
    n_new, n_old = calibration.effective_sizes(missed, groups, coverage)
    change = f"{reached:.0%} of the targets are covered, where {coverage:.0%} is promised"
    p_value = chance_of_failures(share, 1 - coverage, n_new, n_old)
    checks = [Check("(coverage)", p_value, max(coverage - reached, 0), change)]
    if "loss" not in calibration.rows:
        return reached, checks

    # Mann and Whitney's test, which one wild error cannot sway.
    old = calibration.rows["loss"]
    new = target.loss(prediction, y)
    ranked = old.sort().values
    old_ranks, new_ranks = (_ranks(losses, ranked) for losses in (old, new))
    effect = calibration.design_effect(old_ranks)
    n_old = len(old) / effect
    n_new = max(
        len(new) / max(effect, design_effect(new_ranks, groups, calibration.in_time_order)), 1
    )
    excess = float(new_ranks.mean()) - 0.5
    p_value = student.sf(excess / ((1 / n_old + 1 / n_new) / 12) ** 0.5, max(n_old - 1, 1))
    change = (
        f"the {target.loss_name} is {number(float(new.mean()))}, was {number(float(old.mean()))}"
    )
    return reached, [*checks, Check("(error)", float(p_value), max(2 * excess, 0), change)]


def _ranks(losses: Tensor, ranked: Tensor) -> Tensor:
    below, up_to = (torch.searchsorted(ranked, losses, right=side) for side in (False, True))
    return (below + up_to).double() / (2 * len(ranked))

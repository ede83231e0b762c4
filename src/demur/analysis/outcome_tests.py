"""Have a batch's targets been covered and predicted as well as the calibration rows' were?

And does a guarded model still answer as it did?
"""

import math
from typing import NamedTuple, cast

import torch
from scipy.stats import t as student
from torch import Tensor

from demur.tasks.conformity import Conformity
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.trust.assessor import Assessor
from demur.trust.batch_check import SIGNIFICANCE
from demur.trust.calibration import Calibration
from demur.trust.dependence import design_effect
from demur.trust.marks import OUTPUT
from demur.trust.metrics import chance_of_failures
from demur.trust.signals.output import Output
from demur.wording import number

HARMLESS = 0.1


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
    missed = ~cast(Conformity, model.conformity).covers(prediction, y, scale.bound(coverage))
    share = float(missed.double().mean())
    reached = 1 - float(missed.double().mean())
    n_new, n_old = calibration.effective_sizes(missed, groups, coverage)
    change = f"{reached:.0%} of the targets are covered, where {coverage:.0%} is promised"
    p_value = chance_of_failures(share, 1 - coverage, n_new, n_old)
    checks = [Check("(coverage)", p_value, max(coverage - reached, 0), change)]
    if "loss" not in calibration.rows:
        return reached, checks

    old = calibration.rows["loss"]
    new = target.loss(prediction, y)
    change = (
        f"the {target.loss_name} is {number(float(new.mean()))}, was {number(float(old.mean()))}"
    )
    return reached, [*checks, Check("(error)", *_rise(calibration, old, new, groups), change)]


def output_checks(model: Assessor, output: Output | None, groups: Tensor | None) -> list[Check]:
    """Whether a guarded model's outputs are further from what their inputs suggest than before."""
    calibration = model.calibrated()
    if output is None or "deviation" not in calibration.rows:
        return []
    if findings := model.batch_check.findings({OUTPUT: output.view}, None):
        return [Check("(model output)", SIGNIFICANCE, findings[0].share, findings[0].reason)]
    old = calibration.rows["deviation"]
    # A row with no output is as far off as can be.
    new = output.deviations.masked_fill(output.values.isnan().any(1), math.inf)
    # An output that follows its inputs closely may move a little without harm.
    old, new = (part.clamp_min(HARMLESS) for part in (old, new))
    far = [float((part > 1).double().mean()) for part in (new, old)]
    change = "far from what the inputs suggest in {:.0%} of rows, was {:.0%}".format(*far)
    return [Check("(model output)", *_rise(calibration, old, new, groups), change)]


def _rise(
    calibration: Calibration, old: Tensor, new: Tensor, groups: Tensor | None
) -> tuple[float, float]:
    """The p-value and the effect size of Mann and Whitney's test, which no wild row can sway."""
    ranked = old.sort().values
    old_ranks, new_ranks = (_ranks(values, ranked) for values in (old, new))
    effect = calibration.design_effect(old_ranks)
    n_old = len(old) / effect
    n_new = max(
        len(new) / max(effect, design_effect(new_ranks, groups, calibration.in_time_order)), 1
    )
    excess = float(new_ranks.mean()) - 0.5
    p_value = student.sf(excess / ((1 / n_old + 1 / n_new) / 12) ** 0.5, max(n_old - 1, 1))
    return float(p_value), max(2 * excess, 0)


def _ranks(losses: Tensor, ranked: Tensor) -> Tensor:
    below, up_to = (torch.searchsorted(ranked, losses, right=side) for side in (False, True))
    return (below + up_to).double() / (2 * len(ranked))

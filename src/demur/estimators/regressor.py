"""The estimator for one numeric target, or several."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from demur.estimators.base import assessor_of
from demur.estimators.ensemble import EnsembleEstimator
from demur.tasks.intervals import Intervals
from demur.tasks.joint_intervals import JointIntervals
from demur.tasks.target import REGRESSION, Target
from demur.torch_settings import in_standard_torch


@dataclass(eq=False, repr=False, kw_only=True)
class EnsembleRegressor(RegressorMixin, EnsembleEstimator):
    __doc__ = f"""{EnsembleEstimator.__doc__}\
    bounds: (lowest, highest) that a prediction or an interval may reach, either of them None.
            By default (0, None) if no target is negative. (None, None) sets none.
        variance_floor: The least variance that a member predicts, as a share of the target's. By
            default 1e-6. Raise it for a target without noise.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> result = model.assess(X[300:], coverage=0.9)
        >>> bool(y[300:].between(result.lower, result.upper).mean() > 0.8)
        True
    """
    task = REGRESSION
    bounds: tuple[float | None, float | None] | None = None
    variance_floor: float | None = None

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The R² of the predictions, on the rows that have a target."""
        return self._score(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean prediction, and if asked, the standard deviation of their mixture.

        For several targets, each is [n_inputs, n_targets].
        """
        prediction = self._predict(X)
        model = assessor_of(self)
        means = cast(Target, model.target).decode(prediction)
        if not return_std:
            return means
        intervals = cast(Intervals | JointIntervals, model.conformity)
        marginals = intervals.marginals(prediction, prediction.value)
        deviations = [own.deviation.numpy() * part.target.scale for part, own, _ in marginals]
        return means, np.stack(deviations, 1).reshape(means.shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @in_standard_torch
    def predict_quantiles(self, X: Any, quantiles: Any) -> NDArray[np.float64]:
        """Calibrated quantiles of each input's target: [n_inputs, n_quantiles].

        On average over new rows, at least q of the targets are at or below a quantile q ≥ 0.5, and
        at least 1 − q at or above a lower one.
        """
        return assessor_of(self).quantiles(self._predict(X), quantiles)

"""The estimator for a numeric target."""

from typing import Any, cast

from sklearn.base import RegressorMixin

from demur.estimators.base import assessor_of
from demur.estimators.ensemble import EnsembleEstimator
from demur.tasks import Regression


class EnsembleRegressor(RegressorMixin, EnsembleEstimator):
    __doc__ = EnsembleEstimator.__doc__
    task_type = Regression

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean prediction, and if asked, the standard deviation of their mixture."""
        prediction, task = self._predict(X), cast(Regression, assessor_of(self).task)
        mean = task.decode(prediction.value).numpy()
        return (mean, task.deviation(prediction).numpy() * task.scale) if return_std else mean

"""The estimator for a numeric target."""

from typing import Any

from sklearn.base import RegressorMixin

from demur.estimators.base import EnsembleEstimator
from demur.estimators.tasks import Regression


class EnsembleRegressor(RegressorMixin, EnsembleEstimator):
    __doc__ = EnsembleEstimator.__doc__
    _task_type = Regression

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean prediction, and if asked, the standard deviation of their mixture."""
        mean, aleatoric, epistemic = self._summarise(X)
        task = self._model.task
        assert isinstance(task, Regression)
        if not return_std:
            return task.target.decode(mean)
        return task.target.decode(mean), (aleatoric + epistemic).sqrt().numpy() * task.target.scale

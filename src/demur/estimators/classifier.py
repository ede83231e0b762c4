"""The estimator for classes."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from demur.estimators.base import assessor_of
from demur.estimators.ensemble import EnsembleEstimator
from demur.tasks import Classification


class EnsembleClassifier(ClassifierMixin, EnsembleEstimator):
    __doc__ = EnsembleEstimator.__doc__
    task_type = Classification

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels as they were given, in the order of `predict_proba`'s columns."""
        return cast(Classification, assessor_of(self).task).labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The members' mean probabilities, temperature-scaled: [n_inputs, n_classes]."""
        return self._predict(X).value.numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each input."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

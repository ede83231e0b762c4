"""The estimator for classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from demur.estimators.base import assessor_of
from demur.estimators.ensemble import EnsembleEstimator
from demur.tasks.classes import Classes
from demur.tasks.target import CLASSIFICATION


@dataclass(eq=False, repr=False, kw_only=True)
class EnsembleClassifier(ClassifierMixin, EnsembleEstimator):
    __doc__ = f"""{EnsembleEstimator.__doc__}\
    class_weight: "balanced", or a weight for each label. Training then draws rows by it, so the
            probabilities are those of a world with that mix of classes.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleClassifier(max_steps=50, random_state=0).fit(X[1:], y[1:])
        >>> model.assess(X[:1])[["prediction", "label_set"]]
           prediction label_set
        0           0       [0]
    """
    task = CLASSIFICATION
    class_weight: str | Mapping[Any, float] | None = None

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels as they were given, in the order of `predict_proba`'s columns."""
        return cast(Classes, assessor_of(self).target).labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The members' mean probabilities, temperature-scaled: [n_inputs, n_classes]."""
        return self._predict(X).value.numpy()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of the predictions, on the rows that have a target."""
        return self._score(X, y, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each input."""
        return self._decoded(X)

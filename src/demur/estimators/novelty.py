"""The estimator for data without a target."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from demur.encoding.space import InputSpace
from demur.estimators.base import assessor_of, rate_for
from demur.estimators.ensemble import EnsembleEstimator
from demur.notices import warn
from demur.settings import check_range
from demur.tasks.target import NOVELTY
from demur.torch_settings import in_standard_torch
from demur.trust.detector import UNREADABLE


@dataclass(eq=False, repr=False, kw_only=True)
class NoveltyDetector(OutlierMixin, EnsembleEstimator):
    __doc__ = f"""Flags inputs that are unlike the good examples it was fitted on.

    Args:{str(EnsembleEstimator.__doc__).partition("Args:")[2]}\
    false_alarm_rate: The share of ordinary inputs that `predict` may call outliers, and the
            default for `assess`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> detector = demur.NoveltyDetector(max_steps=50, random_state=0).fit(X[1:])
        >>> print(detector.assess(X[:1].assign(bmi=5)).reason[0])
        bmi = 5 (similar training rows: ...)
    """
    task = NOVELTY
    false_alarm_rate: float = 0.05

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        series: Any = None,
        sample_weight: Any = None,
        space: InputSpace | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
    ) -> Self:
        """Learn from good examples: a table, texts, images or tensors. `y` is ignored.

        The other arguments are those of `EnsembleClassifier.fit`.
        """
        check_range("false_alarm_rate", self.false_alarm_rate, 0, 1, ends="()")
        return super().fit(
            X,
            None,
            groups=groups,
            time=time,
            series=series,
            sample_weight=sample_weight,
            space=space,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            resume=resume,
        )

    def assess(
        self, X: Any, false_alarm_rate: float | None = None, *more: Any, **options: Any
    ) -> pd.DataFrame:
        """A row for each input: `ood_score`, `ood_p_value`, `is_ood` and `reason`.

        On average over new inputs drawn like the old, at most `false_alarm_rate` are flagged.
        """
        return super().assess(X, rate_for(self, false_alarm_rate), *more, **options)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Minus `ood_score`, since in scikit-learn lower is stranger."""
        return -self.ood_score(X)

    @property
    @in_standard_torch
    def offset_(self) -> float:
        """An input whose `score_samples` is below this is flagged."""
        highest = float(np.nextafter(UNREADABLE, 0))
        scores = assessor_of(self).calibrated().scores
        return -min(scores.bound(1 - scores.checked_rate(self.false_alarm_rate)), highest)

    @in_standard_torch
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Negative for the inputs that are flagged."""
        model = assessor_of(self)
        encoded = model.encode(X)
        margins = -model.score_rows(encoded)[1].numpy() - self.offset_
        return np.where(model.marks(encoded) == "", margins, np.minimum(margins, -1))

    def predict(self, X: Any) -> NDArray[np.int64]:
        """-1 for each input that is flagged, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> NDArray[np.int64]:
        """`fit` and then `predict`, with a warning: it cannot find outliers among the examples."""
        warn(
            "A NoveltyDetector takes its training rows for good, so it misses outliers among them. "
            "To search a table, fit on one half and predict the other, and then the reverse."
        )
        return self.fit(X, **options).predict(X)

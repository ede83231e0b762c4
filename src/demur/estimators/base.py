"""What every estimator offers, whatever predicts."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from demur.encoding.encoder import Chunk
from demur.encoding.schema import Schema
from demur.errors import InputError
from demur.fitting.options import Options
from demur.fitting.stages import Job, fit_assessor, labelled
from demur.precision import without_autocast
from demur.predictors.base import Predictor
from demur.predictors.scores import ENSEMBLE_SCORES
from demur.settings import check_choice
from demur.storage.model_file import assessor_to_tree, params_to_json
from demur.tasks import Prediction, Task
from demur.tensorfile import write_tree
from demur.trust.assessor import Assessor
from demur.trust.training_rows import warn_of_training_rows
from demur.version import __version__

NO_GUARANTEE = (
    "It fits those better than new ones, so calibrated on them, it covers too little and flags too "
    "much. Calibrate again, on rows that took no part in the fit."
)


class Estimator(BaseEstimator):
    task_type: ClassVar[type[Task]]
    model_: Assessor
    target_name_: str | None

    def _fit(
        self, X: Any, y: Any, train: Callable[[Job], Predictor], options: Options | None = None
    ) -> Self:
        options = options or Options.of(self.get_params(deep=False))
        with torch.inference_mode(False), without_autocast():
            self.model_ = fit_assessor(self.task_type, X, y, options, train)
        self._remember_params()
        name = getattr(y, "name", None)
        self.target_name_ = None if name is None or name == "" else str(name)
        return self

    def _remember_params(self) -> None:
        """A file holds the arguments of the fit, whatever `set_params` has changed since."""
        self._fitted_params = params_to_json(self.get_params(deep=False), self.model_.record.seed)

    def assess(self, X: Any, false_alarm_rate: float = 0.05, coverage: float = 0.9) -> pd.DataFrame:
        """A row for each input: its prediction, how sure that is, and whether it is unfamiliar.

        The columns are `prediction`; `lower` and `upper`, or `confidence` and `label_set`; then
        `aleatoric`, `epistemic`, `ood_score`, `ood_p_value`, `is_ood` and `reason`. On average over
        new rows drawn like the old, at most `false_alarm_rate` of them are flagged, and at least
        `coverage` of their targets lie in the interval or the set.
        """
        model = assessor_of(self)
        request = model.request(false_alarm_rate, coverage)
        results = model.assess(model.encode(X), request)
        return results.set_axis(X.index) if isinstance(X, pd.DataFrame) else results

    def ood_score(self, X: Any, kind: str = "auto") -> NDArray[np.float64]:
        """How unlike the training data each input is. Higher is stranger.

        "auto" is the fused score that `assess` uses. "evs" and "epds" measure the members'
        disagreement, "ams" the steepness of EPDS, "distance" the way to the nearest training rows,
        and "entropy" the spread of the mean prediction.
        """
        check_choice("kind", kind, ("auto", "distance", *ENSEMBLE_SCORES))
        model = assessor_of(self)
        reference, top = model.detector.reference, float(np.finfo(np.float32).max)
        if kind == "distance" and not len(reference.bank):
            raise InputError('The "distance" score needs stored rows, and max_stored_rows was 0.')

        def measure(chunk: Chunk) -> tuple[Tensor]:
            if kind == "auto":
                return (model.score(chunk)[1],)
            own = partial(model.predictor.own_score, kind=kind)
            scores = reference.distance(chunk.points) if kind == "distance" else own(chunk)
            # These have no upper bound, so only the largest float32 is sure to outrank them.
            return (scores.nan_to_num(top, top).masked_fill(chunk.unreadable, top),)

        return model.encode(X).collect(measure)[0].numpy()

    def calibrate(self, X: Any, y: Any) -> Self:
        """Renew the false-alarm and coverage guarantees on rows that took no part in training."""
        model = assessor_of(self)
        sample = labelled(y, len(encoded := model.encode(X)))
        warn_of_training_rows(model.detector.reference.bank, encoded, sample.index, NO_GUARANTEE)
        self.model_ = model.calibrated_on(encoded, sample.index, model.task.encode(sample.y))
        encoded.warn_of_faults("count as the strangest of the calibration rows")
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `demur.load` opens. A failure leaves any old one."""
        model = assessor_of(self)
        tree = {
            "written_by": __version__,
            "params": self._fitted_params,
            "target_name": self.target_name_,
            "model": assessor_to_tree(model),
        }
        write_tree(path, "model", tree)

    @property
    def notes_(self) -> list[str]:
        """What the fit found and chose."""
        return list(assessor_of(self).record.notes)

    @property
    def schema_(self) -> Schema:
        """How each column of a table is read. A model of images has none."""
        if (schema := assessor_of(self).encoder.schema) is None:
            raise AttributeError("Only a model of tables has columns.")
        return schema

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self.schema_.unnamed:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.schema_.names, object)

    def _predict(self, X: Any) -> Prediction:
        encoded = (model := assessor_of(self)).encode(X)
        encoded.warn_of_faults("were predicted from what is left of them; `assess` flags them")
        return model.predictor.predict_rows(encoded)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def assessor_of(estimator: Any) -> Assessor:
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"Expected an EnsembleClassifier or EnsembleRegressor, got {type(estimator).__name__}. "
            "Open a model file with demur.load."
        )
    check_is_fitted(estimator, "model_")
    return estimator.model_

"""What every estimator offers, whatever predicts."""

import os
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from demur.arrays import without_tensors
from demur.columns.schema import Schema
from demur.data.building import Arguments
from demur.data.structure import Weighting
from demur.encoding.encoder import Chunk, Encoded
from demur.encoding.images.encoder import EncodedImages
from demur.encoding.images.filing import refuse_filed_faults
from demur.errors import InputError
from demur.fitting.job import Job, Trained
from demur.fitting.options import Options
from demur.fitting.stages import fit_assessor
from demur.locks import changing
from demur.notices import warn
from demur.predictors.scores import ENSEMBLE_SCORES
from demur.settings import check_choice
from demur.storage.model_file import assessor_to_tree, params_to_json
from demur.storage.runs import SavedRun
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target, check_applies
from demur.tasks.target_values import has_targets
from demur.tensorfile import write_tree
from demur.torch_settings import in_standard_torch, standard_torch
from demur.trust.assessor import Assessor
from demur.trust.batch import read_batch
from demur.trust.following import followed
from demur.trust.horizons import calibrated_series, history_of, moved_on, refuse_leap
from demur.trust.overlap import refuse_training_rows
from demur.trust.renewal import HeldOut, accepting, calibrated, refuse_marked
from demur.trust.request import USUAL_RATE
from demur.trust.signals.distance import Distance
from demur.version import __version__
from demur.wording import quoted


class Estimator(BaseEstimator):
    model_: Assessor
    target_name_: str | None

    def _fit(
        self,
        arguments: Arguments,
        task: str,
        train: Callable[[Job], Trained],
        options: Options | None = None,
        resumed: SavedRun | None = None,
    ) -> Self:
        options = options or Options.of(self.get_params(deep=False))
        with torch.inference_mode(False), standard_torch():
            self.model_ = fit_assessor(arguments, task, options, train, resumed)
        self._remember_params()
        name = getattr(arguments.y, "name", None)
        if self.model_.target is not None and self.model_.target.names:
            name = ", ".join(self.model_.target.names)
        self.target_name_ = None if name is None or name == "" else str(name)
        return self

    def _remember_params(self) -> None:
        """A file holds the arguments of the fit, whatever `set_params` has changed since."""
        self._fitted_params = params_to_json(self.get_params(deep=False), self.model_.record.seed)

    @in_standard_torch
    def assess(
        self,
        X: Any,
        false_alarm_rate: float = 0.05,
        coverage: float = 0.9,
        *,
        per_class: bool = False,
        max_error: float | None = None,
    ) -> pd.DataFrame:
        """A row for each input: its prediction, how sure that is, and whether it is unfamiliar.

        The columns are `prediction`; `lower` and `upper`, or `confidence` and `label_set`; then
        `aleatoric`, `epistemic`, `ood_score`, `ood_p_value`, `is_ood` and `reason`. On average over
        new rows drawn like the old, at most `false_alarm_rate` of them are flagged, and at least
        `coverage` of their targets lie in the interval or the set. Several targets each have their
        own columns, such as `lower_NAME`, and `coverage` is for all of them at once.

        For classes, `per_class` makes the coverage hold for each true class. `max_error` adds the
        column `decided`: with a probability of 90% over calibration sets, at most that share of
        the decided rows is wrong. A flagged row is never decided.
        """
        model = assessor_of(self)
        request = model.request(
            false_alarm_rate, coverage, per_class=per_class, max_error=max_error
        )
        index = X.index if isinstance(X, pd.DataFrame) else None
        return model.assess(model.encode(X), request, index)

    @in_standard_torch
    def ood_score(self, X: Any, kind: str = "auto") -> NDArray[np.float64]:
        """How unlike the training data each input is. Higher is stranger.

        "auto" is the fused score that `assess` uses. "evs" and "epds" measure the members'
        disagreement. "energy" is that of the members with random priors or of those on patches, if
        the model has such, and otherwise "epds". "ams" is the steepness of the energy that was
        trained, "distance" the way to the nearest training rows or their centres, and "entropy" the
        spread of the mean prediction.
        """
        check_choice("kind", kind, ("auto", "energy", "distance", *ENSEMBLE_SCORES))
        model = assessor_of(self)
        reference = model.reference
        top = float(np.finfo(np.float32).max)
        if kind == "distance" and reference is None:
            raise InputError('This model has nothing to measure a "distance" from. Fit it again.')

        def measure(chunk: Chunk) -> tuple[Tensor]:
            if kind == "auto":
                return (model.score(chunk)[1],)
            if kind == "distance" and reference is not None:
                scores = Distance.on(reference).of_points(chunk.points)
            elif kind == "energy":
                scores = model.energy(chunk)
            else:
                scores = model.predictor.own_score(chunk, kind)
            # These have no upper bound, so only the largest float32 is sure to outrank them.
            return (scores.nan_to_num(top, top).masked_fill(chunk.unreadable, top),)

        encoded = model.encode(X)
        with model.predictor.threads_for(encoded):
            return encoded.collect(measure)[0].numpy()

    @in_standard_torch
    def calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Renew the false-alarm and coverage guarantees on rows that took no part in training.

        Without `y`, only the first is renewed. `groups`, `time` and `sample_weight` are for a model
        that was fitted with them, where `X` has no such column.
        """
        with changing(self):
            model = assessor_of(self)
            X, y = model.with_own_targets(X, y)
            encoded, held_out = self._held_out(X, y, groups, time)
            weighting = model.structure.weights
            if weighting is None and sample_weight is not None:
                weighting = Weighting(None)
            if weighting is not None:
                held_out = held_out.weighted(weighting.find(X, len(encoded), sample_weight))
            if len(held_out.y):
                model = accepting(model, encoded)
            else:
                refuse_marked(model, encoded)
            has_series = history_of(model) is not None and len(held_out.y)
            self.model_ = (calibrated_series if has_series else calibrated)(
                model, encoded, held_out
            )
        return self

    @in_standard_torch
    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        sample_weight: Any = None,
        accept_change: bool = False,
    ) -> Self:
        """Follow the outcomes `y` of rows that were assessed since the last update.

        Nothing is trained. The predictions' bias, the intervals or sets and the alarm's threshold
        are corrected, so that the coverage and the false-alarm rate hold in the long run even under
        drift. Pass every ordinary row, flagged or not. One that is passed again counts once, and
        one without a target moves only the alarm. `groups`, `time` and `sample_weight` are as for
        `calibrate`.

        A model of series also adds the outcomes to each series, and forecasts from them.

        An outcome that is far out counts only as a miss, and a batch of targets that seem to be in
        other units is refused, as are outcomes of series that leap far ahead in time. With
        `accept_change`, they are taken as they are.
        """
        with changing(self):
            model = assessor_of(self)
            X, y = model.with_own_targets(X, y)
            encoded, labelled, targets = _new_rows(model, X, y, keeps_unknown=True)
            if y is not None and not labelled.any():
                warn("No row has a target, so only the alarm changes.")
            facts = {"groups": groups, "time": time, "sample_weight": sample_weight}
            batch = read_batch(model, encoded, X, labelled, targets, **facts)
            refuse_marked(model, encoded)
            if not accept_change:
                refuse_leap(model, encoded, labelled)
            is_guessed = self._fitted_params.get("bounds") is None
            result = followed(
                model, batch, accepts_change=accept_change, has_guessed_bounds=is_guessed
            )
            rows = labelled.nonzero()[:, 0]
            self.model_ = moved_on(result.model, model, encoded, rows, targets, accept_change)
        return self

    def _held_out(self, X: Any, y: Any, groups: Any, time: Any) -> tuple[Encoded, HeldOut]:
        model = assessor_of(self)
        encoded, labelled, targets = _new_rows(model, X, y, keeps_unknown=False)
        dependence = model.structure.dependence(X, len(encoded), groups, time)
        return encoded, HeldOut(torch.arange(len(encoded)), targets, labelled, dependence)

    @in_standard_torch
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
        return len(self.schema_.given_names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self.schema_.unnamed:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.schema_.given_names, object)

    @in_standard_torch
    def _predict(self, X: Any, may_be_nan: bool = True) -> Prediction:
        """With NaN for the rows whose prediction would be made from faulty inputs."""
        model = assessor_of(self)
        encoded = model.encode(X)
        prediction = model.corrected(model.predictor.predict_rows(encoded))
        faults: dict[int, str] = {}
        # Another model reads the inputs in its own way, and its predictions stay its own.
        if not model.predictor.reads_given:
            marks = model.marks(encoded)
            faults = {int(row): marks[row] for row in np.flatnonzero(marks != "")} | encoded.faults
        failed = (~prediction.is_answered).nonzero()[:, 0]
        faults |= zip(failed.tolist(), model.faults(encoded, failed), strict=True)
        if doubts := encoded.doubts():
            warn(
                f"{len(doubts):,} forecast(s) carry no promise, and `assess` flags them.",
                f"The first is row {min(doubts)}: {doubts[min(doubts)]}.",
            )
        if not faults:
            return prediction
        found = f"{len(faults):,} row(s) cannot be predicted"
        first = f"The first is row {min(faults)}: {faults[min(faults)]}."
        if not may_be_nan:
            raise InputError(f"{found}. {first} `assess` flags such rows, and scores the others.")
        warn(f"{found}, and get NaN. `assess` gives the reason for each.", first)
        prediction.value[list(faults)] = torch.nan
        return prediction

    def _decoded(self, X: Any) -> NDArray[Any]:
        """What `predict` gives. No label can stand for a missing one."""
        target = cast(Target, assessor_of(self).target)
        return target.decode(self._predict(X, may_be_nan=target.labels is None))

    @in_standard_torch
    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Accuracy or R², on the rows that have a target."""
        model = assessor_of(self)
        target = cast(Target, model.target)
        X, y = model.with_own_targets(X, y)
        prediction = self._predict(X, may_be_nan=False)
        values, is_present = model.read_targets(y, len(prediction.value))
        weights = sample_weight
        if weights is not None:
            weights = np.asarray(without_tensors(weights))[is_present]
        return target.score(target.decode(prediction)[is_present], values, weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def assessor_of(estimator: Any) -> Assessor:
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"Expected one of demur's estimators, got {type(estimator).__name__}. "
            "Open a model file with demur.load, or wrap another model in demur.Guard."
        )
    if not hasattr(estimator, "model_"):
        check_is_fitted(estimator, "model_")
    return estimator.model_


def target_columns(estimator: Estimator) -> tuple[str, ...]:
    """Where a file is expected to have the targets."""
    target = assessor_of(estimator).target
    if target is not None and target.names:
        return target.names
    return () if estimator.target_name_ is None else (estimator.target_name_,)


def rate_for(estimator: Estimator, asked: float | None) -> float:
    """The false-alarm rate that is `asked`, or else a `NoveltyDetector`'s own."""
    return getattr(estimator, "false_alarm_rate", USUAL_RATE) if asked is None else asked


def _new_rows(
    model: Assessor, X: Any, y: Any, keeps_unknown: bool
) -> tuple[Encoded, Tensor, Tensor]:
    """Rows that took no part in training, which of them have a target, and those targets."""
    encoded = model.encode(X)
    n_rows = len(encoded)
    refuse_training_rows(model.seen, encoded, torch.arange(n_rows))
    check_applies(model.target, y=has_targets(y))
    if model.target is None:
        if isinstance(encoded, EncodedImages):
            refuse_filed_faults(list(encoded.given))
        return encoded, torch.ones(n_rows, dtype=torch.bool), torch.zeros(n_rows)
    if not has_targets(y):
        return encoded, torch.zeros(n_rows, dtype=torch.bool), torch.empty(0)
    return encoded, *_encoded_targets(model, y, n_rows, keeps_unknown)


def _encoded_targets(
    model: Assessor, y: Any, n_rows: int, keeps_unknown: bool
) -> tuple[Tensor, Tensor]:
    """Which rows have a target, and those targets. With `keeps_unknown`, a new label is -1."""
    target = cast(Target, model.target)
    values, is_present = model.read_targets(y, n_rows)
    if keeps_unknown and not (is_known := target.knows(values)).all():
        warn(
            f"{(~is_known).sum():,} target(s) are labels that training never saw, such as "
            f"{quoted(values[~is_known][0])}. No label set can hold them, so they count as missed."
        )
        encoded = torch.full((len(values),), -1)
        encoded[torch.from_numpy(is_known)] = target.encode(values[is_known])
    else:
        encoded = target.encode(values)
    if not is_present.all():
        warn(f"{(~is_present).sum():,} row(s) have no target, and count only for the alarms.")
    return torch.from_numpy(is_present), encoded

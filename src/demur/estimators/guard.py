"""The estimator that vouches for someone else's model."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils import ClassifierTags, RegressorTags, _safe_indexing
from sklearn.utils.metaestimators import available_if

from demur.columns.frames import as_frame
from demur.columns.index import has_column
from demur.columns.names import resolve_kinds
from demur.columns.text import category_key, cell_text
from demur.data.building import Arguments
from demur.encoding.tensors.items import is_dataset
from demur.ensemble import Pretrained
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.fitting.model_checks import refuse_shared_groups
from demur.fitting.options import Options
from demur.fitting.wrapped import (
    PREFIT_SHARES,
    SHARES_BESIDE_A_REFERENCE,
    untrained_copy,
    wrap_columns,
    wrap_model,
)
from demur.notices import warn
from demur.predictors.adapters import ADAPTERS, labels_in, task_of_model
from demur.predictors.wrapped import name_of
from demur.settings import check_choice
from demur.tasks.target import (
    CLASSIFICATION,
    REGRESSION,
    TargetSettings,
    check_applies,
    labels_of,
)
from demur.tasks.target_column import MANY_CLASSES, task_of_targets
from demur.tasks.target_values import read_targets
from demur.torch_settings import in_standard_torch

N_TRIED = 64


def _may_classify(guard: "Guard") -> bool:
    return guard._known_task() != REGRESSION


@dataclass(eq=False, repr=False)
class Guard(Estimator):
    """Intervals or label sets, alarms and reasons around any model. Its predictions stay its own.

    Args:
        estimator: Anything with `predict` or `predict_proba`, or a function from inputs to
            predictions or probabilities. It gets the columns as you give them.
        prefit: Whether it is trained already. **The rows given to `fit` must then be new to it.**
            Otherwise a copy is trained, on the rows that the Guard does not set aside.
        predictions: In place of an estimator, the columns of X that hold a trained model's
            outputs: a number, a label, or probabilities. Their rows must be new to it too.
        trust_model: Guard a trained model even if it seems to have seen these rows, or to
            predict another target.
        task: "classification" or "regression", if neither the model nor the targets tell.
        bounds: For regression, (lowest, highest) that an interval may reach, either of them None.
            By default (0, None) if no target is negative.
        network: The pretrained encoder by which the alarms read text or photographs.
        columns: How the alarms read a column. It hides none from the model.

    The other arguments are those of `EnsembleClassifier`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> from sklearn.linear_model import Ridge
        >>> guard = demur.Guard(Ridge(), random_state=0).fit(X[:300], y[:300])
        >>> list(guard.assess(X[300:]))[:3]
        ['prediction', 'lower', 'upper']
    """

    estimator: Any = None
    _: KW_ONLY
    prefit: bool = False
    predictions: str | Sequence[str] | None = None
    trust_model: bool = False
    task: str | None = None
    bounds: tuple[float | None, float | None] | None = None
    network: str | Pretrained = "auto"
    calibration_fraction: float | None = None
    split: str = "auto"
    columns: Mapping[str, str] | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    last_year: int | None = None
    drop_duplicates: bool = False
    max_stored_rows: int = 0
    device: str = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        time: Any = None,
        series: Any = None,
        sample_weight: Any = None,
        reference: Any = None,
    ) -> Self:
        """Train a copy of the model unless it is `prefit`, and calibrate on rows set aside.

        Args:
            X, y, groups, time, sample_weight: As for `EnsembleClassifier.fit`. A column that is
                named here is kept from the model, unless that lists it among its own.
            series: Likewise. Each series gets intervals of its own size. The model gets its column.
            reference: The inputs that a trained model learnt from, for the alarms to compare with.
        """
        names = _column_names(self.predictions, X)
        if is_dataset(X):
            raise InputError("A Guard takes a table or images, and not a torch Dataset.")
        prefit = self.prefit or isinstance(self.estimator, FrozenEstimator)
        is_trained = prefit or bool(names)
        withheld = [name for name in (groups, time, sample_weight) if isinstance(name, str)]
        self._check(names, is_trained, reference)
        if series is not None and reference is not None:
            raise InputError("series takes no reference, whose rows would have no outcomes.")
        if isinstance(groups, str) and has_column(reference, groups) and not self.trust_model:
            refuse_shared_groups(X, reference, groups)
        options = Options.of(self.get_params(deep=False))
        if not isinstance(options.network, Pretrained | None):
            raise InputError("A Guard trains no network, so network can only name an encoder.")
        task = self.task or task_of_model(self.estimator)
        task = task or _guess_task(y, self._first_outputs(X, names, withheld, prefit))
        check_applies(task, bounds=self.bounds is not None)
        labels = getattr(self.estimator, "classes_", None) if prefit else None
        if task == CLASSIFICATION and len(names) > 1:
            labels = _labels_of_columns(names, y)
        options = replace(options, target=TargetSettings(self.bounds, labels, is_guarded=True))
        if is_trained:
            shares = PREFIT_SHARES if reference is None else SHARES_BESIDE_A_REFERENCE
            options = replace(options, held_out_shares=shares)
        if names:
            columns = {**(self.columns or {}), **dict.fromkeys(names, "ignore")}
            options = replace(options, reading=options.reading._replace(columns=columns))
            train = partial(wrap_columns, names=names)
        else:
            train = partial(wrap_model, model=self.estimator, prefit=prefit, withheld=withheld)
        return self._fit(
            Arguments(X, y, groups, time, sample_weight, reference, series), task, train, options
        )

    def _check(self, names: list[str], is_trained: bool, reference: Any) -> None:
        if (self.estimator is None) != bool(names):
            raise InputError(
                "A Guard takes a model, or else the columns that hold its predictions."
            )
        if self.task is not None:
            check_choice("task", self.task, ADAPTERS)
        if not is_trained and reference is not None:
            raise InputError("reference is for a model that is trained already: pass prefit=True.")
        if not (is_trained or hasattr(self.estimator, "fit")):
            raise InputError(
                f"{name_of(self.estimator)} has no fit method. If it is trained already, pass "
                "prefit=True, and rows that it has never seen."
            )

    def _first_outputs(
        self, X: Any, names: list[str], withheld: list[str], prefit: bool
    ) -> NDArray[Any] | None:
        """What a trained model gives for a few inputs, if it takes them as they are."""
        if names:
            return as_frame(X)[names].head(N_TRIED).to_numpy()
        # Whatever is wrong will be named when the model is given its inputs in earnest.
        with suppress(Exception):
            inputs = _safe_indexing(X, slice(N_TRIED))
            if withheld:
                inputs = inputs.drop(columns=withheld, errors="ignore")
            predict = getattr(self.estimator, "predict", self.estimator)
            return np.asarray(predict(copy.deepcopy(inputs))) if prefit else None
        return None

    def _known_task(self) -> str | None:
        if hasattr(self, "model_"):
            return self.model_.task
        return self.task or task_of_model(self.estimator)

    @property
    def estimator_(self) -> Any:
        """The trained model. No model file holds it, so save it too."""
        return assessor_of(self).predictor.model.model  # type: ignore[attr-defined]

    @property
    def classes_(self) -> NDArray[Any]:
        if (labels := labels_of(assessor_of(self).target)) is None:
            raise AttributeError("Only a Guard around a classifier has classes.")
        return labels

    def predict(self, X: Any) -> NDArray[Any]:
        """The model's own predictions."""
        return self._decoded(X)

    @available_if(_may_classify)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The model's own probabilities, in the order of `classes_`."""
        return self._predict(X).value.numpy()

    @in_standard_torch
    def predict_quantiles(self, X: Any, quantiles: Any) -> NDArray[np.float64]:
        """As for `EnsembleRegressor`."""
        return assessor_of(self).quantiles(self._predict(X), quantiles)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The model's accuracy, or for regression R²."""
        return self._score(X, y, sample_weight)

    def __sklearn_clone__(self) -> Self:
        """A trained model stays trained."""
        model = self.estimator
        bare = copy.copy(self)
        bare.estimator = None
        fresh = super(Guard, bare).__sklearn_clone__()
        fresh.estimator = model if self.prefit or model is None else untrained_copy(model)
        return cast(Self, fresh)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        task = self._known_task()
        tags.target_tags.required = True
        if task == CLASSIFICATION:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        if task == REGRESSION:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags


def _column_names(predictions: Any, X: Any) -> list[str]:
    if predictions is None:
        return []
    keys = np.array(predictions, object).ravel().tolist()
    return list(resolve_kinds(dict.fromkeys(keys, "ignore"), tuple(as_frame(X))))


def _present_targets(y: Any) -> NDArray[Any]:
    return read_targets(y, len(y) if hasattr(y, "__len__") else 0)[0]


def _labels_of_columns(names: list[str], y: Any) -> list[str] | None:
    """The classes that columns of probabilities are named after, if the targets are among them."""
    labels = labels_in(names)
    keys = {category_key(label) for label in labels}
    found = {category_key(cell_text(label)) for label in pd.unique(_present_targets(y))}
    return labels if found <= keys else None


def _guess_task(y: Any, outputs: NDArray[Any] | None) -> str:
    """`outputs` are the model's for a few inputs."""
    values = _present_targets(y)
    has_fractions = values.dtype.kind == "f" and (values % 1).any()
    if outputs is not None and outputs.shape[1:] > (1,) and not has_fractions:
        return CLASSIFICATION
    task = task_of_targets(values, getattr(y, "name", None) or "y")
    if task != REGRESSION or len(different := pd.unique(values)) > MANY_CLASSES:
        return task
    if outputs is not None and not np.isin(outputs, different).all():
        return task
    # Label sets are right for codes and for grades alike, but intervals only for grades.
    task = REGRESSION if outputs is None else CLASSIFICATION
    warn(
        f"The targets have only {len(different)} different values, and the task is taken to be "
        f'{task}. Settle it with task="regression" or task="classification".'
    )
    return task

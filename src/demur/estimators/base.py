"""What the classifier and the regressor share."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

import demur
from demur.encoding.encoder import Encoded
from demur.encoding.schema import Schema
from demur.encoding.table.encoder import TableEncoder
from demur.ensemble import Factory, Network
from demur.errors import InputError, warn
from demur.estimators.fitting import fit_model
from demur.estimators.model import Model
from demur.estimators.options import Options, as_seed
from demur.estimators.sampling import sample_inputs
from demur.estimators.storage import model_to_tree, params_to_json
from demur.estimators.tasks import Task
from demur.method import Method
from demur.settings import check_choice, check_count
from demur.tasks.targets import read_targets
from demur.tensorfile import write_tree
from demur.training import Checkpoints
from demur.trust.scores import ENSEMBLE_SCORES, score
from demur.trust.signals import View


class EnsembleEstimator(BaseEstimator):
    """A deep ensemble with calibrated uncertainty and alarms.

    Args:
        method: "ebde", "ebde-original", "deep-ensemble", "weight-wgd", "function-wgd",
            "feature-wgd", or a settings object such as `FunctionWGD(noise=0.5)`.
        network: "auto", a built-in name, a settings object such as `MLP(hidden=(50, 50))`, or a
            `factory(input_shape)` that returns a module from [B, ...] to features [B, H].
        n_members, max_steps, batch_size, learning_rate: Chosen from the data unless given.
        calibration_fraction: The share of the rows set aside for the guarantees. Chosen from the
            data unless given. With 0, `assess` needs a call to `calibrate` first.
        columns: Overrides the guess for a column: "number", "category", "date" or "ignore".
        date_order: "day-first" or "month-first", where the dates do not settle it.
        drop_duplicates: Drop rows that repeat an earlier one, target included.
        max_stored_rows: The model keeps up to this many training rows, and as many calibration
            rows, for neighbours, reasons and drift. 0 keeps none.
        device: "auto" takes a CUDA GPU if there is one.
        random_state: The same seed gives the same model on the same machine.
        verbose: Show notes and a progress bar on standard error.
    """

    _task_type: ClassVar[type[Task]]
    model_: Model
    target_name_: str | None

    def __init__(
        self,
        method: str | Method = "ebde",
        *,
        network: str | Network | Factory = "auto",
        n_members: int | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        calibration_fraction: float | None = None,
        columns: Mapping[str, str] | None = None,
        date_order: str | None = None,
        drop_duplicates: bool = False,
        max_stored_rows: int = 5000,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.network = network
        self.n_members = n_members
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.calibration_fraction = calibration_fraction
        self.columns = columns
        self.date_order = date_order
        self.drop_duplicates = drop_duplicates
        self.max_stored_rows = max_stored_rows
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
    ) -> Self:
        """Train on a table or on images, and calibrate on rows set aside.

        Args:
            X: A 2-D array or a frame; or images, as a 3-D or 4-D array or a list of paths.
            y: The targets. Rows without one are skipped.
            checkpoint: A folder that keeps the state of the run.
            checkpoint_every: Steps between checkpoints. By default, one is written every minute.
            resume: Go on from the folder's checkpoint, if it has one.
        """
        options = Options.check(self.get_params(deep=False))
        if checkpoint is None and (resume or checkpoint_every is not None):
            raise InputError("resume and checkpoint_every need a checkpoint folder.")
        store = None if checkpoint is None else Checkpoints(checkpoint, checkpoint_every, resume)
        with torch.inference_mode(False):
            self.model_ = fit_model(self._task_type, X, y, options, store)
        name = getattr(y, "name", None)
        self.target_name_ = None if name is None or name == "" else str(name)
        return self

    def assess(self, X: Any, false_alarm_rate: float = 0.05, coverage: float = 0.9) -> pd.DataFrame:
        """A row for each input: its prediction, how sure that is, and whether it is unfamiliar.

        The columns are `prediction`; `lower` and `upper`, or `confidence` and `label_set`; then
        `aleatoric`, `epistemic`, `ood_score`, `ood_p_value`, `is_ood` and `reason`. On average over
        new rows drawn like the old, at most `false_alarm_rate` of them are flagged, and at least
        `coverage` of their targets lie in the interval or the set.
        """
        model = self._model
        if model.calibration is None:
            raise InputError(
                "This model has no calibration rows, so it can promise nothing. "
                "Call calibrate(X, y) with rows that it was not trained on."
            )
        threshold = model.calibration.threshold(coverage)
        model.calibration.check_rate(false_alarm_rate)
        encoded = self._encode(X)

        def measure(view: View) -> tuple[Tensor, ...]:
            summary = model.task.summarise(view.outputs.nan_to_num(0, 0, 0))
            return *summary, model.fused_score(encoded, view)

        prediction, aleatoric, epistemic, scores = model.collect(encoded, measure)
        p_values, flagged = model.alarms(scores, false_alarm_rate)
        columns = model.task.columns(prediction, aleatoric, epistemic, threshold) | {
            "ood_score": scores.numpy(),
            "ood_p_value": p_values.numpy(),
            "is_ood": flagged.numpy(),
            "reason": model.reasons(encoded, scores, flagged),
        }
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def ood_score(self, X: Any, kind: str = "auto") -> NDArray[np.float64]:
        """How unlike the training data each input is. Higher is stranger.

        "auto" is the fused score that `assess` uses. "evs" and "epds" measure the members'
        disagreement, "ams" the steepness of EPDS, "distance" the way to the nearest training rows,
        and "entropy" the spread of the mean prediction.
        """
        check_choice("kind", kind, ("auto", "distance", *ENSEMBLE_SCORES))
        model, encoded = self._model, self._encode(X)
        if kind == "distance" and not len(model.detector.reference.bank):
            raise InputError('The "distance" score needs stored rows, and max_stored_rows was 0.')

        def measure(view: View) -> Tensor:
            if kind == "auto":
                return model.fused_score(encoded, view)
            if kind == "distance":
                return model.detector.reference.distance(view.points)
            if kind == "ams":
                return score(model.ensemble, model.task.likelihood, view.x, kind)
            return getattr(model.task.likelihood, kind)(view.outputs)

        (scores,) = model.collect(encoded, lambda view: (measure(view),))
        if kind != "auto":
            # These have no upper bound, so only the largest float32 is sure to outrank them.
            top = float(np.finfo(np.float32).max)
            scores = scores.nan_to_num(top, top).index_fill(0, _positions(encoded.faults), top)
        return scores.numpy()

    def calibrate(self, X: Any, y: Any) -> Self:
        """Renew the false-alarm and coverage guarantees on rows that took no part in training."""
        model, encoded = self._model, self._encode(X)
        y, present = read_targets(y, len(encoded))
        if not present.all():
            warn(f"Skipped {(~present).sum():,} row(s) with no target.")
        rows = torch.from_numpy(np.flatnonzero(present))
        model.calibrate(encoded, rows, model.task.target.encode(y))
        _warn_of_faults(encoded, "count as the strangest of the calibration rows")
        return self

    def sample(self, n_samples: int = 16, y: Any = None, random_state: int | None = None) -> Any:
        """Inputs on which the members agree: a frame in the user's units, or an array of images.

        They show what the model takes for ordinary, and are no faithful synthetic data.
        `y` asks for a class, or for a value of a numeric target.
        """
        model, seed = self._model, as_seed(random_state)
        check_count("n_samples", n_samples)
        x = sample_inputs(model, n_samples, y, model.seed if seed is None else seed)
        return model.modality.decode(model, x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `demur.load` opens. A failure leaves any old one."""
        tree = {
            "written_by": demur.__version__,
            "params": params_to_json(self.get_params(deep=False), self._model),
            "target_name": self.target_name_,
            "model": model_to_tree(self._model),
        }
        write_tree(path, "model", tree)

    @property
    def notes_(self) -> list[str]:
        """What the fit found and chose."""
        return list(self._model.notes)

    @property
    def schema_(self) -> Schema:
        """How each column of a table is read. A model of images has none."""
        if not isinstance(encoder := self._model.encoder, TableEncoder):
            raise AttributeError("Only a model of tables has columns.")
        return encoder.schema

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self.schema_.unnamed:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.schema_.names, object)

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _encode(self, X: Any) -> Encoded:
        encoded = self._model.encoder.encode(X)
        if not len(encoded):
            raise InputError("There is nothing to score: X has 0 sample(s).")
        encoded.warn_of_gaps()
        return encoded

    def _summarise(self, X: Any) -> list[Tensor]:
        model, encoded = self._model, self._encode(X)
        summary = model.collect(encoded, lambda view: model.task.summarise(view.outputs))
        _warn_of_faults(encoded, "were predicted from what is left of them; `assess` flags them")
        return summary

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _positions(rows: Mapping[int, str]) -> Tensor:
    return torch.tensor(list(rows), dtype=torch.long)


def _warn_of_faults(encoded: Encoded, consequence: str) -> None:
    if encoded.faults:
        row = min(encoded.faults)
        warn(
            f"{len(encoded.faults):,} row(s) cannot be read in full, and {consequence}. "
            f"The first is row {row}: {encoded.faults[row]}."
        )

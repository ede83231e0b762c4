"""Someone else's model as a predictor: an object in Python, or columns that hold its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from demur.columns.frames import as_frame
from demur.columns.names import match_names, name_key
from demur.encoding.encoder import Chunk, Encoder
from demur.errors import InputError
from demur.notices import warn
from demur.predictors.adapters import ADAPTERS, Adapter, Outputs, error_units, place_of
from demur.predictors.base import Predictor
from demur.predictors.faults import FaultyRowsError, faults_of, raising_rows, set_aside
from demur.predictors.forms import Form, inputs_from_tree
from demur.saved import Tree
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.torch_settings import callers_torch
from demur.wording import listed, shortened

SAME = 1e-4
"""Outputs this close, for their spread, are one model's: another machine may round otherwise."""
NO_ANSWER = -1e30


class Model(ABC):
    called: str

    @abstractmethod
    def outputs(self, given: Any, rows: NDArray[np.int64]) -> Outputs: ...


def name_of(model: Any) -> str:
    return str(getattr(model, "__name__", type(model).__name__))


@contextmanager
def blaming(model: Any, doing: str) -> Iterator[None]:
    """Whatever the user's model raises is its fault, not demur's."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"Your model, {name_of(model)}, raised {type(error).__name__} in {doing}: {error}"
        ) from error


def _as_array(result: Any, n_rows: int, model: Any) -> NDArray[Any]:
    """[B], or [B, C] with more than one column."""
    if isinstance(result, torch.Tensor):
        result = (result.double() if result.is_floating_point() else result).detach().cpu()
    with blaming(model, "giving a result that is no array"):
        values = np.asarray(result)
    if values.ndim not in (1, 2) or len(values) != n_rows:
        raise InputError(
            f"Your model, {name_of(model)}, returned the shape {values.shape} for {n_rows:,} "
            "input(s). It must return one prediction, or one row of probabilities, for each."
        )
    return values[:, 0] if values.shape[1:] == (1,) else values


class PythonModel(Model):
    def __init__(self, model: Any, form: Form) -> None:
        self.model = model
        self.form = form
        self.called = name_of(model)
        self._methods = [name for name in ("predict", "predict_proba") if hasattr(model, name)]
        if not (self._methods or callable(model)):
            raise InputError(
                f"A Guard needs a model with predict or predict_proba, or a function; "
                f"got {self.called}."
            )

    def outputs(self, given: Any, rows: NDArray[np.int64]) -> Outputs:
        found = {}
        for name in self._methods or ["predict"]:
            found[name] = _as_array(self._result(name, given, rows), len(rows), self.model)
        classes = getattr(self.model, "classes_", None)
        classes = None if classes is None else list(classes)
        return Outputs(found.get("predict"), found.get("predict_proba"), classes, [], given, rows)

    def _result(self, method: str, given: Any, rows: NDArray[np.int64]) -> Any:
        def call(inputs: Any) -> Any:
            with callers_torch():
                return getattr(self.model, method)(inputs) if self._methods else self.model(inputs)

        # Taken anew each time, since the model may write into its inputs.
        inputs = self.form.take(given, rows)
        try:
            with blaming(self.model, method if self._methods else "a call"):
                return call(inputs)
        except InputError as error:
            n_given = len(as_frame(given) if isinstance(given, dict) else given)
            raised = raising_rows(lambda some: call(self.form.take(given, some)), rows, n_given)
            if not raised:
                raise
            faults = {
                row: f"the model raised {type(own).__name__}: {shortened(own, 200)}"
                for row, own in raised.items()
            }
            raise FaultyRowsError(faults, place_of(given, min(faults))) from error


class OutputColumns(Model):
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.called = f"the predictions in {listed(names)}"

    def outputs(self, given: Any, rows: NDArray[np.int64]) -> Outputs:
        frame = as_frame(given)
        if not set(map(name_key, self.names)) <= set(map(name_key, frame.columns)):
            raise InputError(f"This Guard needs {self.called} beside the inputs.")
        places = match_names(self.names, list(frame.columns))
        values = frame.iloc[rows, places].to_numpy()
        predicted = values[:, 0] if len(self.names) == 1 else values
        return Outputs(predicted, None, None, self.names, given, rows)


@dataclass
class WrappedPredictor(Predictor):
    name = "wrapped"
    is_correctable = False
    reads_given = True
    model: Model
    target: Target
    adapter: Adapter
    probes: Tree | None = None
    """A few made-up "inputs" and the model's "outputs" for them, by which `load` knows it again."""

    def __post_init__(self) -> None:
        self.offers = frozenset({"features"} if self.adapter.has_features else ())

    def features(self, chunk: Chunk) -> torch.Tensor | None:
        return self.predict(chunk).features if self.adapter.has_features else None

    def predict(self, chunk: Chunk) -> Prediction:
        prediction = self._with_gaps(chunk)
        if chunk.baseline is None:
            return prediction
        return prediction.widened(
            error_units(prediction.value, chunk.baseline) * chunk.baseline[:, 2]
        )

    def _with_gaps(self, chunk: Chunk) -> Prediction:
        """NaN for the rows that the model cannot answer."""
        if chunk.given is None:
            return self.adapter.stand_in(self.target, chunk.points)
        answered, faults = self._ask(chunk)
        if answered is not None and not faults:
            return answered
        failed = torch.isin(chunk.rows, torch.tensor(list(faults)))
        prediction = self.adapter.stand_in(self.target, chunk.points)
        if answered is not None:
            for whole, part in zip(prediction.summary, answered.summary, strict=True):
                whole[~failed] = part
            if prediction.features is not None and answered.features is not None:
                prediction.features[:, ~failed] = answered.features
        prediction.value[failed] = torch.nan
        prediction.aleatoric[failed] = torch.nan
        return replace(prediction, failed=failed)

    def faults(self, chunk: Chunk) -> list[str]:
        faults = self._ask(chunk)[1]
        return [
            faults.get(row, "the model's output is too large to score")
            for row in chunk.rows.tolist()
        ]

    def _ask(self, chunk: Chunk) -> tuple[Prediction | None, dict[int, str]]:
        """The prediction for the rows that have one, and why each of the others has none."""
        every = chunk.rows.numpy()

        def attempt(rows: NDArray[np.int64]) -> Prediction:
            points = chunk.points
            if len(rows) < len(every):
                points = points[torch.from_numpy(np.isin(every, rows))]
            return self.adapter.prediction(
                self.target, self.model.outputs(chunk.given, rows), points
            )

        prediction, errors = set_aside(attempt, every)
        return prediction, faults_of(errors)

    @property
    def tolerance(self) -> float:
        """The model may work in float32, where a row's result depends on its batch."""
        return 1e-6

    @property
    def columns(self) -> list[str]:
        return self.model.names if isinstance(self.model, OutputColumns) else []

    @property
    def facts(self) -> dict[str, Any]:
        return {"method": self.model.called}

    def answers(self, inputs: Tree, encoder: Encoder) -> torch.Tensor:
        """All that the model says of some saved inputs, as one vector."""
        given = inputs_from_tree(inputs)
        chunk = encoder.made_up(torch.zeros(len(given), *encoder.space.shape))
        chunk = chunk._replace(rows=torch.arange(len(given)), given=given)
        prediction = self.predict(chunk)
        chosen = [] if prediction.chosen is None else [prediction.chosen.double()]
        if not prediction.is_answered.any():
            raise InputError(f"For each of these inputs, {self.faults(chunk)[0]}.")
        # A file holds no NaN.
        return torch.cat([prediction.value.flatten(), *chosen]).nan_to_num(NO_ANSWER)

    def to_tree(self) -> Tree:
        return {
            "called": self.model.called,
            "form": self.model.form.to_tree() if isinstance(self.model, PythonModel) else None,
            "columns": self.columns,
            "adapter": self.adapter.to_tree(),
            "probes": self.probes,
        }

    @classmethod
    def from_tree(
        cls, tree: Tree, encoder: Encoder, target: Any, code: Any, device: torch.device
    ) -> Self:
        adapter = ADAPTERS[target.task].from_tree(tree["adapter"])
        called = tree["called"]
        if tree["form"] is None:
            if code is not None:
                raise InputError(f"This Guard reads {called}, so it takes no model.")
            return cls(OutputColumns(tree["columns"]), target, adapter)
        if code is None:
            raise InputError(
                f"This is a Guard around your own model ({called}), and a model file holds no "
                "code. Open it in Python with demur.load(path, model=trained), "
                "or give `demur serve` --guarded MODULE:NAME."
            )
        model = PythonModel(code, Form.from_tree(tree["form"]))
        model.called = called
        return cls(model, target, adapter, tree["probes"])

    def verify(self, encoder: Encoder) -> None:
        probes = self.probes
        called = self.model.called
        if not isinstance(self.model, PythonModel):
            return
        if probes is None:
            warn(
                f"This file has no inputs to try the model on. Make sure that it is the very "
                f"{called} that the Guard was fitted around, or its promises do not hold."
            )
            return
        different = f"This is not the model ({called}) that the Guard was fitted around"
        advice = "Pass that one, or fit a new Guard for this one."
        try:
            answers = self.answers(probes["inputs"], encoder)
        except InputError as error:
            raise InputError(f"{different}. {error} {advice}") from error
        if not are_alike(answers, probes["outputs"]):
            raise InputError(f"{different}: it predicts otherwise on the same inputs. {advice}")


def are_alike(answers: torch.Tensor, expected: torch.Tensor) -> bool:
    """In the target's coding, where predictions have a spread of about 1."""
    return torch.allclose(answers, expected, rtol=1e-6, atol=SAME)

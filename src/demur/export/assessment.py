"""`assess` as a module to trace. The network, the scores and their fusion are the model's own."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from demur.encoding.table.encoder import TableEncoder
from demur.estimators.model import Model, look
from demur.estimators.tasks import Regression
from demur.export.encoding import Encoding
from demur.trust.conformal import label_conformity
from demur.trust.detector import UNREADABLE


class Assessment(nn.Module):
    """Cells [B, C], as `Encoding` takes them -> the columns of `assess`, by name.

    A class is given by its position, and a label set as a mask [B, K].
    """

    def __init__(self, model: Model, false_alarm_rate: float, coverage: float) -> None:
        super().__init__()
        assert model.calibration is not None
        assert isinstance(model.encoder, TableEncoder)
        self.model, self.encoding = model, Encoding(model.encoder)
        self.ensemble = copy.deepcopy(model.ensemble).cpu()
        self.threshold = model.calibration.threshold(coverage)
        self.rate, self.tolerance = false_alarm_rate, model.calibration.tolerance
        self.calibration_scores = model.calibration.scores.clone()

    def forward(self, cells: Tensor) -> dict[str, Tensor]:
        with _ExactScalars():
            return self._assess(cells)

    def _assess(self, cells: Tensor) -> dict[str, Tensor]:
        x, surprise, unreadable = self.encoding(cells)
        view = look(self.ensemble, self.model.encoder, x, torch.empty(0), surprise)
        broken = unreadable | ~view.outputs.isfinite().all(2).all(0)
        scores = self.model.detector.score(view, self.model.task.likelihood)
        scores = scores.masked_fill(broken, UNREADABLE)
        # ONNX has no binary search.
        larger = (self.calibration_scores >= (scores - self.tolerance)[:, None]).sum(1)
        p_values = (1 + larger).double() / (len(self.calibration_scores) + 1)
        return self._prediction(view.outputs.nan_to_num(0, 0, 0)) | {
            "ood_score": scores,
            "ood_p_value": p_values,
            "is_ood": (p_values <= self.rate) | (scores >= UNREADABLE),
        }

    def _prediction(self, outputs: Tensor) -> dict[str, Tensor]:
        task = self.model.task
        prediction, aleatoric, epistemic = task.summarise(outputs)
        if not isinstance(task, Regression):
            return {
                "prediction": prediction.argmax(1),
                "probabilities": prediction,
                "confidence": prediction.amax(1),
                "label_set": label_conformity(prediction) <= self.threshold,
                "aleatoric": aleatoric,
                "epistemic": epistemic,
            }
        centre, scale = task.target.centre, task.target.scale
        reach = self.threshold * task.spread(aleatoric, epistemic)
        return {
            "prediction": prediction * scale + centre,
            "lower": (prediction - reach) * scale + centre,
            "upper": (prediction + reach) * scale + centre,
            "aleatoric": aleatoric * scale**2,
            "epistemic": epistemic * scale**2,
        }


class _ExactScalars(TorchFunctionMode):
    """Makes tensors of the Python floats in arithmetic, which the exporter rounds to float32."""

    ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div", "le", "lt", "ge", "gt"})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.strip("_") in self.ARITHMETIC and len(args) == 2:
            tensor, other = args
            if isinstance(other, float) and getattr(tensor, "dtype", None) == torch.float64:
                args = tensor, torch.tensor(other, dtype=torch.float64)
        return func(*args, **(kwargs or {}))

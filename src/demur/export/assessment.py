"""`assess` as a module to trace. The network, the scores and their fusion are the model's own."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.overrides import TorchFunctionMode

from demur.encoding.encoder import Chunk
from demur.encoding.table.encoder import TableEncoder
from demur.encoding.table.reasons import Reasons
from demur.export.encoding import Encoding
from demur.export.suspects import Suspects
from demur.predictors.ensemble import as_ensemble
from demur.trust.assessor import Assessor
from demur.trust.detector import UNREADABLE
from demur.trust.request import Request


class Assessment(nn.Module):
    """Cells [B, C], as `Encoding` takes them -> `Assessor.results`, and the suspects."""

    def __init__(
        self, model: Assessor, encoder: TableEncoder, request: Request, suspects: bool
    ) -> None:
        super().__init__()
        predictor = as_ensemble(model.predictor, "Export to ONNX")
        self.ensemble = copy.deepcopy(predictor.ensemble).cpu()
        self.model = replace(model, predictor=replace(predictor, ensemble=self.ensemble))
        self.encoding = Encoding(encoder.layout)
        self.request = request
        reasons = encoder.reasons(model.reference)
        self.suspects = Suspects(reasons) if suspects and isinstance(reasons, Reasons) else None

    def forward(self, cells: Tensor) -> dict[str, Tensor]:
        with _ExactScalars():
            x, surprise, unreadable = self.encoding(cells)
            chunk = Chunk(x, self.model.encoder.points(x), surprise.sum(1), unreadable.any(1))
            results = self.model.results(*self.model.score(chunk), self.request)
            if self.suspects is None:
                return results
            surprise = surprise.masked_fill(unreadable, UNREADABLE)
            return results | self.suspects(x, surprise, results["is_ood"])


class _ExactScalars(TorchFunctionMode):
    """Makes tensors of the Python floats in arithmetic, which the exporter rounds to float32."""

    ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div", "le", "lt", "ge", "gt"})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is softplus:
            # ONNX Runtime has none for float64.
            return args[0].relu() + (-args[0].abs()).exp().log1p()
        if func.__name__.strip("_") in self.ARITHMETIC and len(args) == 2:
            tensor, other = args
            if isinstance(other, float) and getattr(tensor, "dtype", None) == torch.float64:
                args = tensor, torch.tensor(other, dtype=torch.float64)
        return func(*args, **(kwargs or {}))

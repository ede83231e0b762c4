"""Several signals fused into one score, with no outliers to learn from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from demur.encoding.encoder import Chunk
from demur.likelihood import Likelihood
from demur.predictors.base import Predictor
from demur.saved import Saved
from demur.tasks import Prediction
from demur.trust.reference import Reference
from demur.trust.signals import NEEDS, measure

UNREADABLE = 1e6
"""The score of a row that cannot be read, or on which the network overflows."""

SURPRISE_WEIGHT = 2.0
MIN_SPREAD = 0.05


@dataclass(frozen=True)
class Detector(Saved):
    """Puts each signal on the scale of its spread on held-out rows, and takes a weighted mean.

    A signal s becomes z = (ln(s + floor) − centre) / spread, and then softplus(z), which behaves
    like the −log of its tail probability: an ordinary value counts for little, so it cannot
    outvote a strange one.
    """

    keys = "reference names weights floors centres spreads surprise_weight"
    reference: Reference
    names: list[str]
    weights: Tensor
    floors: Tensor
    centres: Tensor
    spreads: Tensor
    surprise_weight: float

    @classmethod
    def fit(
        cls,
        reference: Reference,
        likelihood: Likelihood,
        weights: Mapping[str, float],
        predictor: Predictor,
        held_out: Iterable[Chunk],
    ) -> "Detector":
        """`weights` names the signals. `held_out` are ordinary rows, but not calibration rows."""
        at_hand = predictor.offers | ({"rows"} if len(reference.bank) else set())
        weights = {name: weight for name, weight in weights.items() if NEEDS[name] <= at_hand}
        if (of_text := weights.pop("text", None)) and reference.apart is not None:
            count = int(reference.apart.max())
            weights |= {f"text {n + 1}": of_text / count**0.5 for n in range(count)}
        if "rows" not in at_hand:
            weights["mahalanobis"] = sum(weights.values()) or 1.0
        names = list(weights)
        parts = [measure(names, c, predictor.predict(c), likelihood, reference) for c in held_out]
        signals = torch.cat(parts).nan_to_num(0, 0, 0)
        # Where rows repeat, most distances are exactly zero. A thousandth is beneath any notice.
        floors = 0.1 * signals.quantile(0.9, dim=0) + 1e-3 * signals.mean(0) + 1e-6
        logs = (signals + floors).log()
        centres = logs.quantile(0.5, dim=0)
        spreads = ((logs.quantile(0.9, dim=0) - centres) / 1.2816).clamp_min(MIN_SPREAD)
        shares = torch.tensor([weights[name] for name in names], dtype=torch.float64)
        return cls(
            reference, names, shares / shares.sum(), floors, centres, spreads, SURPRISE_WEIGHT
        )

    def evidence(self, chunk: Chunk, prediction: Prediction, likelihood: Likelihood) -> Tensor:
        """Each signal's part of the score: [B, len(names)]."""
        signals = measure(self.names, chunk, prediction, likelihood, self.reference)
        return self.weights * softplus(
            ((signals + self.floors).log() - self.centres) / self.spreads
        )

    def score(self, chunk: Chunk, prediction: Prediction, likelihood: Likelihood) -> Tensor:
        fused = self.evidence(chunk, prediction, likelihood).sum(1)
        fused = fused + self.surprise_weight * chunk.surprise
        return fused.nan_to_num(UNREADABLE, UNREADABLE).clamp_max(UNREADABLE)

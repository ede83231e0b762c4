"""What a predictor is trained from, and what its training gives."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from demur.data.dataset import Dataset
from demur.encoding.encoder import Encoded
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.predictors.base import Predictor
from demur.storage.runs import Start
from demur.tasks.conformity import Trial
from demur.tasks.target import Target

FURTHEST_STEP = 8.0


@dataclass(frozen=True)
class Job:
    options: Options
    kind: InputKind
    data: Dataset
    start: Start
    target: Target | None
    training: Dataset
    """Like `validation`, with the weights to train by, and without absurd targets."""
    validation: Dataset

    @property
    def n_calibration(self) -> int:
        """A predictor must not look at those rows."""
        return len(self.start.split.calibration)

    @property
    def encoded(self) -> Encoded:
        return self.start.encoded

    def learnt_targets(self, rows: Dataset) -> Tensor:
        """What a network should give. For series, that is the error of a linear forecast."""
        y = rows.encode_targets(self.target)
        if (baseline := self.encoded.baseline(rows.index)) is None:
            return y
        return ((y - baseline[:, 0]) / baseline[:, 1]).clamp(-FURTHEST_STEP, FURTHEST_STEP)

    def points(self, rows: Dataset) -> Tensor:
        return self.encoded.collect(lambda chunk: (chunk.points.float(),), rows.index)[0]


class Trained(NamedTuple):
    predictor: Predictor
    out_of_fold: Trial | None = None
    """If it trained on the validation rows too: predictions to stand in for theirs."""

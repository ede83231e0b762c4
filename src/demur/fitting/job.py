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

    def points(self, rows: Dataset) -> Tensor:
        return self.encoded.collect(lambda chunk: (chunk.points.float(),), rows.index)[0]


class Trained(NamedTuple):
    predictor: Predictor
    out_of_fold: Trial | None = None
    """If it trained on the validation rows too: predictions to stand in for theirs."""

"""What a predictor is trained from, and what its training gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.split import known_rows
from demur.encoding.encoder import Encoded
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.predictors.base import Predictor
from demur.storage.runs import Start
from demur.tasks.classes import Classes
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
    is_fold: bool = False
    """Whether its model only judges one fold of a small data set, and is then dropped."""

    @property
    def n_calibration(self) -> int:
        """A predictor must not look at those rows."""
        return len(self.start.split.calibration)

    @property
    def encoded(self) -> Encoded:
        return self.start.encoded

    def for_training(self, rows: Dataset) -> Encoded:
        known = known_rows(self.start.split, self.options.seed)
        return self.kind.for_training(self.encoded, rows, known, self.target)

    def learnt_targets(self, rows: Dataset) -> Tensor:
        """What a network should give. For series, that is the error of a linear forecast."""
        y = rows.encode_targets(self.target)
        if (baseline := self.encoded.baseline(rows.index)) is None:
            return y
        return ((y - baseline[:, 0]) / baseline[:, 1]).clamp(-FURTHEST_STEP, FURTHEST_STEP)

    def unlisted(self, y: Tensor) -> Tensor:
        """Which of the calibration rows' targets `y` are of a class that no other row has."""
        if not isinstance(self.target, Classes):
            return torch.zeros(len(y), dtype=torch.bool)
        listed = self.target.codes(self.training.joined(self.validation).targets)
        if (known := self.options.target.known_labels) is not None:
            listed = np.append(listed, self.target.codes(np.array(list(known), object)))
        return ~torch.isin(y, torch.from_numpy(listed))

    def points(self, rows: Dataset) -> Tensor:
        return self.encoded.collect(lambda chunk: (chunk.points.float(),), rows.index)[0]


class Trained(NamedTuple):
    predictor: Predictor
    out_of_fold: Trial | None = None
    """If it trained on the validation rows too: predictions to stand in for theirs."""

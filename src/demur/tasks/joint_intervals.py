"""The conformity of several numbers: that of the one which is furthest off.

So a threshold gives each target an interval, and they all cover at once as often as was asked.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Generator, Tensor

from demur.saved import Tree
from demur.tasks.conformity import Conformity, Trial
from demur.tasks.intervals import Intervals
from demur.tasks.prediction import Prediction
from demur.tasks.quantities import Quantities, about_target

BALANCED_AT = 0.9
NORMAL_ERROR = 1.645
"""That quantile of a standard normal's size."""
PRIOR_ROWS = 20
"""A target's widening is shrunk as if so many rows had shown no need for it."""


@dataclass(frozen=True)
class JointIntervals(Conformity):
    parts: dict[str, Intervals]
    widenings: list[float]
    """Of each target's predicted spread, or the most overconfident would set the width of all."""

    @property
    def target(self) -> Quantities:
        return Quantities({name: part.target for name, part in self.parts.items()})

    @classmethod
    def fit(cls, target: Quantities, trial: Trial | None) -> Self:
        parts = {name: Intervals(part) for name, part in target.parts.items()}
        widenings = [1.0] * len(parts)
        if trial is None:
            return cls(parts, widenings)
        for place, (name, part) in enumerate(target.parts.items()):
            own = Trial(trial.prediction.of_target(place), trial.y[:, place], trial.n_unseen)
            widenings[place] = _widening(own)
            widened = own.prediction.widened(torch.tensor(widenings[place]))
            parts[name] = Intervals.fit(part, own._replace(prediction=widened))
        return cls(parts, widenings)

    def widened(self, prediction: Prediction) -> Prediction:
        return prediction.widened(torch.tensor(self.widenings, dtype=torch.float64))

    def marginals(
        self, prediction: Prediction, y: Tensor
    ) -> Iterator[tuple[Intervals, Prediction, Tensor]]:
        widened = self.widened(prediction)
        for place, part in enumerate(self.parts.values()):
            yield part, widened.of_target(place), y[:, place]

    @property
    def is_bounded(self) -> bool:
        return any(part.is_bounded for part in self.parts.values())

    def unbounded(self) -> "JointIntervals":
        parts = {name: part.unbounded() for name, part in self.parts.items()}
        return JointIntervals(parts, self.widenings)

    def scores(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        each = []
        marginals = zip(self.parts, self.marginals(prediction, y), strict=True)
        for name, (part, predicted, own) in marginals:
            with about_target(name):
                each.append(part.scores(predicted, own, generator)["conformity"])
        return {"conformity": torch.stack(each).amax(0)}

    def covers(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        marginals = self.marginals(prediction, y)
        each = [part.covers(predicted, own, threshold) for part, predicted, own in marginals]
        return torch.stack(each).all(0)

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        widened = self.widened(prediction)
        results: dict[str, Tensor] = {}
        for place, (name, part) in enumerate(self.parts.items()):
            own = part.results(widened.of_target(place), threshold)
            results |= {f"{column}_{name}": values for column, values in own.items()}
        return results

    def to_tree(self) -> Tree:
        parts = [part.to_tree() for part in self.parts.values()]
        return {"parts": parts, "widenings": self.widenings}

    @classmethod
    def from_tree(cls, tree: Tree, target: Quantities) -> Self:
        pairs = zip(target.parts.items(), tree["parts"], strict=True)
        parts = {name: Intervals.from_tree(own, part) for (name, part), own in pairs}
        return cls(parts, tree["widenings"])


def _widening(trial: Trial) -> float:
    prediction, y, n_unseen = trial
    errors = ((y - prediction.value).abs() / prediction.deviation)[:n_unseen]
    if not len(errors):
        return 1.0
    found = float(errors.quantile(BALANCED_AT).clamp(0.01, 100)) / NORMAL_ERROR
    # Rounded, so that it is no one row's error.
    return float(f"{found ** (n_unseen / (n_unseen + PRIOR_ROWS)):.2g}")

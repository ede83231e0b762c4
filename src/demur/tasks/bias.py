"""Correcting a predictor's bias from its outcomes, without training it again."""

from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from demur.tasks.prediction import Prediction

PRIOR_CLASS_ROWS = 5.0
"""A correction is shrunk as if so many doubtful rows had shown no bias."""
PRIOR_LEVEL_ROWS = 10.0
PRIOR_SLOPE_ROWS = 30.0
N_LINE_SUMS = 5
LEAST_FACTOR = 0.01


class Corrector(ABC):
    @abstractmethod
    def statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """[B, S], whose weighted sum `solve` takes."""

    @abstractmethod
    def solve(self, statistics: Tensor) -> Tensor:
        """The correction. Zeros change nothing, and corrections may be averaged."""

    @abstractmethod
    def apply(self, prediction: Prediction, correction: Tensor) -> Prediction: ...


class LogitOffsets(Corrector):
    def statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """The log-likelihood's gradient and curvature."""
        p = prediction.value
        return torch.cat([torch.nn.functional.one_hot(y, p.shape[1]) - p, p * (1 - p)], 1)

    def solve(self, statistics: Tensor) -> Tensor:
        gradient, curvature = statistics.chunk(2)
        step = (1 - 1 / len(gradient)) * gradient / (curvature + PRIOR_CLASS_ROWS)
        # A full Newton step overshoots for a rare class that has become common.
        return step.sign() * step.abs().log1p()

    def apply(self, prediction: Prediction, correction: Tensor) -> Prediction:
        weighted = prediction.value * correction.exp()
        return replace(prediction, value=weighted / weighted.sum(1, keepdim=True))


class ShiftAndSlope(Corrector):
    """With a slope, since growth raises large values more than small ones."""

    def statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """The sums of a least-squares line from the prediction to its error."""
        # One absurd row must not tilt the line for weeks.
        mean = prediction.value.clamp(-10, 10)
        error = (y - prediction.value).clamp(-10, 10)
        return torch.stack([torch.ones_like(mean), mean, mean**2, error, mean * error], 1)

    def solve(self, statistics: Tensor) -> Tensor:
        count, total, squares, errors, products = statistics
        middle = total / count.clamp_min(1e-9)
        mean_error = errors / count.clamp_min(1e-9)
        slope = (products - total * mean_error) / (squares - total * middle + PRIOR_SLOPE_ROWS)
        return torch.stack([errors / (count + PRIOR_LEVEL_ROWS) - slope * middle, slope])

    def apply(self, prediction: Prediction, correction: Tensor) -> Prediction:
        return replace(prediction, value=correction[0] + (1 + correction[1]) * prediction.value)


class PositiveShiftAndSlope(ShiftAndSlope):
    """For the means of counts, in which `zero` stands for none. The line would take small ones
    below that, so those are scaled as it scales the training rows' mean."""

    def __init__(self, zero: float) -> None:
        self.zero = zero

    def apply(self, prediction: Prediction, correction: Tensor) -> Prediction:
        factor = (1 - correction[0] / self.zero).clamp_min(LEAST_FACTOR)
        scaled = self.zero + factor * (prediction.value.clamp_max(0) - self.zero)
        on_line = super().apply(prediction, correction).value
        return replace(prediction, value=on_line.maximum(scaled))


class ShiftsAndSlopes(Corrector):
    """For several targets, whose statistics and corrections stand one after another."""

    each = ShiftAndSlope()

    def statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        return self.each.statistics(prediction, y).mT.flatten(1)

    def solve(self, statistics: Tensor) -> Tensor:
        return self.each.solve(statistics.view(-1, N_LINE_SUMS).T).T.flatten()

    def apply(self, prediction: Prediction, correction: Tensor) -> Prediction:
        return self.each.apply(prediction, correction.view(-1, 2).T)

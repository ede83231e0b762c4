"""How reports speak of each task."""

from typing import Any, NamedTuple

from demur.analysis.evaluation import Evaluation
from demur.tasks.target import CLASSIFICATION, MULTI_TARGET, REGRESSION
from demur.wording import number, per_cent, shortened


class Wording(NamedTuple):
    score: str
    """The key of the main figure."""
    sets: str
    error: str
    claimed: str
    actual: str
    in_per_cent: bool
    remedy: str
    """What to try if the model is no better than a constant."""


WORDING = {
    CLASSIFICATION: Wording(
        score="accuracy",
        sets="label sets",
        error="Errors",
        claimed="Confidence",
        actual="Accuracy",
        in_per_cent=True,
        remedy=(
            "If one class is rare, rank rows by --probabilities, or fit with --class-weight "
            "balanced. Otherwise it needs more rows, or columns that tell more."
        ),
    ),
    REGRESSION: Wording(
        score="rmse",
        sets="intervals",
        error="RMSE",
        claimed="Predicted standard deviation",
        actual="Actual RMSE",
        in_per_cent=False,
        remedy="It needs more rows, or columns that tell more.",
    ),
    MULTI_TARGET: Wording(
        score="scaled_rmse",
        sets="joint intervals",
        error="Scaled RMSE",
        claimed="Predicted standard deviation, scaled",
        actual="Actual RMSE, scaled",
        in_per_cent=False,
        remedy="It needs more rows, or columns that tell more.",
    ),
}


def error_of(task: str, mean_loss: Any) -> Any:
    """From the mean of `Evaluation.rows["loss"]`, which for numbers is squared."""
    return mean_loss if task == CLASSIFICATION else mean_loss**0.5


def skill(evaluation: Evaluation, target: str | None = None) -> tuple[float, float, str]:
    """The error, that of the best constant guess, and both in words. `target` is one of several."""
    if evaluation.task != CLASSIFICATION:
        end = "" if target is None else f"_{target}"
        error = evaluation[f"rmse{end}"]
        baseline = evaluation[f"baseline_rmse{end}"]
        on = "" if target is None else f" on “{shortened(target)}”"
        guess = f"always guessing the mean gives {number(baseline)}"
        return error, baseline, f"Its typical error (RMSE){on} is {number(error)}; {guess}."
    right = evaluation["accuracy"]
    baseline = evaluation["baseline_accuracy"]
    guess = f"always guessing the commonest label gives {per_cent(baseline)}"
    return 1 - right, 1 - baseline, f"It is right for {per_cent(right)} of the inputs; {guess}."

"""What is predicted: one class for each task."""

from demur.tasks.base import Prediction, Task
from demur.tasks.classification import Classification
from demur.tasks.novelty import Novelty
from demur.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression, Novelty)}

__all__ = ["TASKS", "Classification", "Novelty", "Prediction", "Regression", "Task"]

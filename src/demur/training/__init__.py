"""The one training loop. It does not know which method it runs."""

from demur.training.batches import Dataset
from demur.training.checkpoints import Checkpoints
from demur.training.loop import History, Trainer
from demur.training.ranks import Ranks

__all__ = ["Checkpoints", "Dataset", "History", "Ranks", "Trainer"]

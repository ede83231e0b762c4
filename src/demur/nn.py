"""The PyTorch-level interface, for people who write their own loop or experiment."""

from demur.encoding.images.space import ImageSpace
from demur.encoding.space import InputSpace
from demur.encoding.table.space import TableSpace
from demur.ensemble import Ensemble
from demur.likelihood import Categorical, Gaussian, Likelihood
from demur.method import Batch, Recipe, Setup
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.method.sampling.sampler import run_chains
from demur.training import Checkpoints, Dataset, Trainer
from demur.trust.scores import score

__all__ = [
    "Batch",
    "Categorical",
    "Checkpoints",
    "Dataset",
    "Energy",
    "Ensemble",
    "Gaussian",
    "ImageSpace",
    "InputSpace",
    "Langevin",
    "Likelihood",
    "Recipe",
    "Setup",
    "TableSpace",
    "Trainer",
    "run_chains",
    "score",
]

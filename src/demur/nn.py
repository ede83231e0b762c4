"""The PyTorch-level interface, for people who write their own loop or experiment."""

from demur.encoding.images.space import ImageSpace as ImageSpace
from demur.encoding.space import InputSpace as InputSpace
from demur.encoding.table.space import TableSpace as TableSpace
from demur.encoding.tensors.space import TensorSpace as TensorSpace
from demur.ensemble import Ensemble as Ensemble
from demur.likelihood import Categorical as Categorical
from demur.likelihood import Gaussian as Gaussian
from demur.likelihood import Likelihood as Likelihood
from demur.likelihood.diagonal import DiagonalGaussian as DiagonalGaussian
from demur.method import Batch as Batch
from demur.method import Recipe as Recipe
from demur.method import Setup as Setup
from demur.method.sampling.energy import Energy as Energy
from demur.method.sampling.langevin import Langevin as Langevin
from demur.method.sampling.sampler import run_chains as run_chains
from demur.predictors.scores import score as score
from demur.training import Checkpoints as Checkpoints
from demur.training import Dataset as Dataset
from demur.training import Trainer as Trainer

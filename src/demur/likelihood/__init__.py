"""What members' outputs mean. The only mathematics that knows the task."""

from demur.likelihood.base import Likelihood
from demur.likelihood.categorical import Categorical
from demur.likelihood.gaussian import Gaussian

__all__ = ["Categorical", "Gaussian", "Likelihood"]

"""Members as a tensor dimension. Knows nothing of tasks or methods."""

from demur.ensemble.base import Bodies, Factory, Network
from demur.ensemble.ensemble import Ensemble
from demur.ensemble.mlp import MLP

__all__ = ["MLP", "Bodies", "Ensemble", "Factory", "Network"]

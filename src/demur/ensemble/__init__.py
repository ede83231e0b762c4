"""Members as a tensor dimension. Knows nothing of tasks or methods."""

from demur.ensemble.base import Bodies, Factory, Network
from demur.ensemble.cnn import CNN
from demur.ensemble.ensemble import Ensemble
from demur.ensemble.mlp import MLP
from demur.ensemble.pretrained import Pretrained
from demur.ensemble.wide_resnet import WideResNet

__all__ = ["CNN", "MLP", "Bodies", "Ensemble", "Factory", "Network", "Pretrained", "WideResNet"]

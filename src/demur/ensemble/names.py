"""The built-in networks by name."""

from pathlib import Path
from typing import Any

from torch import nn

from demur.ensemble.base import Factory, Network
from demur.ensemble.cnn import CNN
from demur.ensemble.mlp import MLP
from demur.ensemble.pretrained import Pretrained
from demur.ensemble.wide_resnet import WideResNet
from demur.errors import InputError
from demur.settings import check_choice

NETWORKS: dict[str, type[Network]] = {
    network.name: network for network in (MLP, CNN, WideResNet, Pretrained)
}


def resolve_network(network: Any) -> Network | Factory | None:
    """What the user's `network` argument stands for. None leaves the choice to demur."""
    if isinstance(network, Path) or (isinstance(network, str) and _names_an_encoder(network)):
        return Pretrained(str(network))
    if isinstance(network, str):
        if wide := WideResNet.named(network):
            return wide
        check_choice("network", network, ("auto", *NETWORKS))
        return None if network == "auto" else NETWORKS[network]()
    if isinstance(network, nn.Module):
        raise InputError(
            "network takes a factory, not a module, because every member needs its own weights: "
            "pass `lambda input_shape: MyModule(...)`."
        )
    if isinstance(network, type) and issubclass(network, Network):
        return network()
    if not (isinstance(network, Network) or callable(network)):
        raise InputError(f"network must be a name, a settings object or a factory: {network!r}.")
    return network


def _names_an_encoder(name: str) -> bool:
    is_built_in = name == "auto" or name in NETWORKS
    return not is_built_in and ("/" in name or Path(name, "config.json").is_file())


def network_to_json(network: Network | Factory) -> dict[str, Any]:
    """A factory is code, which a file must not hold, so only its name is recorded."""
    if isinstance(network, Network):
        return network.to_json()
    return {"name": "factory", "called": getattr(network, "__name__", type(network).__name__)}

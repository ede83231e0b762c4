"""A small convolutional network that trains on a CPU."""

from dataclasses import dataclass

from torch import Generator, nn

from demur.ensemble.base import Bodies, Network
from demur.ensemble.modules import ConvolutionalBodies
from demur.errors import InputError
from demur.settings import check_count

FINAL_SIDE = 4
MAX_GROWTH = 4
"""Channels double as the sides halve, up to this multiple of the first layer's."""


@dataclass(frozen=True, kw_only=True)
class ImageNetwork(Network):
    """A network that works on pixels.

    Args:
        size: Scale images so that their longer side has this many pixels. None keeps small images
            as they are.
        flip: Mirror training images at random. None does so unless the data show that left and
            right matter.
        shift: Move training images at random by up to this many pixels. None goes by their size.
    """

    size: int | None = None
    flip: bool | None = None
    shift: int | None = None

    def __post_init__(self) -> None:
        check_count("size", self.size)
        check_count("shift", self.shift, minimum=0)
        if not isinstance(self.flip, bool | None):
            raise InputError(f"flip must be True, False or None; got {self.flip!r}.")


@dataclass(frozen=True)
class CNN(ImageNetwork):
    """Strided convolutions down to 4×4, then one dense layer.

    It has no BatchNorm, so the energy is the same function in training, in sampling and in use.

    Args:
        channels: The number of channels in the first layer.
        features: The width of the dense layer.

    Examples:
        >>> import demur
        >>> model = demur.EnsembleClassifier(network=demur.CNN(channels=16, flip=False))
        >>> model.network.channels
        16
    """

    name = "cnn"
    channels: int = 24
    features: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("channels", self.channels)
        check_count("features", self.features)

    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        return ConvolutionalBodies(self._member, input_shape, n_members, generator)

    def _member(self, input_shape: tuple[int, ...]) -> nn.Module:
        channels, height, width = input_shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > FINAL_SIDE:
            wider = min(2 * channels, MAX_GROWTH * self.channels) if layers else self.channels
            # The first layer is cheap, and its wide kernel keeps texture despite the stride.
            kernel = 3 if layers else 5
            layers += [nn.Conv2d(channels, wider, kernel, 2, kernel // 2), nn.ReLU(inplace=True)]
            channels = wider
            height = (height + 1) // 2
            width = (width + 1) // 2
        dense = nn.Linear(channels * height * width, self.features)
        member = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU(inplace=True))
        for layer in member:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        return member

"""Wide residual networks (Zagoruyko and Komodakis 2016), as Yashima et al. (2022) train them."""

import math
import re
from dataclasses import dataclass

from torch import Generator, Tensor, nn
from torch.nn import functional

from demur.ensemble.base import Bodies
from demur.ensemble.cnn import ImageNetwork
from demur.ensemble.modules import ConvolutionalBodies
from demur.errors import InputError
from demur.settings import check_count


@dataclass(frozen=True)
class WideResNet(ImageNetwork):
    """WRN-`depth`-`widen`: three stages of pre-activation blocks, then global average pooling.

    Args:
        depth: 10, 16, 22, 28 and so on: each stage has (depth − 4) / 6 blocks.
        widen: The stages have 16, 32 and 64 times this many channels.
        stem_stride: The stride of the first convolution. 2 makes the network four times cheaper.

    Examples:
        >>> import demur
        >>> model = demur.EnsembleClassifier(network=demur.WideResNet(depth=28, widen=2))
        >>> model.network.depth
        28
    """

    name = "wrn"
    depth: int = 16
    widen: int = 4
    stem_stride: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("depth", "widen", "stem_stride"):
            check_count(name, getattr(self, name))
        if self.depth < 10 or self.depth % 6 != 4:
            raise InputError(f"A Wide ResNet's depth is 10, 16, 22, 28, ...; got {self.depth}.")

    @classmethod
    def named(cls, name: str) -> "WideResNet | None":
        """The network that a name such as "wrn-16-4" stands for."""
        match = re.fullmatch(r"wrn-(\d{1,3})-(\d{1,2})", name)
        return match and cls(int(match[1]), int(match[2]))

    def head_bound(self, width: int, n_outputs: int) -> float:
        # The paper's bound for 100 classes. It would be huge for two, hence the floor.
        return 1 / math.sqrt(max(n_outputs, 10))

    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        return ConvolutionalBodies(self._member, input_shape, n_members, generator)

    def _member(self, input_shape: tuple[int, ...]) -> nn.Module:
        kernel = 2 * self.stem_stride + 1
        channels = 16
        layers: list[nn.Module] = [_convolution(input_shape[0], channels, self.stem_stride, kernel)]
        for stage in range(3):
            wider = 16 * 2**stage * self.widen
            for block in range((self.depth - 4) // 6):
                layers.append(_Block(channels, wider, stride=2 if stage and not block else 1))
                channels = wider
        pooling = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return nn.Sequential(*layers, *_activation(channels), *pooling)


def _convolution(n_inputs: int, n_outputs: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(n_inputs, n_outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _activation(channels: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(channels), nn.ReLU(inplace=True)


class _Block(nn.Module):
    """The shortcut has no weights: it pools, and pads the channels with zeros."""

    def __init__(self, n_inputs: int, n_outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.new_channels = n_outputs - n_inputs
        self.residual = nn.Sequential(
            *_activation(n_inputs),
            _convolution(n_inputs, n_outputs, stride),
            *_activation(n_outputs),
            _convolution(n_outputs, n_outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.stride == 1 else functional.avg_pool2d(x, self.stride, ceil_mode=True)
        if self.new_channels:
            shortcut = functional.pad(shortcut, (0, 0, 0, 0, 0, self.new_channels))
        return self.residual(x) + shortcut

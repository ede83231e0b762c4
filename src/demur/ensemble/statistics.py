"""BatchNorm for made-up inputs.

Under its running statistics, which are constants, a layer's scale would change the outputs on
made-up inputs but not on real ones. Their loss would then inflate the weights without bound. So
they are normalised by the statistics of the real rows beside them, and the gradient flows through
those.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class BatchStatistics:
    """Those that one pass through `network` meets, for another pass to use."""

    def __init__(self, network: nn.Module) -> None:
        self._layers = [m for m in network.modules() if isinstance(m, _BatchNorm) and m.training]
        # A layer may be called several times in a pass.
        self._met: dict[nn.Module, deque[tuple[Tensor, Tensor]]] = defaultdict(deque)

    def recording(self) -> AbstractContextManager[None]:
        return self._hooked(self._record)

    def applying(self) -> AbstractContextManager[None]:
        return self._hooked(self._apply)

    @contextmanager
    def _hooked(self, hook: Callable[..., Tensor | None]) -> Iterator[None]:
        with ExitStack() as handles:
            for layer in self._layers:
                handles.enter_context(layer.register_forward_hook(hook))
            yield

    def _record(self, layer: _BatchNorm, inputs: tuple[Tensor], output: Tensor) -> None:
        x = inputs[0].float()
        others = [0, *range(2, x.ndim)]
        mean = x.mean(others, keepdim=True)
        self._met[layer].append((mean, (x - mean).square().mean(others, keepdim=True)))

    def _apply(self, layer: _BatchNorm, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        if not self._met[layer]:
            return None
        mean, variance = self._met[layer].popleft()
        factor = (variance + layer.eps).rsqrt()
        if layer.weight is not None:
            factor = factor * layer.weight.view_as(mean)
        offset = -mean * factor
        if layer.bias is not None:
            offset = offset + layer.bias.view_as(mean)
        return torch.addcmul(offset, inputs[0].float(), factor).to(output.dtype)

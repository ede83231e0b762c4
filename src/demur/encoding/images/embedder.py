"""The frozen encoder of a model of images."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.resized import as_tensor
from demur.encoding.pretrained.embedder import Embedder


@dataclass
class ImageEmbedder(Embedder):
    side: int
    """Images are embedded as squares of so many pixels."""
    preparations: list[dict[str, Any]] = field(default_factory=list)
    """Overrides of the encoder's own settings for pixels, if the model may have had such. The
    fingerprint tells which."""

    def _candidates(self) -> Iterator[Backbone]:
        for overrides in (*self.preparations, None):
            yield load_backbone(self.origin.source, self.origin.revision, self.device, overrides)

    def _compute(self, items: list[NDArray[np.uint16]]) -> Tensor:
        x = as_tensor(np.stack(items)).to(self.device)
        # Rounding depends on the batch's size, which depends on what the cache held.
        batches = x.split(1) if self.device.type == "cpu" else [x]
        return torch.cat([self.encoder.embed(batch) for batch in batches]).cpu()

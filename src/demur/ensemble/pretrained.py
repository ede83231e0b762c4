"""Small members on the embeddings of one frozen, pretrained encoder."""

import os
from dataclasses import dataclass

from torch import Generator

from demur.ensemble.base import Bodies, Network
from demur.ensemble.mlp import MLP
from demur.errors import InputError
from demur.limits import MAX_ENCODER_SIDE
from demur.settings import check_count, check_range


@dataclass(frozen=True)
class Pretrained(Network):
    """Each image or text is embedded once, and the members are MLPs on the embeddings.

    Args:
        source: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote. For text,
            the default stands for sentence-transformers/all-MiniLM-L6-v2.
        revision: A branch, tag or commit on the hub. The model file records the commit.
        size: The side of the square that the encoder sees. None takes the encoder's own, but
            enlarges small images no more than four times. Where a `NoveltyDetector` looks for
            defects, a picture keeps its shape, and gets as many pixels as this square.
        hidden: The widths of each member's hidden layers.
        cache: Keep embeddings on disk, so that nothing is embedded twice.

    Examples:
        >>> import demur
        >>> model = demur.NoveltyDetector(network=demur.Pretrained("microsoft/resnet-50"))
        >>> model.network.source
        'microsoft/resnet-50'
    """

    name = "pretrained"
    source: str = "facebook/dinov2-small"
    revision: str | None = None
    size: int | None = None
    hidden: tuple[int, ...] = (256,)
    cache: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | os.PathLike) or not str(self.source):
            raise InputError(f"source must be a name on the hub or a folder; got {self.source!r}.")
        object.__setattr__(self, "source", os.fspath(self.source))
        object.__setattr__(self, "hidden", MLP(self.hidden).hidden)
        check_count("size", self.size)
        check_range("size", self.size, 1, MAX_ENCODER_SIDE, ends="[]")

    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        return MLP(self.hidden, "silu").bodies(input_shape, n_members, generator)

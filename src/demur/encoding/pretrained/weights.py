"""Hashes that tell an encoder's weights from any others."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from safetensors import safe_open
from torch import Tensor, nn

from demur.encoding.pretrained.hub import Repository
from demur.errors import InputError


class Fingerprints(NamedTuple):
    """Hashes of all that an encoder's embeddings depend on. Either proves it to be the same."""

    loaded: str
    """With the weights as they are in memory, which a copy of the module shares."""
    stored: str
    """With the weights as their files have them, which no version of transformers rearranges."""


class WeightHashes(NamedTuple):
    loaded: bytes
    stored: bytes

    @classmethod
    def of(cls, repository: Repository, model: nn.Module, missing: list[str]) -> Self:
        """The pooler is never used. Any other weight that is `missing` would be random."""
        if missing := sorted(key for key in missing if "pooler" not in key):
            raise InputError(
                f"{repository.source} lacks some of its model's weights, such as {missing[0]}."
            )
        loaded = _hashes(model.state_dict().items())
        # transformers may have found the files in another snapshot.
        return cls(loaded, _hashes(_stored_weights(repository.folder)) or loaded)

    def fingerprints(self, before: bytes, after: bytes = b"") -> Fingerprints:
        """`before` and `after` are whatever else the embeddings depend on."""
        return Fingerprints(*(hashlib.sha256(before + own + after).hexdigest() for own in self))


def _stored_weights(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in (*folder.glob("model.safetensors"), *folder.glob("model-*-of-*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                weight = file.get_tensor(name)
                yield name, weight.float() if weight.is_floating_point() else weight


def _hashes(weights: Iterable[tuple[str, Tensor]]) -> bytes:
    # Sorted by content, because the weights' names and order vary between versions of transformers.
    used = (weight for name, weight in weights if "pooler" not in name)
    return b"".join(sorted(hashlib.sha256(weight.numpy().tobytes()).digest() for weight in used))

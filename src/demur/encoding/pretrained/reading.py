"""How a sentence encoder reads a text: in which pieces, and how it pools their tokens."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from demur.errors import InputError
from demur.saved import Saved

Whole = TypeVar("Whole", bound=Sequence[Any])

MAX_TOKENS = 512
MAX_PIECES = 64

POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.sum(1),
    "cls": lambda states: states[:, 0],
    "lasttoken": lambda states: states[:, -1],
    "max": lambda states: states.amax(1),
    "weightedmean": lambda states: torch.arange(1, states.shape[1] + 1).to(states) @ states,
}
"""[B, L, D] without padding -> [B, D], up to a factor, since embeddings are normalised."""

_SPELLINGS = {
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",
    "cls_token": "cls",
    "max_tokens": "max",
    "weightedmean_tokens": "weightedmean",
}


@dataclass(frozen=True)
class TextReading(Saved):
    """A model keeps these, since an encoder's own settings may be out of reach or may change."""

    keys = "max_tokens pooling max_pieces names_symbols"
    max_tokens: int
    """In one piece."""
    pooling: str
    max_pieces: int | None = MAX_PIECES
    """None reads only a text's opening."""
    names_symbols: bool = True
    """Whether a symbol that the encoder lacks, such as an emoji, is read as its name."""

    def __post_init__(self) -> None:
        if self.pooling not in POOLINGS:
            raise ValueError(f"it pools tokens by {self.pooling!r}")


def pooling_of(source: str, config: dict[str, Any]) -> str:
    """What sentence-transformers' pooling `config` asks for, in its older or its newer form."""
    asked = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_set in config.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    modes = [asked] if isinstance(asked, str) else asked or ["mean"]
    pooling = " and ".join(_SPELLINGS.get(mode, mode) for mode in modes)
    if pooling not in POOLINGS:
        raise InputError(
            f"{source} pools its tokens by {pooling}, which demur does not do. Choose an encoder "
            f"that uses one of: {', '.join(POOLINGS)}."
        )
    return pooling


def pieces_of(whole: Whole, size: int, max_pieces: int) -> list[Whole]:
    """Equal pieces of at most `size`. Of too many, some from the first to the last."""
    n_pieces = max(-(-len(whole) // size), 1)
    ends = np.linspace(0, len(whole), n_pieces + 1).round().astype(int)
    chosen = np.linspace(0, n_pieces - 1, min(n_pieces, max_pieces)).round().astype(int)
    return [whole[ends[piece] : ends[piece + 1]] for piece in chosen]  # type: ignore[misc]


def with_symbols_named(text: str, is_known: Callable[[str], bool]) -> str:
    """An encoder that lacks 😀 and 😡 takes them for the same, but it knows "grinning face"."""
    if text.isascii():
        return text
    symbols = (sign for sign in set(text) if unicodedata.category(sign).startswith("S"))
    names = {sign: unicodedata.name(sign, "") for sign in symbols if not is_known(sign)}
    return text.translate({ord(sign): f" {name.lower()} " for sign, name in names.items()})

"""Columns of free text, as a sentence encoder's embeddings and then a mark for a blank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from demur.encoding.aspects import Aspect, Features, along_main_axes
from demur.encoding.pretrained.sentences import TextEmbedder, TextOrigin
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.scaling import Floats
from demur.encoding.schema import Cells, Schema
from demur.encoding.schema.text import MISSING_TEXT, cell_text, distinct, quoted
from demur.encoding.space import InputSpace
from demur.encoding.table.block import Block, Positions, missing_phrase, surprise_at
from demur.errors import InputError
from demur.neighbours import Index, nearest
from demur.saved import Saved, Tree

STORED_CHARS = 100
UNIT_BESIDE_OTHERS = 0.05
"""The size of an embedding's coordinates beside other columns. At full size, a network learns the
texts by heart before it has learnt the numbers."""

MAX_FITTED_ROWS, N_PROBES, MAX_REPEATED = 20_000, 500, 1000
ROUNDING = 1e-4
"""Embeddings that differ by less than this share of their length are of the same text."""


def as_text_column(X: Any, name: str, is_expected: bool = False) -> Any:
    """A flat list, array or series of texts as a frame. Anything else stays as it is."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if isinstance(X, str) and is_expected:
        raise InputError("This model takes a list of texts. Put a single one in a list.")
    some = list(X[:N_PROBES]) if is_flat else []
    are_blank = is_expected and is_flat and all(pd.isna(cell) is True for cell in some)
    if not (are_blank or any(isinstance(cell, str) for cell in some)):
        return X
    return (
        X.to_frame(name)
        if isinstance(X, pd.Series)
        else pd.DataFrame({name: list(X)}, dtype=object)
    )


class Embedded(NamedTuple):
    """A column's different texts, their vectors, and each row's position in both, or -1."""

    texts: list[str]
    vectors: Features
    codes: Positions

    @classmethod
    def of(
        cls, cells: Cells, name: str, embedder: TextEmbedder, verbose: bool = False
    ) -> "Embedded":
        if name not in cells.parsed:
            positions, values = distinct(cells.others[name])
            texts = [None if (t := cell_text(value)) in MISSING_TEXT else t for value in values]
            codes, kept = pd.factorize(np.array([*texts, None], object)[positions])
            vectors = np.empty((0, 0), np.float32)
            if len(kept):
                vectors = embedder.embed(list(kept), f"Embedding {quoted(name)}", verbose)
            cells.parsed[name] = cls(list(kept), vectors, codes)
        return cells.parsed[name]


class TextSetup(NamedTuple):
    embedder: TextEmbedder
    strata: Tensor | None
    has_targets: bool
    max_stored_rows: int
    verbose: bool


@dataclass(frozen=True)
class TextCoding(Saved):
    """Embeddings less their training mean, over one scale, which keeps the encoder's own notion of
    distance. A training text is about `usual_gap` from its nearest, give or take `gap_spread`.
    `stored` has the start of each stored row's text.

    An embedding's last digits depend on its batch and on the processor. Where texts repeat, the
    usual distance is zero and scores tie, so those digits would raise alarms. The commonest texts
    therefore always get the very embeddings that they had in the fit, which are in `repeated`.
    """

    keys = "name centre scale blank_share blank_surprise usual_gap gap_spread stored repeated"
    name: str
    centre: Tensor
    scale: float
    blank_share: float
    blank_surprise: float
    usual_gap: float
    gap_spread: float
    stored: list[str]
    repeated: Tensor

    @classmethod
    def fit(
        cls, name: str, column: Embedded, rows: Positions, max_stored: int, unit: float
    ) -> Self:
        codes = column.codes[rows]
        if not (codes >= 0).any():
            raise InputError(f"The text column {quoted(name)} is empty in every training row.")
        vectors = torch.from_numpy(column.vectors[codes[codes >= 0][:MAX_FITTED_ROWS]])
        centre, blank_share = vectors.mean(0), float((codes < 0).mean())
        scale = max(float((vectors - centre).square().mean().sqrt()), 1e-3) / unit
        some = vectors[: max(max_stored, 2)] / scale
        gaps = nearest(some[:N_PROBES], some, 2)[0][:, -1]
        usual, high = np.quantile(gaps.numpy(), [0.5, 0.9]).tolist()
        spread = max((high - usual) / 1.2816, 0.05 * unit * len(centre) ** 0.5)
        stored = ["" if c < 0 else column.texts[c][: STORED_CHARS + 1] for c in codes[:max_stored]]
        surprise = surprise_at(blank_share, len(rows))
        counts = np.bincount(column.codes[column.codes >= 0])
        commonest = np.argsort(-counts, kind="stable")[: min(MAX_REPEATED, max_stored)]
        repeated = torch.from_numpy(column.vectors[commonest[counts[commonest] > 1]])
        return cls(name, centre, scale, blank_share, surprise, usual, spread, stored, repeated)

    @cached_property
    def _repeated_index(self) -> Index:
        return Index(self.repeated - self.centre)

    def _centred(self, vectors: Tensor) -> Tensor:
        centred, index = vectors - self.centre, self._repeated_index
        if not len(index.rows):
            return centred
        gaps, closest = index.nearest(centred, 1)
        is_same = gaps <= ROUNDING * vectors.norm(dim=1, keepdim=True)
        return torch.where(is_same, index.rows[closest[:, 0]], centred)

    def encode(self, column: Embedded, rows: Positions) -> Features:
        codes = column.codes[rows]
        x = np.zeros((len(rows), len(self.centre) + 1), np.float32)
        if (present := codes >= 0).any():
            vectors = torch.from_numpy(column.vectors[codes[present]])
            x[present, :-1] = self._centred(vectors).numpy() / self.scale
        x[:, -1] = ~present
        return x


class TextBlock(Block):
    kind, is_embedded = "text", True

    def __init__(self, embedder: TextEmbedder, codings: list[TextCoding], unit: float) -> None:
        self.embedder, self.codings, self.names = embedder, codings, [c.name for c in codings]
        self.width, self.unit = len(codings[0].centre) + 1, unit
        self.owners = np.arange(len(codings)).repeat(self.width)
        # A whole text counts in distances as much as one number does.
        self.weight = self.width**-0.5 / unit
        self._spaces = [
            EmbeddingSpace(0.0, torch.zeros(1, self.width - 1), unit=unit) for _ in codings
        ]

    @classmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = None
    ) -> Self:
        """`setup` is a `TextSetup`."""
        columns = [Embedded.of(cells, name, setup.embedder, setup.verbose) for name in names]
        unit = 1.0 if len(names) == len(schema.used) else UNIT_BESIDE_OTHERS
        pairs = list(zip(names, columns, strict=True))
        block = cls(
            setup.embedder,
            [TextCoding.fit(*p, rows, setup.max_stored_rows, unit) for p in pairs],
            unit,
        )
        some = rows[:MAX_FITTED_ROWS]
        strata = None if setup.strata is None else setup.strata[: len(some)]
        parts = torch.from_numpy(block.encode(cells, some)).split(block.width, 1)
        block._spaces = [
            EmbeddingSpace.fit(x[:, :-1], strata, setup.has_targets, unit) for x in parts
        ]
        return block

    def to_tree(self) -> Tree:
        columns = [coding.to_tree() for coding in self.codings]
        return {"origin": self.embedder.origin.to_tree(), "columns": columns, "unit": self.unit}

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        embedder = TextEmbedder(TextOrigin.from_tree(tree["origin"]), torch.device("cpu"))
        return cls(
            embedder, [TextCoding.from_tree(column) for column in tree["columns"]], tree["unit"]
        )

    def work_on(self, device: torch.device) -> None:
        self.embedder.device = device

    def spaces(self) -> list[tuple[int, InputSpace]]:
        return [(column * self.width, space) for column, space in enumerate(self._spaces)]

    def fingerprint(self, cells: Cells, rows: Positions) -> bytes:
        """An embedding's last digits depend on its batch, so the text stands for it."""
        texts = [list(map(str, cells.others[name].iloc[rows])) for name in self.names]
        return ascii([self.embedder.origin.fingerprint, texts]).encode()

    def details(self) -> dict[str, str]:
        return dict.fromkeys(self.names, f"embedded by {self.embedder.origin.source}")

    def column(self, cells: Cells, column: int) -> Embedded:
        return Embedded.of(cells, self.names[column], self.embedder)

    def encode(self, cells: Cells, rows: Positions) -> Features:
        return np.hstack(
            [c.encode(self.column(cells, i), rows) for i, c in enumerate(self.codings)]
        )

    def decode(self, x: Tensor) -> dict[str, Any]:
        raise InputError(
            f"The text column {quoted(self.names[0])} cannot be sampled: an encoder has no way "
            "back from embeddings to words."
        )

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        blank = np.stack([self.column(cells, i).codes[rows] < 0 for i in range(len(self.names))], 1)
        return blank * np.array([coding.blank_surprise for coding in self.codings])

    def oddity(self, cells: Cells, row: int, column: int) -> str:
        return missing_phrase(self.names[column], self.codings[column].blank_share)

    def empty_columns(self, cells: Cells) -> dict[str, float]:
        empty = (c for i, c in enumerate(self.codings) if not self.column(cells, i).texts)
        return {coding.name: coding.blank_share for coding in empty}

    def deviation(self, column: int, x: Features, similar: Features, usual: float) -> Features:
        coding = self.codings[column]
        gaps = np.linalg.norm((x - similar[:, 0])[:, self.owners == column], axis=1)
        # An ordinary cell of any kind is about one spread from its like.
        return np.maximum(1 + (gaps - coding.usual_gap) / coding.gap_spread, 0)

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Features) -> list[str]:
        phrase = f"{self.names[column]} is unlike the training texts"
        return ["" if code < 0 else phrase for code in self.column(cells, column).codes[rows]]

    def quote(self, column: int, positions: list[int]) -> str:
        stored = self.codings[column].stored
        text = next(filter(None, (stored[position] for position in positions)), None)
        return "" if text is None else f" (the nearest is {quoted(text, STORED_CHARS)})"

    def aspects(self, cells: Cells, rows: Positions, x: Features, n_old: int) -> list[Aspect]:
        found, change = [], "the texts are about other things, or come in another mix"
        for name, own in zip(self.names, np.split(x, len(self.names), axis=1), strict=True):
            old, new = own[:n_old, -1].mean(), own[n_old:, -1].mean()
            blanks = float(abs(new - old)), f"blank in {new:.0%} of rows, was {old:.0%}"
            found.append(Aspect(name, own[:, -1:].round().copy, lambda blanks=blanks: blanks))  # type: ignore[misc]
            found += along_main_axes(name, own[:, :-1], n_old, change)
        return found

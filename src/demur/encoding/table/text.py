"""Columns of free text. Each is an embedding, its n-grams' scores, and a mark for a blank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.columns.schema import Cells, Schema
from demur.columns.text import MISSING_TEXT, cell_text, distinct
from demur.encoding.drift_features import DriftFeature, Features, distribution, main_axes
from demur.encoding.encoder import ColumnView
from demur.encoding.pretrained.embedder import Origin
from demur.encoding.pretrained.reading import TextReading
from demur.encoding.pretrained.sentences import TextEmbedder
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.scaling import Floats
from demur.encoding.space import InputSpace
from demur.encoding.table.block import Block, Positions, Similar, surprise_at
from demur.encoding.table.ngrams import NGramModel
from demur.errors import InputError
from demur.microaggregation import MIN_ROWS, cluster_means, cluster_rows
from demur.neighbours import Index, nearest
from demur.saved import Saved, Tree
from demur.wording import quoted

UNIT_BESIDE_OTHERS = 0.05
"""The size of an embedding's coordinates beside other columns. At full size, a network learns the
texts by heart before it has learnt the numbers."""

NGRAM_GAIN = 4.0
"""A standard deviation of the target, in the n-grams' scores, is so many of those coordinates."""

MAX_FITTED_ROWS = 20_000
MAX_CLUSTERED_ROWS = 5000
N_PROBES = 500
MAX_REPEATED = 1000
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


def different_texts(cells: pd.Series) -> tuple[Positions, list[str]]:
    """Each cell's position among the texts, or -1 for a blank, and those texts."""
    positions, values = distinct(cells)
    texts = [None if (t := cell_text(value)) in MISSING_TEXT else t for value in values]
    codes, kept = pd.factorize(np.array([*texts, None], object)[positions])
    return codes, list(kept)


class Embedded(NamedTuple):
    """A column's different texts, their vectors, and each row's position in both, or -1."""

    texts: list[str]
    vectors: Features
    codes: Positions
    scores: Features | None = None
    """Of the texts' n-grams, once they are worked out."""

    @classmethod
    def of(
        cls, cells: Cells, name: str, embedder: TextEmbedder, verbose: bool = False
    ) -> "Embedded":
        if name not in cells.parsed:
            codes, kept = different_texts(cells.others[name])
            vectors = np.empty((0, 0), np.float32)
            if len(kept):
                vectors = embedder.embed(kept, f"Embedding {quoted(name)}", verbose)
            cells.parsed[name] = cls(kept, vectors, codes)
        return cells.parsed[name]


class TextSetup(NamedTuple):
    embedder: TextEmbedder
    max_stored_rows: int
    verbose: bool
    targets: Floats | None = None
    """What the n-grams should predict of each training row, at unit variance: [N, n_outputs]."""


@dataclass(frozen=True)
class TextCoding(Saved):
    """Embeddings less their training mean, over one scale, which keeps the encoder's own notion of
    distance. A new text is about `usual_gap` from its nearest, give or take `gap_spread`."""

    keys = "name centre scale blank_share blank_surprise usual_gap gap_spread repeated ngrams"
    name: str
    centre: Tensor
    scale: float
    blank_share: float
    blank_surprise: float
    usual_gap: float
    gap_spread: float
    repeated: Tensor
    """The embeddings of texts that at least five rows share, which get these very numbers again.
    An embedding's last digits depend on its batch and on the processor. Where texts repeat, the
    usual distance is zero and scores tie, so those digits would raise alarms."""
    ngrams: NGramModel | None

    @classmethod
    def fit(
        cls, name: str, column: Embedded, rows: Positions, setup: TextSetup, unit: float
    ) -> Self:
        codes = column.codes[rows]
        if not (codes >= 0).any():
            raise InputError(f"The text column {quoted(name)} is empty in every training row.")
        fitted = np.flatnonzero(codes >= 0)[:MAX_FITTED_ROWS]
        vectors = torch.from_numpy(column.vectors[codes[fitted]])
        centre = vectors.mean(0)
        scale = max(float((vectors - centre).square().mean().sqrt()), 1e-3) / unit
        gaps = _gaps((vectors - centre) / scale, setup.max_stored_rows)
        usual, high = np.quantile(gaps.numpy(), [0.5, 0.9]).tolist()
        spread = max((high - usual) / 1.2816, 0.05 * unit * len(centre) ** 0.5)
        blank_share = float((codes < 0).mean())
        surprise = surprise_at(blank_share, len(rows))
        ngrams = None
        if setup.targets is not None:
            texts = [column.texts[code] for code in codes[fitted]]
            ngrams = NGramModel.fit(texts, setup.targets[fitted], NGRAM_GAIN * unit)
        repeated = _repeated(column)
        return cls(name, centre, scale, blank_share, surprise, usual, spread, repeated, ngrams)

    @property
    def width(self) -> int:
        n_scores = 0 if self.ngrams is None else self.ngrams.offsets.shape[1]
        return len(self.centre) + n_scores + 1

    @cached_property
    def _repeated_index(self) -> Index:
        return Index(self.repeated - self.centre)

    def encode(self, column: Embedded, rows: Positions) -> Features:
        codes = column.codes[rows]
        x = np.zeros((len(rows), self.width), np.float32)
        if (present := codes >= 0).any():
            vectors = torch.from_numpy(column.vectors[codes[present]])
            centred = vectors - self.centre
            if len(self.repeated):
                gaps, closest = self._repeated_index.nearest(centred, 1)
                is_same = gaps <= ROUNDING * vectors.norm(dim=1, keepdim=True)
                centred = torch.where(is_same, self._repeated_index.rows[closest[:, 0]], centred)
            x[present, : len(self.centre)] = centred.numpy() / self.scale
            if column.scores is not None:
                x[present, len(self.centre) : -1] = column.scores[codes[present]]
        x[:, -1] = ~present
        return x


def _gaps(vectors: Tensor, max_stored: int) -> Tensor:
    """How far some texts are from the others, or from the centres of their clusters."""
    if max_stored or len(vectors) < 2 * MIN_ROWS:
        some = vectors[: max(max_stored, 2)]
        return nearest(some[:N_PROBES], some, 2)[0][:, -1]
    n_probes = min(len(vectors) // 5, N_PROBES)
    others = vectors[n_probes:MAX_CLUSTERED_ROWS]
    clusters = cluster_rows(others, torch.zeros(len(others), dtype=torch.long))
    return nearest(vectors[:n_probes], cluster_means(others, clusters), 1)[0][:, 0]


def _repeated(column: Embedded) -> Tensor:
    counts = np.bincount(column.codes[column.codes >= 0])
    commonest = np.argsort(-counts, kind="stable")[:MAX_REPEATED]
    return torch.from_numpy(column.vectors[commonest[counts[commonest] >= MIN_ROWS]])


class TextBlock(Block):
    kind = "text"
    is_embedded = True

    def __init__(self, embedder: TextEmbedder, codings: list[TextCoding], unit: float) -> None:
        self.embedder = embedder
        self.codings = codings
        self.unit = unit
        self.names = [coding.name for coding in codings]
        self.width = codings[0].width
        self.column_ids = np.arange(len(codings)).repeat(self.width)
        # A whole text counts in distances as much as one number does.
        self.weight = self.width**-0.5 / unit

    @classmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = None
    ) -> Self:
        """`setup` is a `TextSetup`."""
        columns = {name: Embedded.of(cells, name, setup.embedder, setup.verbose) for name in names}
        unit = 1.0 if len(names) == len(schema.used) else UNIT_BESIDE_OTHERS
        codings = [TextCoding.fit(name, columns[name], rows, setup, unit) for name in names]
        return cls(setup.embedder, codings, unit)

    def to_tree(self) -> Tree:
        columns = [coding.to_tree() for coding in self.codings]
        return {
            "origin": self.embedder.origin.to_tree(),
            "reading": self.embedder.reading and self.embedder.reading.to_tree(),
            "columns": columns,
            "unit": self.unit,
        }

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        reading = tree["reading"] and TextReading.from_tree(tree["reading"])
        embedder = TextEmbedder(Origin.from_tree(tree["origin"]), torch.device("cpu"), reading)
        return cls(
            embedder, [TextCoding.from_tree(column) for column in tree["columns"]], tree["unit"]
        )

    def work_on(self, device: torch.device) -> None:
        self.embedder.device = device

    def spaces(self) -> list[tuple[int, InputSpace]]:
        space = EmbeddingSpace.noiseless(self.width - 1, self.unit)
        return [(column * self.width, space) for column in range(len(self.names))]

    def fingerprint(self, cells: Cells, rows: Positions) -> bytes:
        """An embedding's last digits depend on its batch, so the text stands for it."""
        texts = [list(map(str, cells.others[name].iloc[rows])) for name in self.names]
        return ascii([self.embedder.origin.fingerprint, texts]).encode()

    def details(self) -> dict[str, str]:
        return dict.fromkeys(self.names, f"embedded by {self.embedder.origin.source}")

    def column(self, cells: Cells, column: int) -> Embedded:
        coding = self.codings[column]
        found = Embedded.of(cells, coding.name, self.embedder)
        if coding.ngrams is not None and found.scores is None and found.texts:
            found = found._replace(scores=coding.ngrams.scores(found.texts))
            cells.parsed[coding.name] = found
        return found

    def encode(self, cells: Cells, rows: Positions) -> Features:
        parts = [
            coding.encode(self.column(cells, position), rows)
            for position, coding in enumerate(self.codings)
        ]
        return np.hstack(parts)

    def decode(self, x: Tensor) -> dict[str, Any]:
        raise InputError(
            f"The text column {quoted(self.names[0])} cannot be sampled: an encoder has no way "
            "back from embeddings to words."
        )

    def is_blank(self, cells: Cells, rows: Positions | slice) -> NDArray[np.bool_]:
        return np.stack([self.column(cells, i).codes[rows] < 0 for i in range(len(self.names))], 1)

    def views(self, cells: Cells) -> list[ColumnView]:
        """Without embedding anything."""
        return [ColumnView(different_texts(cells.others[name])[0] < 0) for name in self.names]

    def deviation(self, column: int, x: Features, similar: Similar, usual: float) -> Features:
        coding = self.codings[column]
        differences = (x - similar.centres[:, 0])[:, self.column_ids == column]
        gaps = np.linalg.norm(differences[:, [*range(len(coding.centre)), -1]], axis=1)
        # An ordinary cell of any kind is about one spread from its like.
        return np.maximum(1 + (gaps - coding.usual_gap) / coding.gap_spread, 0)

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        phrase = f"{self.names[column]} is unlike the training texts"
        return ["" if code < 0 else phrase for code in self.column(cells, column).codes[rows]]

    def drift_axes(self, x: Features) -> Tensor:
        return torch.stack([main_axes(own[:, :-1]) for own in np.split(x, len(self.names), 1)])

    def drift_view(self, x: Features, axes: Any) -> Features:
        """For each text: its place along the main axes, and then its mark for a blank."""
        pairs = zip(np.split(x, len(self.names), 1), axes.numpy(), strict=True)
        return np.hstack([np.c_[own[:, :-1] @ along, own[:, -1]] for own, along in pairs])

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        found = []
        change = "the texts are about other things, or come in another mix"
        for name, own in zip(self.names, np.split(x, len(self.names), axis=1), strict=True):
            old = own[:n_old, -1].mean()
            new = own[n_old:, -1].mean()
            blanks = float(abs(new - old)), f"blank in {new:.0%} of rows, was {old:.0%}"
            found.append(DriftFeature(name, own[:, -1:].round().copy, lambda blanks=blanks: blanks))  # type: ignore[misc]
            found += [distribution(name, values, n_old, change) for values in own[:, :-1].T]
        return found

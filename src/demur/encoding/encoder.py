"""The contract between a kind of input and the rest of demur."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.columns.schema import Schema
from demur.encoding.drift_features import Axes, DriftFeature, Features
from demur.encoding.gaussian import GaussianFit
from demur.encoding.space import InputSpace
from demur.neighbours import Index
from demur.saved import Tree
from demur.threads import in_threads
from demur.torch_settings import standard_torch


class Chunk(NamedTuple):
    """A few inputs, on the CPU."""

    x: Tensor
    """Encoded: [B, ...]."""
    points: Tensor
    """As vectors whose distances mean something: [B, d]."""
    surprise: Tensor
    """Evidence of strangeness that `x` hides, such as an unseen category: nats [B]."""
    unreadable: Tensor
    rows: Tensor = torch.empty(0)
    """Their positions in `given`, the inputs as the user gave them. Made-up inputs have none."""
    given: Any = None
    baseline: Tensor | None = None
    """For series, in the target's coding: `SeriesHistory.baseline`."""
    patches: Any = None
    """As `Encoded.patches`."""


class ColumnView(NamedTuple):
    """One column's cells [N], as far as each kind of column has such."""

    is_blank: NDArray[np.bool_]
    is_unseen: NDArray[np.bool_] | None = None
    numbers: NDArray[np.float64] | None = None
    bare: NDArray[np.float64] | None = None
    """Among per cents, the numbers that came without the sign."""
    is_far: NDArray[np.bool_] | None = None
    """For a model's output: whether it is unusually far from what its inputs suggest."""
    agreement: NDArray[np.float64] | None = None
    """Positive if it differs from another row's as their inputs suggest. NaN if those are alike."""

    def take(self, rows: Any) -> "ColumnView":
        return ColumnView(*(part if part is None else part[rows] for part in self))  # type: ignore[arg-type]


class StoredInputs(Protocol):
    """What a model keeps of its training inputs: a `demur.trust.reference.Reference`."""

    rows_each: ClassVar[int]

    @property
    def points(self) -> Tensor: ...

    @property
    def index(self) -> Index: ...

    @property
    def thumbnails(self) -> Tensor | None: ...

    @property
    def scatter(self) -> Tensor: ...

    def texts(self, coordinates: Tensor) -> Tensor: ...

    def spreads(self, positions: Any, coordinate: int) -> Tensor: ...


Findings = Callable[[Tensor], Iterator[str]]
"""For each of some rows: what the predictor's strongest signal says, if anything."""


class Encoder(ABC):
    """Turns the user's inputs into tensors and back. It learns from training rows only."""

    name: ClassVar[str]
    kind: ClassVar[str]
    noun: ClassVar[str]
    """What several inputs are called."""
    batch_size: int = 2**31
    """The most inputs of a file to encode at once."""
    step_lengths: ClassVar[tuple[float, ...]] = (0.2, 0.1, 0.05, 0.02)
    """The stages of the chains that `sample` runs."""
    similar_by_features: ClassVar[bool] = False
    """Whether a predictor's features tell better than `points` which inputs look alike."""

    space: InputSpace
    schema: Schema | None = None
    label_column: str | None = None
    """The column by which people know a row, such as its ID."""
    text_ids: Tensor | None = None
    """Where text stands beside other columns: which text each coordinate of `points` belongs to,
    counting from 1, or else 0."""

    @property
    def extra_columns(self) -> list[str]:
        """Those that it needs beside the schema's."""
        return []

    @property
    def profile(self) -> str:
        """What the inputs are to the alarm: a key of its `WEIGHTS`."""
        return self.name

    @abstractmethod
    def as_rows(self, inputs: Any) -> Any:
        """`inputs` in a form from which rows can be taken."""

    @abstractmethod
    def encode(self, inputs: Any) -> "Encoded": ...

    @abstractmethod
    def decode(self, x: Tensor, stored: StoredInputs | None) -> Any:
        """Encoded inputs [B, ...] in the user's form and units."""

    @abstractmethod
    def chain_starts(
        self, count: int, generator: Generator, stored: StoredInputs | None, gaussian: GaussianFit
    ) -> Tensor:
        """Where `sample` starts its chains: [count, ...]. None is a training row."""

    @abstractmethod
    def corrupted(self, inputs: Any, seed: int) -> tuple[Any, str] | None:
        """Stand-ins for outliers made from `inputs`, if possible, and how they were made."""

    @abstractmethod
    def to_tree(self) -> Tree: ...

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        """Any heavy work of encoding is done on `device`."""

    @abstractmethod
    def drift_axes(self, points: Features) -> Axes:
        """The directions along which `drift_view` looks, as these `points` suggest them."""

    @abstractmethod
    def drift_view(self, points: Features, axes: Axes) -> Features:
        """The coordinates [N, m] that the drift test is made from."""

    def without(self, points: Features, columns: set[str]) -> Features:
        """`points` with some columns blanked."""
        return points

    @property
    def numbers(self) -> list[int]:
        """The coordinates of `points` that are a table's numbers."""
        return []

    def describe(self) -> list[tuple[str, str, str]]:
        """(column, kind, detail) for each column of a table."""
        return []

    def column_of_coordinates(self) -> tuple[list[str], Tensor] | None:
        """A table's used columns, and the one that each coordinate of `x` comes from."""
        return None

    def points(self, x: Tensor) -> Tensor:
        """Vectors [B, d] whose Euclidean distances say how alike the inputs [B, ...] are."""
        return x.flatten(1)

    def blanks(self, count: int) -> Tensor:
        """Encoded inputs of zeros."""
        return torch.zeros(count, *self.space.shape)

    def made_up(self, x: Tensor) -> Chunk:
        return Chunk(x, self.points(x), torch.zeros(len(x)), torch.zeros(len(x), dtype=torch.bool))


class Encoded(ABC):
    """The user's inputs, ready to be read as tensors a few rows at a time."""

    encoder: Encoder
    given: Any
    faults: dict[int, str]
    """Why a row cannot be read, by position. Such a row still encodes, to something finite."""
    patches: Any = None
    """The `Patches` of images in which defects are looked for."""
    is_lazy: ClassVar[bool] = False
    """Whether training must read each batch anew, however few the inputs are."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: Tensor, /) -> Tensor:
        """The rows at `index` [B], as [B, ...]. Floats are float32."""

    @abstractmethod
    def surprise(self, index: Tensor, x: Tensor) -> Tensor:
        """As in a `Chunk`, for the rows `x` at `index`."""

    @abstractmethod
    def reasons(self, rows: Tensor, stored: StoredInputs | None, findings: Findings) -> list[str]:
        """What is strange about each of the readable `rows`."""

    @abstractmethod
    def drift_features(
        self, rows: Tensor, view: Features, axes: Axes, n_old: int
    ) -> list[DriftFeature]:
        """What the drift test compares. `view` has `n_old` old rows, and then `rows`."""

    @abstractmethod
    def identify(self, row: int) -> tuple[str, str, NDArray[np.uint8] | None]:
        """Where an input is, what the user calls it, and its picture if it has one."""

    def baseline(self, index: Tensor) -> Tensor | None:
        """As in a `Chunk`."""
        return None

    def doubts(self) -> dict[int, str]:
        """Why a row that can be read is flagged whatever its score, by position."""
        return {}

    def thumbnails(self, rows: Tensor, clusters: Tensor) -> Tensor | None:
        """For images: the mean of each cluster of `rows`, as uint8 [n, H, W, C]."""
        return None

    def fingerprint(self, index: Tensor) -> bytes:
        """What tells the rows at `index` from any others, alike on every machine."""
        return self[index].numpy().tobytes()

    def is_the_training_set(self) -> bool:
        """Whether it is known to be, though its points are not those that were trained on."""
        return False

    def columns(self) -> dict[str, ColumnView]:
        """A table's columns, for the check of a whole batch."""
        return {}

    def _split(self, rows: Tensor | None) -> Sequence[Tensor]:
        shape = self.encoder.space.shape
        size = max(1, min(1024 if len(shape) == 1 else 128, 2**22 // math.prod(shape)))
        rows = torch.arange(len(self)) if rows is None else rows
        return rows.split(size) if len(rows) else ()

    def _chunk(self, index: Tensor) -> Chunk:
        x = self[index]
        unreadable = torch.zeros(len(index), dtype=torch.bool)
        if self.faults:
            unreadable = torch.tensor([row in self.faults for row in index.tolist()])
        return Chunk(
            x,
            self.encoder.points(x),
            self.surprise(index, x),
            unreadable,
            index,
            self.given,
            self.baseline(index),
            self.patches,
        )

    def chunks(self, rows: Tensor | None = None) -> Iterator[Chunk]:
        """`rows`, or all, in chunks that keep memory flat."""
        return map(self._chunk, self._split(rows))

    def collect(
        self, measure: Callable[[Chunk], tuple[Tensor, ...]], rows: Tensor | None = None
    ) -> list[Tensor]:
        """The tensors [B, ...] that `measure` gives for each chunk, joined over the chunks."""

        def work(index: Tensor) -> tuple[Tensor, ...]:
            with standard_torch():
                return measure(self._chunk(index))

        indices = self._split(rows)
        if len(indices) == 1:
            return list(work(indices[0]))
        n_rows = sum(map(len, indices))
        done = 0
        results: list[Tensor] = []
        for index, parts in zip(indices, in_threads(work, indices), strict=True):
            # Filling one block, unlike keeping many small ones, does not fragment the heap.
            results = results or [part.new_empty(n_rows, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[done : done + len(part)] = part
            done += len(index)
        return results

"""What one run is trained and judged on."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from demur.encoding.space import index_chunks
from demur.nn import Dataset, InputSpace, Likelihood
from demur.reproduce.data.files import DataFiles
from demur.settings import Settings


def fingerprint(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(repr((tensor.dtype, tuple(tensor.shape))).encode())
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _fingerprint_rows(rows: Dataset) -> str:
    parts = [fingerprint(rows.x[index], rows.y[index]) for index in index_chunks(len(rows.y), 4096)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def inputs_of(rows: Dataset) -> Tensor:
    return rows.x[torch.arange(len(rows.y))]


@dataclass(frozen=True, eq=False)
class Problem:
    """Encoded data. Without `validation`, a run keeps its last weights."""

    likelihood: Likelihood
    space: InputSpace
    train: Dataset
    validation: Dataset | None
    test: Dataset
    outliers: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def training_fingerprint(self) -> list[str]:
        """Changes with any value that training sees."""
        return [_fingerprint_rows(rows) for rows in (self.train, self.validation) if rows]

    @cached_property
    def test_fingerprint(self) -> dict[str, str]:
        outliers = {name: fingerprint(x) for name, x in self.outliers.items()}
        return {"test": _fingerprint_rows(self.test), **outliers}


@dataclass(frozen=True)
class ProblemSource(Settings, ABC):
    """The settings of a data set."""

    @abstractmethod
    def load(self, files: DataFiles, seed: int) -> Problem:
        """The data as the run with this seed sees it."""

"""The items of a torch `Dataset`, read one at a time and never kept."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import data as torch_data

from demur.arrays import without_tensors
from demur.encoding.tensors.identities import hash_of, same_draws, source_of
from demur.errors import InputError

N_PROBED = 16
ITEM = "Each item of a Dataset must be a tensor x, or a pair (x, y)"


class Form(NamedTuple):
    """What all the inputs of one model share."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, x: Tensor) -> "Form":
        return cls(tuple(x.shape), x.dtype)

    def fits(self, other: "Form") -> bool:
        are_codes = {self.dtype, other.dtype} <= {torch.int32, torch.int64}
        return self.shape == other.shape and (self.dtype == other.dtype or are_codes)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')} {list(self.shape)}"


class Survey(NamedTuple):
    """What one pass over the items finds."""

    forms: list[Form | None]
    targets: list[Any]
    hashes: NDArray[np.uint64]
    faults: dict[int, str]


@dataclass(eq=False)
class Items:
    dataset: Any
    index: Sequence[int]
    collate: Callable[[list], Any] | None = None
    """A loader's own way of making a batch. It gets each item alone."""

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Iterable[int]) -> "Items":
        return Items(self.dataset, [self.index[row] for row in rows], self.collate)

    def read(self, row: int) -> tuple[Tensor, Any]:
        """The input, and its target or None. Floats become float32, as the weights are."""
        item = self.dataset[self.index[row]]
        if self.collate is not None:
            item = self.collate([item])
        parts = list(item) if isinstance(item, tuple | list) else [item]
        if len(parts) > 2 or not isinstance(parts[0], Tensor | np.ndarray):
            kinds = ", ".join(type(part).__name__ for part in parts[:5])
            raise InputError(f"{ITEM}, and this is ({kinds}). A collate_fn may make it one.")
        if self.collate is not None:
            parts = [part[0] for part in parts]
        x = parts[0] if isinstance(parts[0], Tensor) else torch.from_numpy(np.array(parts[0]))
        x = x.detach().cpu().to_dense()
        if x.is_complex() or not x.numel():
            raise InputError(f"{ITEM} with real numbers in x, and this is {Form.of(x)}.")
        x = torch.atleast_1d(x.float() if x.is_floating_point() else x)
        return x, parts[1] if len(parts) == 2 else None

    @cached_property
    def survey(self) -> Survey:
        found = Survey([None] * len(self), [None] * len(self), np.zeros(len(self), np.uint64), {})
        known: dict[Form, Form] = {}
        for row in range(len(self)):
            try:
                x, y = self.read(row)
            except MemoryError:
                raise
            except Exception as error:
                # The user's code may raise anything, for a damaged file or the like.
                found.faults[row] = f"item {row} cannot be read ({type(error).__name__}: {error})"
                continue
            found.forms[row] = known.setdefault(Form.of(x), Form.of(x))
            found.targets[row] = _plain(y)
            found.hashes[row] = hash_of(x)
            if not x.isfinite().all():
                found.faults[row] = f"item {row} holds NaN or infinity"
        if len(found.faults) == len(self) > 0:
            raise InputError(f"None of the {len(self):,} items can be used: {found.faults[0]}.")
        return found

    @property
    def targets(self) -> Any:
        """As `y`, or None if the items have none."""
        targets = self.survey.targets
        first = next((y for y in targets if y is not None), None)
        if not isinstance(first, list):
            return None if first is None else targets
        return [[None] * len(first) if y is None else y for y in targets]

    @cached_property
    def varies(self) -> bool:
        """Whether an item differs from one reading to the next, as under random augmentation."""
        return self._differ(lambda row: hash_of(self.read(row)[0]))

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        """The same for copies of an item, and in every run."""
        if not self.varies:
            return self.survey.hashes
        if self._differ(self._seeded_hash):
            sources = pd.Series([source_of(self.dataset, index) for index in self.index])
            return sources.factorize()[0].astype(np.uint64)
        hashes = self.survey.hashes.copy()
        hashes[self._sound] = [self._seeded_hash(row) for row in self._sound]
        return hashes

    @cached_property
    def _sound(self) -> list[int]:
        return [row for row in range(len(self)) if row not in self.survey.faults]

    def _seeded_hash(self, row: int) -> int:
        with same_draws():
            return hash_of(self.read(row)[0])

    def _differ(self, measure: Callable[[int], int]) -> bool:
        probed = self._sound[:: -(-len(self._sound) // N_PROBED)]
        return any(measure(row) != measure(row) for row in probed)

    @property
    def digest_of_targets(self) -> str:
        return hashlib.sha256(repr(self.survey.targets).encode()).hexdigest()

    def common_form(self) -> Form:
        (form, _), *others = Counter(filter(None, self.survey.forms)).most_common()
        if others:
            row = self.survey.forms.index(others[0][0])
            raise InputError(
                f"The items must share one shape and type, but item {row} is {others[0][0]} and "
                f"others are {form}. Pad, crop or convert them in the Dataset."
            )
        return form


def _plain(y: Any) -> Any:
    """A target as a Python value, or for several, as a list. A tensor could be a large view."""
    if isinstance(y, Tensor | np.ndarray | np.generic | list | tuple):
        return np.asarray(without_tensors(y)).squeeze().tolist()
    return y


def is_dataset(X: Any) -> bool:
    return isinstance(X, Items | torch_data.Dataset | torch_data.DataLoader)


def as_items(X: Any) -> Items:
    if isinstance(X, Items):
        return X
    loader = X if isinstance(X, torch_data.DataLoader) else None
    dataset = X if loader is None else loader.dataset
    if isinstance(dataset, torch_data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise InputError(
            "A stream cannot be split into items that train and items that calibrate, nor be "
            "resumed. Give a Dataset with __len__ and __getitem__."
        )
    if loader is None:
        return Items(dataset, range(len(dataset)))
    is_own = loader.batch_sampler is not None and loader.collate_fn != torch_data.default_collate
    return Items(dataset, _sampled(loader, len(dataset)), loader.collate_fn if is_own else None)


def _sampled(loader: torch_data.DataLoader, n_items: int) -> Sequence[int]:
    """The items that a loader draws from, in the dataset's order."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is torch_data.BatchSampler:
        sampler = sampler.sampler
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return sorted(int(row) for row in sampler.indices)
    if isinstance(sampler, range | list | np.ndarray) and np.ndim(sampler) == 1:
        return sorted(int(row) for row in sampler)
    is_plain = isinstance(sampler, torch_data.SequentialSampler | torch_data.RandomSampler)
    if is_plain and len(sampler) == n_items:
        return range(n_items)
    raise InputError(
        f"demur draws its own batches, and cannot follow this {type(sampler).__name__}. Pass "
        "loader.dataset, or a Subset of it. For weights, use sample_weight or class_weight."
    )


def with_own_targets(X: Any, y: Any) -> tuple[Any, Any]:
    """`X` and `y`, where a Dataset's items give the targets unless `y` does."""
    if not is_dataset(X):
        return X, y
    items = as_items(X)
    return items, items.targets if y is None else y

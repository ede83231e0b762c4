"""What a text's words and spellings say of the target, by a linear model of hashed n-grams.

A sentence encoder keeps a text's topic, and loses much else: "not good" lies near "good".
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from torch import Tensor

from demur.encoding.scaling import Floats
from demur.microaggregation import MIN_ROWS
from demur.saved import Saved

Hashes = NDArray[np.int64]

WORD = re.compile(r"\w{1,40}|\S")
N_WORDS = (1, 2, 3)
N_CHARACTERS = (3, 4, 5)
OF_CHARACTERS = 2**32
"""Added to the hash of a run of characters."""
CHARACTERS_WEIGHT = 0.3
"""Each word has a dozen such runs, which would outweigh it."""

MAX_NGRAMS = 40_000
MAX_WEIGHTS = 2**21
PENALTY = 3.0
PRIOR_ROWS = 10


def _hashed(parts: Iterable[str]) -> Hashes:
    return np.array([zlib.crc32(part.encode()) for part in parts], np.int64)


def _runs(items: Any, lengths: Iterable[int]) -> Iterator[Any]:
    return (items[at : at + size] for size in lengths for at in range(len(items) - size + 1))


def _spelling(word: str) -> Hashes:
    # Where a script has no spaces, one or two characters make a word.
    lengths = (1, 2) if unicodedata.east_asian_width(word[0]) == "W" else N_CHARACTERS
    return _hashed(_runs(f"<{word}>", lengths)) + OF_CHARACTERS


def _ngrams(texts: Sequence[str]) -> list[Hashes]:
    """The different n-grams of each text: its runs of words, and its words' runs of characters."""
    spelling = lru_cache(2**16)(_spelling)
    found = []
    for text in texts:
        words = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
        phrases = _hashed(map(" ".join, _runs(words, N_WORDS)))
        found.append(np.unique(np.concatenate([phrases, *map(spelling, set(words))])))
    return found


def _tf_idf(ngrams: list[Hashes], known: Hashes, rarities: Floats) -> csr_array:
    places = []
    for own in ngrams:
        nearest = np.searchsorted(known[:-1], own)
        places.append(nearest[known[nearest] == own])
    columns = np.concatenate(places).astype(np.int32)
    starts = np.cumsum([0, *map(len, places)], dtype=np.int32)
    return normalize(csr_array((rarities[columns], columns, starts), (len(places), len(known))))


@dataclass(frozen=True)
class NGramModel(Saved):
    """A ridge regression for each fold of the texts, fitted on the other folds.

    A text's hash decides its fold, for a new text too. So no text is scored by a regression that
    saw it, and the network learns how far to trust the scores of new texts.
    """

    keys = "hashes rarities weights offsets"
    hashes: Tensor
    """Of the n-grams that at least five training rows have, in order: [V]."""
    rarities: Tensor
    """Their weights in TF-IDF: [V]."""
    weights: Tensor
    """[n_folds, V, n_outputs]."""
    offsets: Tensor
    """[n_folds, n_outputs]."""

    @classmethod
    def fit(cls, texts: Sequence[str], targets: Floats, gain: float) -> Self:
        """The scores estimate `gain` times `targets` [N, n_outputs], less their mean."""
        ngrams = _ngrams(texts)
        hashes, counts = np.unique(np.concatenate(ngrams), return_counts=True)
        n_outputs = targets.shape[1]
        n_folds = 20 if n_outputs == 1 else 10
        room = min(MAX_NGRAMS, MAX_WEIGHTS // (n_folds * n_outputs))
        commonest = np.argsort(-counts, kind="stable")[:room]
        kept = np.sort(commonest[counts[commonest] >= MIN_ROWS])
        hashes = hashes[kept]
        rarities = 1 + np.log(len(texts) / counts[kept])
        rarities[hashes >= OF_CHARACTERS] *= CHARACTERS_WEIGHT
        rarities = rarities.astype(np.float16)
        weights = np.zeros((n_folds, len(kept), n_outputs))
        offsets = np.zeros((n_folds, n_outputs))
        folds = _hashed(texts) % n_folds
        if len(kept) and len(set(folds)) > 1:
            x = _tf_idf(ngrams, hashes, rarities.astype(np.float32))
            y = (targets - targets.mean(0)).astype(np.float32)
            weights, offsets = _cross_fitted(x, y, folds, n_folds)
        parts = hashes, rarities, np.float16(gain * weights), np.float32(gain * offsets)
        return cls(*map(torch.from_numpy, parts))

    def scores(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """[N, n_outputs], for one or more texts."""
        folds = _hashed(texts) % len(self.offsets)
        scores = self.offsets.numpy()[folds]
        if len(self.hashes):
            x = _tf_idf(_ngrams(texts), self.hashes.numpy(), self._rarities)
            for fold in set(folds):
                scores[folds == fold] += x[folds == fold] @ self.weights[fold].double().numpy()
        return scores

    @cached_property
    def _rarities(self) -> Floats:
        return self.rarities.double().numpy()


def _cross_fitted(x: csr_array, y: Any, folds: Hashes, n_folds: int) -> tuple[Floats, Floats]:
    """Each fold's weights and offsets, scaled to fit the rows that they did not see. So where the
    words say nothing, the scores are near zero."""
    weights = np.zeros((n_folds, x.shape[1], y.shape[1]))
    offsets = np.zeros((n_folds, y.shape[1]))
    unseen = np.zeros(y.shape)
    for fold in range(n_folds):
        is_own = folds == fold
        weights[fold], offsets[fold] = _regression(x[~is_own], y[~is_own])
        unseen[is_own] = x[is_own] @ weights[fold] + offsets[fold]
    slope = np.clip((unseen * y).sum() / max(np.square(unseen).sum(), 1e-12), 0, 2)
    return slope * weights, slope * offsets


def _regression(x: csr_array, y: Any) -> tuple[Floats, Floats]:
    """As in NBSVM, an n-gram is penalised less if the rows that have it differ from the rest."""
    has = x.sign()
    means = has.T @ (y - y.mean(0)) / (has.sum(0)[:, None] + PRIOR_ROWS)
    scales = np.sqrt(np.linalg.norm(means, axis=1))
    scales /= max(np.sqrt(np.square(x.data * scales[x.indices]).sum() / len(y)), 1e-9)
    scaled = csr_array((x.data * scales[x.indices], x.indices, x.indptr), x.shape)
    ridge = Ridge(PENALTY, solver="sparse_cg", tol=1e-2).fit(scaled, y)
    return (np.atleast_2d(ridge.coef_) * scales).T, ridge.intercept_

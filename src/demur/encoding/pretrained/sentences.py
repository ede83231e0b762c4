"""Texts as the embeddings of a frozen sentence encoder."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from demur.encoding.pretrained import hub
from demur.encoding.pretrained.cache import EmbeddingCache
from demur.encoding.pretrained.embedder import Embedder, Origin
from demur.encoding.pretrained.reading import (
    MAX_TOKENS,
    POOLINGS,
    TextReading,
    pieces_of,
    pooling_of,
    with_symbols_named,
)
from demur.encoding.pretrained.weights import Fingerprints, WeightHashes
from demur.errors import InputError
from demur.progress import progress_bar

DEFAULT_SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
CHARS_PER_TOKEN = 20
"""More than any text needs. Cutting first keeps a vast cell from stalling the tokeniser."""

BATCH_TOKENS = {"cpu": 2**7, "cuda": 2**15}
TEXTS_AT_ONCE = 900
USUAL_LIMITS = (64, 128, 256, 384)


@dataclass(frozen=True, eq=False)
class TextModel:
    """What is loaded of a sentence encoder."""

    module: Any
    tokeniser: Any
    repository: hub.Repository
    hashes: WeightHashes

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.tokeniser.get_vocab()

    @property
    def max_tokens(self) -> int:
        positions = getattr(self.module.config, "max_position_embeddings", None)
        return int(min(MAX_TOKENS, *filter(None, [self.tokeniser.model_max_length, positions])))

    def settings(self, may_fetch: bool) -> tuple[int, dict[str, Any]]:
        """The limit of tokens and the pooling that sentence-transformers' files give, if any."""
        with hub.loading(self.repository.source):
            general = self.repository.settings("sentence_bert_config.json", may_fetch)
            pooling = self.repository.settings("1_Pooling/config.json", may_fetch)
        return min(general.get("max_seq_length") or MAX_TOKENS, self.max_tokens), pooling

    def own_reading(self) -> TextReading:
        max_tokens, pooling = self.settings(may_fetch=True)
        return TextReading(max_tokens, pooling_of(self.repository.source, pooling))

    def opening_readings(self, may_fetch: bool) -> Iterator[TextReading]:
        """The ways to read only the openings of texts, the likeliest first."""
        max_tokens, pooling = self.settings(may_fetch)
        takes_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        for limit in (max_tokens, self.max_tokens, *USUAL_LIMITS):
            for name in ("cls", "mean") if takes_first else ("mean", "cls"):
                yield TextReading(limit, name, max_pieces=None, names_symbols=False)


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    model: TextModel
    reading: TextReading

    @cached_property
    def fingerprints(self) -> Fingerprints:
        reading = self.reading
        vocabulary = sorted(self.model.vocabulary.items())
        facts: list[Any] = [reading.to_tree(), vocabulary]
        if reading.max_pieces is None:
            facts = [reading.max_tokens, reading.pooling == "cls", vocabulary]
        return self.model.hashes.fingerprints(json.dumps(facts).encode())

    def _plain_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        found = self.model.tokeniser(list(texts), add_special_tokens=False, verbose=False)
        return found["input_ids"]

    def _knows(self, sign: str) -> bool:
        [ids] = self._plain_tokens([sign])
        return bool(ids) and self.model.tokeniser.unk_token_id not in ids

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before a piece, and after it."""
        found = self.model.tokeniser("a", return_special_tokens_mask=True)
        own = np.flatnonzero(np.equal(found["special_tokens_mask"], 0))
        return found["input_ids"][: own[0]], found["input_ids"][own[-1] + 1 :]

    def pieces(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """For each text, the tokens of each of its pieces."""
        reading = self.reading
        most_chars = CHARS_PER_TOKEN * reading.max_tokens
        before, after = self._frame
        room = max(reading.max_tokens - len(before) - len(after), 1)
        if reading.max_pieces is None:
            openings = self._plain_tokens([text[:most_chars] for text in texts])
            return [[before + ids[:room] + after] for ids in openings]
        texts = ["".join(pieces_of(text, most_chars, reading.max_pieces)) for text in texts]
        if reading.names_symbols:
            knows = lru_cache(None)(self._knows)
            texts = [with_symbols_named(text, knows) for text in texts]
        return [
            [before + piece + after for piece in pieces_of(ids, room, reading.max_pieces)]
            for ids in self._plain_tokens(texts)
        ]

    def unknown_share(self, texts: Sequence[str]) -> float:
        """How many of these texts' tokens stand for any word that the encoder lacks."""
        pieces = [piece for own in self.pieces(texts) for piece in own]
        n_unknown = sum(piece.count(self.model.tokeniser.unk_token_id) for piece in pieces)
        n_special = len(pieces) * sum(map(len, self._frame))
        return n_unknown / max(sum(map(len, pieces)) - n_special, 1)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """Vectors [B, D] of unit length: for each text, the mean of its pieces'."""
        by_text = self.pieces(texts)
        pieces = [piece or [0] for own in by_text for piece in own]
        by_length = defaultdict(list)
        for number, piece in enumerate(pieces):
            by_length[len(piece)].append(number)
        vectors: dict[int, Tensor] = {}
        for numbers in by_length.values():
            ids = torch.tensor([pieces[number] for number in numbers])
            vectors.update(zip(numbers, self._pooled(ids), strict=True))
        in_order = torch.stack([vectors[number] for number in range(len(pieces))])
        sums = [own.sum(0) for own in in_order.split([len(own) for own in by_text])]
        return normalize(torch.stack(sums), dim=1)

    def _pooled(self, ids: Tensor) -> Tensor:
        """Unit vectors [B, D] for pieces of one length [B, L]."""
        module = self.model.module
        size = max(BATCH_TOKENS[module.device.type] // ids.shape[1], 1)
        parts = []
        for batch in ids.split(size):
            count = len(batch)
            if module.device.type == "cpu":
                # Rounding depends on the batch's shape, so a text's must not vary with its company.
                batch = batch[torch.arange(size) % count]
            batch = batch.to(module.device)
            output = module(input_ids=batch, attention_mask=torch.ones_like(batch))
            pooled = POOLINGS[self.reading.pooling](output.last_hidden_state)
            parts.append(pooled[:count].cpu())
        return normalize(torch.cat(parts), dim=1)


def load_text_model(source: str, revision: str | None, device: torch.device) -> TextModel:
    with hub.ONE_AT_A_TIME:
        return _load(source, revision, device, hub.file_stamps(source))


@lru_cache(maxsize=1)
def _load(source: str, revision: str | None, device: torch.device, stamps: object) -> TextModel:
    model = hub.load(source, revision, _read)
    model.module.to(device)
    return model


def _read(repository: hub.Repository) -> TextModel:
    source = repository.source
    module, missing = repository.model()
    takes = inspect.signature(module.forward).parameters
    if "input_ids" not in takes or takes.keys() & {"pixel_values", "decoder_input_ids"}:
        raise InputError(f"{source} is a {type(module).__name__}, which is no text encoder.")
    tokeniser = repository.transformers.AutoTokenizer.from_pretrained(
        repository.place, revision=repository.revision, trust_remote_code=False
    )
    if len(tokeniser) <= len(tokeniser.all_special_tokens):
        raise InputError(f"{source} lacks its tokeniser's files, such as tokenizer.json.")
    # The first call clears the tokeniser's saved limits, which no two threads may do at once.
    tokeniser("a")
    return TextModel(module, tokeniser, repository, WeightHashes.of(repository, module, missing))


@dataclass
class TextEmbedder(Embedder):
    reading: TextReading | None
    """None for one of the `opening_readings`. The fingerprint tells which."""

    @classmethod
    def of(cls, encoder: SentenceEncoder, cache: bool, device: torch.device) -> Self:
        repository = encoder.model.repository
        origin = Origin.of(repository.source, repository.commit, encoder.fingerprints, cache)
        embedder = cls(origin, device, encoder.reading)
        embedder.encoder = encoder
        return embedder

    def _candidates(self) -> Iterator[SentenceEncoder]:
        model = load_text_model(self.origin.source, self.origin.revision, self.device)
        if self.reading is not None:
            yield SentenceEncoder(model, self.reading)
            return
        for may_fetch in (False, True):
            for reading in model.opening_readings(may_fetch):
                yield SentenceEncoder(model, reading)

    def _compute(self, items: list[str]) -> Tensor:
        return self.encoder.embed(items)

    def embed(self, texts: Sequence[str], label: str = "", verbose: bool = False) -> NDArray[Any]:
        """float32 [N, D], for one or more different texts."""
        cache = EmbeddingCache(self.origin.cache)
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        parts = []
        with progress_bar(label, len(texts), verbose) as report:
            for start in range(0, len(texts), TEXTS_AT_ONCE):
                batch = [texts[row] for row in by_length[start : start + TEXTS_AT_ONCE]]
                parts.append(self.embed_batch([self.key(t.encode()) for t in batch], batch, cache))
                report(start + len(batch))
        return np.concatenate(parts)[by_length.argsort()]

"""Texts as the embeddings of a frozen sentence encoder."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from demur.encoding.pretrained import hub
from demur.encoding.pretrained.cache import EmbeddingCache
from demur.errors import InputError
from demur.precision import without_autocast
from demur.progress import progress_bar
from demur.saved import Saved

DEFAULT_SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 512
CHARS_PER_TOKEN = 20
"""More than any text needs. Cutting first keeps a vast cell from stalling the tokeniser."""

BATCH_TOKENS = {"cpu": 2**11, "cuda": 2**15}
TEXTS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    model: Any
    tokeniser: Any
    revision: str | None
    fingerprint: str
    max_tokens: int
    takes_first_token: bool
    """Or else the mean of all."""

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        cut = [text[: CHARS_PER_TOKEN * self.max_tokens] for text in texts]
        return self.tokeniser(cut, truncation=True, max_length=self.max_tokens)["input_ids"]

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """Vectors [B, D] of unit length. Texts of like lengths go together, to save padding."""
        tokens, device = self.tokens(texts), self.model.device
        order, parts = np.argsort([-len(ids) for ids in tokens], kind="stable"), []
        waiting = [torch.tensor(tokens[i] or [0]) for i in order]
        while waiting:
            size = max(BATCH_TOKENS[device.type] // len(waiting[0]), 1)
            batch, waiting = waiting[:size], waiting[size:]
            ids = torch.nn.utils.rnn.pad_sequence(batch, True, self.tokeniser.pad_token_id or 0)
            mask = torch.arange(ids.shape[1]) < torch.tensor([[len(own)] for own in batch])
            with without_autocast():
                output = self.model(input_ids=ids.to(device), attention_mask=mask.long().to(device))
            states = output.last_hidden_state.cpu()
            parts.append(
                states[:, 0] if self.takes_first_token else (states * mask[..., None]).sum(1)
            )
        return normalize(torch.cat(parts), dim=1)[order.argsort()]


def load_encoder(source: str, revision: str | None, device: torch.device) -> SentenceEncoder:
    return _load(source, revision, device, hub.file_stamps(source))


@lru_cache(maxsize=1)
def _load(
    source: str, revision: str | None, device: torch.device, stamps: object
) -> SentenceEncoder:
    with hub.loading(source) as transformers:
        commit = hub.commit_of(transformers, source, revision)
        model, missing = hub.load_model(transformers, source, commit)
        takes = inspect.signature(model.forward).parameters
        if "input_ids" not in takes or takes.keys() & {"pixel_values", "decoder_input_ids"}:
            raise InputError(f"{source} is a {type(model).__name__}, which is no text encoder.")
        tokeniser = transformers.AutoTokenizer.from_pretrained(
            source, revision=commit or "main", trust_remote_code=False
        )
        settings = _settings(transformers, source, commit, "sentence_bert_config.json")
        pooling = _settings(transformers, source, commit, "1_Pooling/config.json")
    vocabulary = sorted(tokeniser.get_vocab().items())
    if len(vocabulary) <= len(tokeniser.all_special_tokens):
        raise InputError(f"{source} lacks its tokeniser's files, such as tokenizer.json.")
    limits = (
        settings.get("max_seq_length"),
        tokeniser.model_max_length,
        getattr(model.config, "max_position_embeddings", None),
    )
    max_tokens = int(min(MAX_TOKENS, *filter(None, limits)))
    takes_first = (
        bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"
    )
    facts = json.dumps([max_tokens, takes_first, vocabulary]).encode()
    fingerprint = hashlib.sha256(facts + hub.hash_weights(source, model, missing)).hexdigest()
    return SentenceEncoder(
        model.to(device), tokeniser, commit, fingerprint, max_tokens, takes_first
    )


def _settings(transformers: ModuleType, source: str, commit: str | None, name: str) -> Any:
    """One of the files that sentence-transformers adds. A plain encoder has none."""
    try:
        path = transformers.utils.cached_file(source, name, revision=commit or "main")
    except OSError:
        return {}
    return json.loads(Path(path).read_bytes()) if path else {}


@dataclass(frozen=True)
class TextOrigin(Saved):
    """Which encoder made a model's embeddings."""

    keys = "source revision fingerprint cache"
    source: str
    revision: str | None
    fingerprint: str
    cache: bool


@dataclass
class TextEmbedder:
    origin: TextOrigin
    device: torch.device

    @classmethod
    def of(cls, source: str, revision: str | None, cache: bool, device: torch.device) -> Self:
        encoder = load_encoder(source, revision, device)
        return cls(TextOrigin(source, encoder.revision, encoder.fingerprint, cache), device)

    @cached_property
    def encoder(self) -> SentenceEncoder:
        """Loaded on first use, so that opening a model file fetches nothing."""
        origin = self.origin
        try:
            encoder = load_encoder(origin.source, origin.revision, self.device)
        except InputError as error:
            raise InputError(f"{error} {hub.IF_MOVED}") from error
        if encoder.fingerprint != origin.fingerprint:
            raise InputError(f"{origin.source} has other weights than in training. {hub.IF_MOVED}")
        return encoder

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a model file, goes without the encoder's weights."""
        return {"origin": self.origin, "device": self.device}

    def embed(self, texts: Sequence[str], label: str = "", verbose: bool = False) -> NDArray[Any]:
        """float32 [N, D], for one or more different texts."""
        cache, salt = EmbeddingCache(self.origin.cache), self.origin.fingerprint.encode()
        found: dict[int, NDArray[np.float32]] = {}
        by_length = np.argsort([len(text) for text in texts], kind="stable").tolist()
        with progress_bar(label, len(texts), verbose) as report:
            for start in range(0, len(texts), TEXTS_AT_ONCE):
                rows = by_length[start : start + TEXTS_AT_ONCE]
                keys = {hashlib.sha256(salt + texts[row].encode()).digest(): row for row in rows}
                known = cache.find(list(keys))
                if new := [key for key in keys if key not in known]:
                    vectors = self.encoder.embed([texts[keys[key]] for key in new]).numpy()
                    cache.add(computed := dict(zip(new, vectors, strict=True)))
                    known |= computed
                found |= {row: known[key] for key, row in keys.items()}
                report(len(found))
        return np.stack([found[row] for row in range(len(texts))])

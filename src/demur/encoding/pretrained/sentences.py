"""Texts as the embeddings of a frozen sentence encoder."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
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
from demur.encoding.pretrained.embedder import Embedder, Origin
from demur.errors import InputError
from demur.precision import without_autocast
from demur.progress import progress_bar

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
        tokens = self.tokens(texts)
        device = self.model.device
        order = np.argsort([-len(ids) for ids in tokens], kind="stable")
        parts = []
        waiting = [torch.tensor(tokens[i] or [0]) for i in order]
        while waiting:
            size = max(BATCH_TOKENS[device.type] // len(waiting[0]), 1)
            batch = waiting[:size]
            waiting = waiting[size:]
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


class TextEmbedder(Embedder):
    @classmethod
    def of(cls, source: str, revision: str | None, cache: bool, device: torch.device) -> Self:
        encoder = load_encoder(source, revision, device)
        return cls(Origin(source, encoder.revision, encoder.fingerprint, cache), device)

    def _load(self) -> SentenceEncoder:
        return load_encoder(self.origin.source, self.origin.revision, self.device)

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

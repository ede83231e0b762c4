"""What demur chooses for a table with text."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from demur.columns.schema import Cells
from demur.encoding.pretrained.hub import in_full
from demur.encoding.pretrained.sentences import DEFAULT_SOURCE, TextEmbedder
from demur.encoding.space import Rows
from demur.encoding.table.text import TextBlock, TextSetup
from demur.ensemble import MLP, Pretrained
from demur.ensemble.base import Factory, Network
from demur.ensemble.expansion import quantile_edges
from demur.fitting.embeddings import embedding_plan
from demur.fitting.options import Options
from demur.method import Plan
from demur.microaggregation import blurred_columns
from demur.notices import log, note, warn
from demur.wording import quoted

N_PROBED = 1000
MAX_STEPS = 3000
MAX_BINNED_ROWS = 20_000
FOREIGN_RATE = 0.3
"""Tokens for each character. English has about a quarter."""

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _network(options: Options) -> Pretrained:
    """`Pretrained`'s own default is an encoder of images."""
    asked = options.network if isinstance(options.network, Pretrained) else Pretrained()
    return replace(asked, source=DEFAULT_SOURCE) if asked.source == Pretrained.source else asked


def text_setup(options: Options) -> TextSetup:
    network = _network(options)
    source = in_full(network.source)
    if not Path(source).is_dir():
        log(f"Loading {source}, which is downloaded on first use.")
    embedder = TextEmbedder.of(source, network.revision, network.cache, options.device)
    return TextSetup(embedder, options.max_stored_rows, options.verbose)


def advise_on_text(block: TextBlock, cells: Cells) -> None:
    """Say which encoder reads the texts, and what of them it cannot."""
    origin = block.embedder.origin
    encoder = block.embedder.encoder
    note(f"Text is embedded by {origin}.")
    for column, name in enumerate(block.names):
        texts = block.column(cells, column).texts
        texts = texts[:: -(-len(texts) // N_PROBED)]
        tokens = encoder.tokens(texts)
        if long := np.mean([len(ids) == encoder.max_tokens for ids in tokens]):
            note(
                f"Only the first {encoder.max_tokens} tokens of a text are read, which cuts about "
                f"{max(long, 0.01):.0%} of those in {quoted(name)}."
            )
        # An encoder spells out what it has no words for, letter by letter or in short pieces.
        pairs = ((ids, text) for ids, text in zip(tokens, texts, strict=True))
        rates = [(len(ids) - 2) / len(text) for ids, text in pairs if len(ids) < encoder.max_tokens]
        if origin.source == DEFAULT_SOURCE and rates and np.median(rates) > FOREIGN_RATE:
            warn(
                f"The texts in {quoted(name)} do not look like plain English, which is all that "
                f"the default encoder knows. Try --network {MULTILINGUAL} (in Python: network=...)."
            )


def text_plan(options: Options, n_rows: int) -> Plan:
    plan = embedding_plan(options.network or _network(options), n_rows)
    return replace(
        plan, recipe=replace(plan.recipe, max_steps=min(plan.recipe.max_steps, MAX_STEPS))
    )


def beside_text(network: MLP, x: Rows, n_numbers: int) -> MLP:
    """Bins for the numbers alone, which come first, and no contrasts."""
    if not (network.bins and n_numbers):
        return MLP(network.hidden)
    numbers = x[torch.arange(min(len(x), MAX_BINNED_ROWS))][:, :n_numbers]
    edges = quantile_edges(blurred_columns(numbers), network.bins)
    return MLP(network.hidden, bins=network.bins, edges=edges)


def network_beside_text(asked: Network | Factory | None) -> Network | Factory | None:
    """Beside other columns, `Pretrained` names the encoder and leaves the members as they are for
    any table, unless it has widths of its own."""
    if not isinstance(asked, Pretrained):
        return asked
    return None if asked.hidden == Pretrained.hidden else MLP(asked.hidden)

"""What demur chooses for a table with text."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from demur.columns.schema import Cells, Schema
from demur.data.dataset import Dataset
from demur.encoding.pretrained.hub import EncoderUnavailableError, in_full
from demur.encoding.pretrained.sentences import (
    DEFAULT_SOURCE,
    SentenceEncoder,
    TextEmbedder,
    TextModel,
    load_text_model,
)
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.space import Rows
from demur.encoding.table.text import TextBlock, TextSetup, different_texts
from demur.ensemble import MLP, Pretrained
from demur.ensemble.base import Factory, Network
from demur.ensemble.expansion import quantile_edges
from demur.errors import InputError
from demur.fitting.embeddings import CLASS_JITTER, embedding_plan, embedding_space, noise_strength
from demur.fitting.linear_targets import linear_targets
from demur.fitting.options import Options
from demur.method import Plan
from demur.microaggregation import blurred_columns
from demur.notices import log, note
from demur.tasks.target import Target
from demur.wording import quoted

N_PROBED = 1000
MAX_STEPS = 3000
MAX_BINNED_ROWS = 20_000
MAX_NGRAM_CLASSES = 20
"""Each class adds a regression, and a coordinate."""
NOISE_VARIANCES = np.geomspace(1 / 16, 8, 8)
FOREIGN_SHARE = 0.25
"""A column is not English if so much of it is in texts that are not."""
LETTERS = re.compile(r"[^\W\d_]+")
ONLY_ENGLISH = frozenset({"the", "and", "with", "that", "this", "from"})
"""They tell English that is full of jargon."""

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def text_setup(
    options: Options, schema: Schema, frame: pd.DataFrame, known: Dataset, classes: Tensor | None
) -> TextSetup:
    asked = options.network if isinstance(options.network, Pretrained) else Pretrained()
    # `Pretrained`'s own default is an encoder of images.
    is_default = asked.source == Pretrained.source
    model = _model(DEFAULT_SOURCE if is_default else asked.source, asked.revision, options)
    if options.is_older_run:
        encoder = SentenceEncoder(model, next(model.opening_readings(may_fetch=True)))
        embedder = TextEmbedder.of(encoder, asked.cache, options.device)
        return TextSetup(embedder, options.max_stored_rows, options.verbose)

    names = [name for name, kind in schema.others if kind == TextBlock.kind]
    samples = {name: different_texts(frame[name].iloc[known.rows[:N_PROBED]])[1] for name in names}
    if is_default and asked.revision is None:
        model = _in_their_language(model, samples, options)
    encoder = SentenceEncoder(model, model.own_reading())
    has_few_classes = classes is None or classes.max() < MAX_NGRAM_CLASSES
    targets = None
    if known.targets is not None and has_few_classes and not options.target.is_guarded:
        targets = linear_targets(known, classes)
    else:
        for name, texts in samples.items():
            _check_legible(encoder, name, texts)
    embedder = TextEmbedder.of(encoder, asked.cache, options.device)
    return TextSetup(embedder, options.max_stored_rows, options.verbose, targets)


def _model(source: str, revision: str | None, options: Options) -> TextModel:
    source = in_full(source)
    if not Path(source).is_dir():
        log(f"Loading {source}, which is downloaded on first use.")
    return load_text_model(source, revision, options.device)


def _in_their_language(
    english: TextModel, samples: dict[str, list[str]], options: Options
) -> TextModel:
    foreign = [name for name, texts in samples.items() if _is_foreign(texts, english.vocabulary)]
    if not foreign:
        return english
    finding = f"The texts in {quoted(foreign[0])} do not look like English"
    override = f"For the English one, use --network {DEFAULT_SOURCE} (in Python: network=...)."
    try:
        model = _model(MULTILINGUAL, None, options)
    except EncoderUnavailableError as error:
        raise InputError(f"{finding}, so they need another encoder. {error} {override}") from error
    note(f"{finding}, so an encoder for 50 languages reads them. {override}")
    return model


def _is_foreign(texts: list[str], vocabulary: dict[str, int]) -> bool:
    """Most letters of an English text are in words that the English encoder has whole."""
    n_letters = 0
    n_foreign = 0
    for text in texts:
        words = LETTERS.findall(text[:N_PROBED].lower())
        n_own = sum(map(len, words))
        n_known = sum(len(word) for word in words if word.isascii() and word in vocabulary)
        n_letters += n_own
        if 2 * n_known < n_own and ONLY_ENGLISH.isdisjoint(words):
            n_foreign += n_own
    return n_foreign > FOREIGN_SHARE * n_letters


def _check_legible(encoder: SentenceEncoder, name: str, texts: list[str]) -> None:
    """Without n-grams, all that a model knows of a text is its embedding."""
    if texts and (share := encoder.unknown_share(texts)) > 0.5:
        raise InputError(
            f"{encoder.model.repository.source} cannot read {share:.0%} of the words in "
            f"{quoted(name)}, and would take them all for the same. Use an encoder for their "
            f"language, such as --network {MULTILINGUAL} (in Python: network=...)."
        )


def advise_on_text(block: TextBlock, cells: Cells) -> None:
    """Say which encoder reads the texts, and how it reads long ones."""
    encoder = block.embedder.encoder
    reading = encoder.reading
    note(f"Text is embedded by {block.embedder.origin}.")
    for column, name in enumerate(block.names):
        texts = block.column(cells, column).texts
        texts = texts[:: -(-len(texts) // N_PROBED)]
        if long := np.mean([len(pieces) > 1 for pieces in encoder.pieces(texts)]):
            note(
                f"About {max(long, 0.01):.0%} of the texts in {quoted(name)} have more than "
                f"{reading.max_tokens} tokens. Each is embedded in up to {reading.max_pieces} "
                "pieces, from its start to its end."
            )


def text_space(
    x: Tensor, known: Dataset, target: Target | None, block: TextBlock
) -> EmbeddingSpace:
    """For one text's coordinates `x` [N, D] of the rows `known`.

    Where the n-grams' scores say most, the members would learn the embeddings by heart. Noise is a
    ridge penalty, so the embeddings get as much as a ridge regression finds best beside the scores.
    """
    space = embedding_space(x, known, target, block.unit)
    n_embedded = len(block.codings[0].centre)
    if n_embedded == x.shape[1] or len(x) < 2:
        return space
    classes = known.classes(target)
    inputs = x.double().numpy() / block.unit
    # So large, the scores go unpenalised.
    inputs[:, n_embedded:] *= 100
    ridge = RidgeCV(len(x) * NOISE_VARIANCES).fit(inputs, linear_targets(known, classes))
    variance = ridge.alpha_ / len(x)
    if classes is not None:
        # The noise within classes adds to the spread that the penalty has to outweigh.
        variance *= 1 + (noise_strength(len(x)) * CLASS_JITTER) ** 2
    jitter = torch.zeros(x.shape[1])
    jitter[:n_embedded] = max(float(space.jitter), variance**0.5)
    return EmbeddingSpace(jitter, space.deviations, unit=block.unit)


def text_plan(options: Options, block: TextBlock, n_rows: int) -> Plan:
    plan = embedding_plan(options.network or Pretrained(block.embedder.origin.source), n_rows)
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

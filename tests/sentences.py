"""A tiny sentence encoder with random weights, and texts on a few topics for it."""

import json

import numpy as np

from demur.randomness import borrowed_global_state

TOPICS = {
    "food": "bread soup salt apple cheese rice",
    "bank": "card loan fee account cash debt",
    "sky": "rain cloud wind storm sun snow",
    "sea": "whale tide reef ship wave sail",
}
FILLERS = ["the", "a", "my", "is", "and"]


def write_encoder(folder, seed=0, pooling=None, more_words=()):
    import transformers

    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *FILLERS,
        *" ".join(TOPICS.values()).split(),
        *more_words,
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(words))
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, max_position_embeddings=32, **sizes
    )
    with borrowed_global_state(seed):
        model = transformers.BertModel(config, add_pooling_layer=False)
    model.embeddings.position_embeddings.weight.data *= 0.1
    model.save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 16}))
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return model.eval()


def texts(count, seed=0, topics=("food", "bank", "sky")):
    """Sentences, and the topic of each."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(topics, count)
    parts = (
        [*rng.choice(TOPICS[t].split(), rng.integers(5, 9)), *rng.choice(FILLERS, 2)]
        for t in chosen
    )
    return [" ".join(rng.permutation(words)) for words in parts], chosen

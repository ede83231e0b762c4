"""Loading a pretrained encoder, knowing it again, and caching what it gives."""

import json
import shutil
import sqlite3
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

import demur
from demur import InputError, NoveltyDetector, Pretrained
from demur.encoding.images import backbone, pictures
from demur.encoding.pretrained import hub, sentences
from demur.encoding.pretrained.sentences import SentenceEncoder, load_text_model
from tests.pictures import shapes
from tests.sentences import texts, write_encoder
from tests.storage.fixtures import ENCODER, FORMATS, SENTENCES

transformers = pytest.importorskip("transformers")
CPU = torch.device("cpu")
OLD, NEW = texts(60)[0], [*texts(5, seed=1)[0], "rain " * 25]
COMMIT = "a" * 40


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DEMUR_CACHE", str(tmp_path / "cache"))


def fitted(source, inputs=OLD, **network):
    network = Pretrained(source, hidden=(4,), **{"cache": False} | network)
    return NoveltyDetector(network=network, max_steps=2, random_state=0).fit(inputs)


def reopened(model, path):
    """As in a new process."""
    model.save(path)
    sentences._load.cache_clear()
    backbone._load.cache_clear()
    return demur.load(path)


def encoder_in(folder):
    model = load_text_model(str(folder), None, CPU)
    return SentenceEncoder(model, model.own_reading())


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0).values),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": ["weightedmean"]}, lambda s: sum(i * x for i, x in enumerate(s, 1))),
    ],
)
def test_tokens_are_pooled_as_the_encoder_asks(config, pool, tmp_path):
    model = write_encoder(tmp_path, pooling=config)
    tokeniser = transformers.AutoTokenizer.from_pretrained(tmp_path)

    def unit(text):
        pooled = pool(model(**tokeniser(text, return_tensors="pt")).last_hidden_state[0])
        return pooled / pooled.norm()

    short = [*texts(5)[0], "rain"]
    halves = "snow " * 10, "salt " * 10
    both = sum(map(unit, halves))
    expected = torch.stack([*map(unit, short), both / both.norm()])
    torch.testing.assert_close(encoder_in(tmp_path).embed([*short, "".join(halves)]), expected)


def test_a_pooling_that_demur_lacks_is_refused(tmp_path):
    write_encoder(tmp_path, pooling={"pooling_mode": ["cls", "max"]})
    with pytest.raises(InputError, match="pools its tokens by cls and max"):
        fitted(tmp_path)


@pytest.mark.parametrize("kind", ["text", "images"])
def test_what_the_cache_held_before_does_not_change_the_model(kind, tmp_path, monkeypatch):
    """On this encoder, as on a real one, the last digits depend on the shape of the batch."""
    source, inputs = (SENTENCES, OLD) if kind == "text" else (ENCODER, shapes(60)[0])
    settings = {"cache": True, "size": 16}
    first = fitted(source, inputs[:30], **settings | {"cache": False})
    encoder = first.model_.encoder
    embedder = encoder.text_block.embedder if kind == "text" else encoder.embedder
    module = embedder.encoder.model.module if kind == "text" else embedder.encoder.model

    def rounding(module, args, output):
        state = output.last_hidden_state
        state += 1e-6 * sum(state.shape)

    with module.register_forward_hook(rounding):
        first = fitted(source, inputs, **settings)
        expected = first.ood_score(inputs)
        monkeypatch.setenv("DEMUR_CACHE", str(tmp_path / "used"))
        for row in range(10):
            first.ood_score(inputs[row : row + 1])
        found = fitted(source, inputs, **settings).ood_score(inputs)
    np.testing.assert_array_equal(found, expected)


def test_a_damaged_entry_of_the_cache_is_embedded_again_and_mended(tmp_path, monkeypatch):
    model = fitted(SENTENCES, cache=True)
    expected = model.ood_score(OLD)
    with closing(sqlite3.connect(tmp_path / "cache" / "embeddings.sqlite")) as database, database:
        keys, values = zip(*database.execute("SELECT key, value FROM embedding"), strict=True)
        damaged = [bytes(8) + values[0][8:], values[1][:-5], values[3], None]
        changes = zip(damaged, keys, strict=False)
        database.executemany("UPDATE embedding SET value = ? WHERE key = ?", changes)
    np.testing.assert_array_equal(model.ood_score(OLD), expected)
    monkeypatch.setattr(SentenceEncoder, "embed", lambda *_: pytest.fail("A text was embedded."))
    np.testing.assert_array_equal(model.ood_score(OLD), expected)


def test_a_model_keeps_its_reading_when_the_encoders_settings_come_or_go(tmp_path):
    write_encoder(folder := tmp_path / "encoder", pooling={"pooling_mode": "max"})
    with_settings = fitted(folder)
    for name in ("sentence_bert_config.json", "1_Pooling/config.json"):
        (folder / name).unlink()
    found = reopened(with_settings, tmp_path / "m").ood_score(NEW)
    np.testing.assert_array_equal(found, with_settings.ood_score(NEW))

    without = fitted(folder)
    write_encoder(folder)
    found = reopened(without, tmp_path / "m").ood_score(NEW)
    np.testing.assert_array_equal(found, without.ood_score(NEW))


def test_a_model_of_format_2_finds_the_pooling_that_it_had(tmp_path):
    path = FORMATS / "2" / "novelty-text.demur"
    expected = demur.load(path, network=Pretrained(SENTENCES)).ood_score(NEW)
    folder = shutil.copytree(SENTENCES, tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode": "cls"}))
    found = demur.load(path, network=Pretrained(folder)).ood_score(NEW)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", ["text", "images"])
def test_weights_that_transformers_lays_out_otherwise_are_the_same(kind, tmp_path, monkeypatch):
    source, inputs = (SENTENCES, OLD) if kind == "text" else (ENCODER, shapes(60)[0])
    model = fitted(source, inputs, size=16)
    state_dict = transformers.PreTrainedModel.state_dict
    load = hub.Repository.model

    def with_split_weights(repository):
        module, missing = load(repository)
        weights = {name: w.flatten().chunk(2) for name, w in state_dict(module).items()}
        halves = {f"{name}.{i}": w for name in weights for i, w in enumerate(weights[name])}
        module.state_dict = lambda: halves
        return module, missing

    monkeypatch.setattr(hub.Repository, "model", with_split_weights)
    found = reopened(model, tmp_path / "m").ood_score(inputs)
    np.testing.assert_array_equal(found, model.ood_score(inputs))
    sentences._load.cache_clear()
    backbone._load.cache_clear()


@pytest.mark.parametrize("kind", ["text", "images"])
def test_a_cached_encoder_needs_no_hub(kind, tmp_path, monkeypatch):
    source, inputs = (SENTENCES, OLD) if kind == "text" else (ENCODER, shapes(60)[0])
    repository = tmp_path / "models--acme--tiny"
    snapshot = shutil.copytree(source, repository / "snapshots" / COMMIT)
    (snapshot / "preprocessor_config.json").write_text(json.dumps({"size": 16}))
    (snapshot / "1_Pooling").mkdir()
    (snapshot / "1_Pooling" / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    # This failure is no Exception, so nothing takes it for a hub that is down.
    for call in ("getaddrinfo", "socket.connect"):
        monkeypatch.setattr(f"socket.{call}", lambda *_, **__: pytest.fail("The hub was asked."))
    model = fitted("acme/tiny", inputs)
    found = reopened(model, tmp_path / "m").ood_score(inputs)
    np.testing.assert_array_equal(found, model.ood_score(inputs))


def test_threads_that_need_an_encoder_together_load_it_once(monkeypatch):
    sentences._load.cache_clear()
    load = hub.Repository.model
    loads = []
    together = threading.Barrier(4)

    def counted(repository):
        loads.append(repository)
        return load(repository)

    def score(_):
        together.wait()
        return encoder_in(SENTENCES).embed(NEW).tolist()

    monkeypatch.setattr(hub.Repository, "model", counted)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(score, range(4)))
    assert len(loads) == 1
    assert results == [results[0]] * 4


def test_reading_an_image_hides_no_other_threads_warning(tmp_path, monkeypatch):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    convert = pictures.from_pillow

    def beside_another_thread(image):
        thread = threading.Thread(target=warnings.warn, args=["The caller's own."])
        thread.start()
        thread.join()
        return convert(image)

    monkeypatch.setattr(pictures, "from_pillow", beside_another_thread)
    with pytest.warns(UserWarning, match="The caller's own"):  # noqa: PT031
        filters = list(warnings.filters)
        pictures.decode_file(tmp_path / "a.png")
        assert warnings.filters == filters


def test_a_package_that_an_encoder_lacks_is_named_in_full(tmp_path, monkeypatch):
    def lacking(repository):
        raise ImportError("\nIt requires timm. You can install it with pip:\n`pip install timm`.\n")

    monkeypatch.setattr(hub.Repository, "model", lacking)
    with pytest.raises(InputError, match=r"install it with pip: `pip install timm`\.$"):
        fitted(tmp_path, shapes(60)[0])

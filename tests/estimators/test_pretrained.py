import json
import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import demur
from demur import DemurWarning, EnsembleClassifier, InputError, Pretrained
from demur.encoding.images import backbone
from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.embedder import ImageEmbedder
from demur.encoding.images.embeddings import Embeddings
from demur.encoding.pretrained import cache as embedding_cache
from demur.encoding.pretrained.embedder import Origin
from demur.method import METHODS
from demur.randomness import borrowed_global_state
from demur.storage.from_2 import NORMALISED_ANYWAY
from demur.tensorfile import read_tree, write_tree
from tests.pictures import noise, shapes

transformers = pytest.importorskip("transformers")
X, Y = shapes(200)
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
PROCESSOR = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7], "size": 32}


def write_encoder(folder, kind="resnet", seed=0):
    with borrowed_global_state(seed):
        if kind == "resnet":
            config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
            made = transformers.ResNetModel(config)
        elif kind == "dinov2":
            made = transformers.Dinov2Model(transformers.Dinov2Config(image_size=32, **TINY))
        else:
            config = transformers.ViTConfig(image_size=32, intermediate_size=16, **TINY)
            made = transformers.ViTForImageClassification(config)
    made.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return made.eval()


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DEMUR_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder)
    return folder


@contextmanager
def no_embedding():
    """Any image that reaches an encoder fails. The blank one that tries a size may pass."""
    embed = Backbone.embed

    def refusing(self, x):
        assert not x.any(), "An image was embedded."
        return embed(self, x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backbone, "embed", refusing)
        yield


def fit(network, count=60, **settings):
    settings = {"max_steps": 2, "n_members": 2, "random_state": 0} | settings
    return EnsembleClassifier(network=network, **settings).fit(X[:count], Y[:count])


@pytest.mark.parametrize("kind", ["resnet", "dinov2", "vit"])
def test_embeddings_are_the_encoders_own_and_maps_flow_through_it(tmp_path, kind):
    made = write_encoder(tmp_path / "encoder", kind)
    x = torch.from_numpy(noise(3, 32))[:, None].repeat(1, 3, 1, 1) / 255
    mean, spread = (torch.tensor(PROCESSOR[k]).view(3, 1, 1) for k in ("image_mean", "image_std"))
    with torch.no_grad():
        output = made.base_model((x - mean) / spread)
    expected = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    loaded = load_backbone(str(tmp_path / "encoder"), None, torch.device("cpu"))
    torch.testing.assert_close(loaded.embed(2 * x - 1), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loaded.trace(2 * x - 1)[0], expected, atol=1e-4, rtol=1e-4)

    model = fit(Pretrained(tmp_path / "encoder", size=24), count=20)
    with torch.inference_mode():
        explanation = demur.explain(model, X[:3])
    assert explanation.maps.shape[2:] == ((6, 6) if kind == "resnet" else (3, 3))
    assert explanation.maps.any()
    assert not any(layer._forward_hooks for layer in loaded.model.modules())


def test_it_learns_and_a_second_fit_needs_only_the_cache(folder):
    model = fit(str(folder), count=200, max_steps=100)
    with no_embedding():
        again = fit(str(folder), count=200, max_steps=100)
        np.testing.assert_array_equal(again.ood_score(X), model.ood_score(X))
    assert model.score(*shapes(100, seed=1)) > 0.85
    assert model.assess(noise(10))["is_ood"].all()
    with pytest.warns(DemurWarning, match="mean of five training images"):
        assert model.sample(4).shape == (4, 16, 16, 3)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_embeddings(folder, method):
    if method == "ebde-original":
        method = demur.EBDEOriginal(langevin_steps=1, buffer_size=16)
    assert np.isfinite(fit(folder, count=20, method=method).ood_score(X[:3])).all()


def test_the_cache_can_be_off_is_bounded_and_may_fail(folder, tmp_path, monkeypatch):
    fit(Pretrained(folder, cache=False), count=20)
    assert not (tmp_path / "cache").exists()
    monkeypatch.setattr(embedding_cache, "MAX_ENTRIES", 15)
    model = fit(folder, count=20)
    with no_embedding():
        assert np.isfinite(model.ood_score(X[5:20])).all()
        for forgotten in X[:5]:
            with pytest.raises(AssertionError, match="An image was embedded"):
                model.ood_score([forgotten])
    (tmp_path / "cache/embeddings.sqlite").write_text("damaged " * 100)
    with pytest.warns(DemurWarning, match="not cached"):
        fit(folder, count=20)


def test_a_model_file_pins_its_encoder_and_can_follow_it(folder, tmp_path):
    first, second, path = tmp_path / "first", tmp_path / "second", tmp_path / "m.demur"
    shutil.copytree(folder, first)
    model = fit(Pretrained(first, cache=False))
    model.save(path)
    expected = model.ood_score(X[:5])
    np.testing.assert_array_equal(demur.load(path).ood_score(X[:5]), expected)

    first.rename(second)
    with pytest.raises(InputError, match=r"does not exist.*has moved"):
        demur.load(path).ood_score(X[:5])
    moved = demur.load(path, network=Pretrained(second))
    np.testing.assert_array_equal(moved.ood_score(X[:5]), expected)
    write_encoder(first, seed=1)
    with pytest.raises(InputError, match="other weights"):
        demur.load(path).ood_score(X[:5])


def test_loading_leaves_the_global_random_state_alone(tmp_path):
    write_encoder(tmp_path, "vit")
    backbone._load.cache_clear()
    state = torch.get_rng_state()
    load_backbone(str(tmp_path), None, torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), state)


def test_pickled_weights_are_refused(tmp_path):
    made = write_encoder(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(made.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        fit(tmp_path)


def test_an_encoders_own_preprocessing_is_followed_or_refused(tmp_path):
    made, cpu, x = write_encoder(tmp_path), torch.device("cpu"), torch.rand(2, 3, 32, 32)
    usual = load_backbone(str(tmp_path), None, cpu)

    def load(overrides=None, **settings):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR | settings))
        backbone._load.cache_clear()
        return load_backbone(str(tmp_path), None, cpu, overrides).embed(2 * x - 1)

    for pixels, settings in ((x, {}), (255 * x, {"do_rescale": False})):
        expected = made(pixels).last_hidden_state.mean((2, 3))
        torch.testing.assert_close(
            load(do_normalize=False, **settings), expected, rtol=1e-4, atol=1e-4
        )
    with pytest.raises(InputError, match="do_flip_channel_order"):
        load(do_flip_channel_order=True)
    # A model saved by version 0.1 has the fingerprint of normalised pixels, and keeps them.
    assert torch.equal(load(NORMALISED_ANYWAY, do_normalize=False), usual.embed(2 * x - 1))
    origin = Origin(str(tmp_path), None, usual.fingerprints.loaded, cache=False)
    assert ImageEmbedder(origin, cpu, 32, [NORMALISED_ANYWAY]).encoder.mean.equal(usual.mean)


def test_a_masked_autoencoder_sees_the_whole_image_every_time(tmp_path):
    config = transformers.ViTMAEConfig(image_size=32, intermediate_size=16, **TINY)
    transformers.ViTMAEModel(config).save_pretrained(tmp_path)
    encoder, x = load_backbone(str(tmp_path), None, torch.device("cpu")), torch.rand(2, 3, 32, 32)
    assert torch.equal(encoder.embed(x), encoder.embed(x))
    assert encoder.trace(x)[1].shape[2:] == (4, 4)


def test_a_fit_resumes_where_embeddings_round_otherwise(folder, tmp_path, monkeypatch):
    def fit(run, images=X, **options):
        model = EnsembleClassifier(
            network=Pretrained(folder, cache=False),
            max_steps=3,
            random_state=0,
            calibration_fraction=0.3,
        )
        return model.fit(images[:60], Y[:60], checkpoint=tmp_path / run, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Embeddings, "hashes", lambda self, index: None)
        fit("without hashes")
        # As 0.1.0 hashed its data, and as 0.2.0 saved such a run again.
        path = tmp_path / "without hashes" / "checkpoint.demur"
        tree = read_tree(path, "checkpoint")
        tree["plan"]["edition"] = 2
        patch.setattr("demur.tensorfile.FORMAT_VERSION", 2)
        write_tree(path, "checkpoint", {key: tree[key] for key in ("identity", "plan", "state")})
    fit("without hashes", resume=True)
    fit("with hashes")
    embed = Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, x: embed(self, x) + 1e-6)
    fit("with hashes", resume=True)
    with pytest.raises(InputError, match="different data"):
        fit("with hashes", X[::-1], resume=True)


def test_threads_do_not_share_a_transformers_activations(tmp_path):
    write_encoder(tmp_path, "dinov2")
    encoder, x = load_backbone(str(tmp_path), None, torch.device("cpu")), torch.rand(3, 3, 32, 32)
    expected, thread = encoder.trace(x)[1], threading.Thread(target=encoder.embed, args=(x[:1],))

    def let_the_other_pass(*_):
        if thread.ident is None:
            thread.start()
            thread.join()

    with encoder.model.register_forward_pre_hook(let_the_other_pass):
        assert torch.equal(encoder.trace(x)[1], expected)

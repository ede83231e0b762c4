"""Fitting and scoring where a tensor on the wrong device is an error, as it is with a GPU."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import demur
from demur.randomness import seeded
from tests.cuda_rules import cuda_rules
from tests.pictures import shapes
from tests.samples import METHODS, batch_norm_network, mixed_table
from tests.sentences import texts
from tests.storage.fixtures import ENCODER, SENTENCES

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
X, Y = mixed_table(80)
IMAGES, LABELS = shapes(60)
QUICK = {"max_steps": 2, "n_members": 2, "random_state": 0}


@pytest.fixture(autouse=True)
def no_pretend_encoder_outlives_its_test():
    from demur.encoding.images import backbone
    from demur.encoding.pretrained import sentences

    yield
    backbone._load.cache_clear()
    sentences._load.cache_clear()


def use(model, X, y, folder, samples=True, **code):
    """All that a user does with a model. The results are those of its file on a CPU."""
    with cuda_rules() as kernels:
        model.fit(X, y).save(folder / "m")
        n_in_fit = kernels.n_on_gpu
        loaded = demur.load(folder / "m", **code)
        found = loaded.assess(X[:4])
        demur.explain(loaded, X[:2])
        if not isinstance(model, demur.Guard):
            assert np.isfinite(loaded.ood_score(X[:2], "ams")).all()
        if samples:
            assert len(loaded.sample(2)) == 2
        assert kernels.n_on_gpu > n_in_fit > 20
    expected = demur.load(folder / "m", device="cpu", **code).assess(X[:4])
    np.testing.assert_allclose(found.ood_score, expected.ood_score, rtol=1e-3)


def test_the_rules_are_enforced():
    with cuda_rules():
        there = torch.ones(2, device="cuda")
        assert (2 * there).cpu().numpy().tolist() == [2, 2]
        for fault in (
            lambda: there + torch.ones(2),
            lambda: torch.ones(2)[there.long()],
            lambda: torch.rand(2, generator=seeded(0), device="cuda"),
            lambda: there.long() @ there.long(),
            (2 * there).numpy,
        ):
            with pytest.raises((RuntimeError, TypeError), match=r"device|CUDA|GPU"):
                fault()


@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, tmp_path):
    if method == "ebde-original":
        method = demur.EBDEOriginal(langevin_steps=1, buffer_size=16)
    use(demur.EnsembleRegressor(method, **QUICK), X, Y, tmp_path, samples=False)


@pytest.mark.parametrize("kind", [demur.EnsembleClassifier, demur.NoveltyDetector])
def test_the_defaults_for_classes_and_for_no_target(kind, tmp_path):
    use(kind(max_steps=2, random_state=0), X, Y > 10, tmp_path)


def test_a_network_of_the_users(tmp_path):
    model = demur.EnsembleRegressor(network=batch_norm_network, **QUICK)
    use(model, X, Y, tmp_path, samples=False, network=batch_norm_network)


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_images(is_pretrained, tmp_path):
    network = demur.CNN(channels=2, features=4)
    if is_pretrained:
        pytest.importorskip("transformers")
        network = demur.Pretrained(ENCODER, size=16, hidden=(4,), cache=False)
    use(demur.EnsembleClassifier(network=network, **QUICK), IMAGES, LABELS, tmp_path)


def test_text_and_a_guard(tmp_path):
    pytest.importorskip("transformers")
    settings = {
        "network": demur.Pretrained(SENTENCES, hidden=(4,), cache=False),
        "columns": {"note": "text"},
    }
    table = X[["length"]].assign(note=texts(len(X))[0])
    use(demur.EnsembleRegressor(**settings, **QUICK), table, Y, tmp_path, samples=False)
    ridge = Ridge().fit(table[["length"]] + 1, Y)

    def model(rows):
        return ridge.predict(rows[["length"]])

    guard = demur.Guard(model, prefit=True, **settings)
    with cuda_rules():
        guard.fit(table, Y).save(tmp_path / "g")
        found = demur.load(tmp_path / "g", model=model).assess(table)
    np.testing.assert_allclose(found.prediction, model(table))


def test_a_run_resumes_from_its_checkpoint(tmp_path):
    model = demur.EnsembleRegressor(**QUICK)
    with cuda_rules():
        expected = model.fit(X, Y, checkpoint=tmp_path).predict(X)
        found = model.fit(X, Y, checkpoint=tmp_path, resume=True).predict(X)
    np.testing.assert_array_equal(found, expected)

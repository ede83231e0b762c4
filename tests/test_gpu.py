import numpy as np
import pytest
import torch

import demur
from tests.samples import METHODS, batch_norm_network, mixed_table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("factory", [None, batch_norm_network])
def test_a_model_from_a_gpu_gives_the_same_results_on_a_cpu(method, factory, tmp_path):
    X, y = mixed_table(300)
    model = demur.EnsembleRegressor(method, network=factory or "auto", max_steps=20, device="cuda")
    model.fit(X, y, checkpoint=tmp_path).save(tmp_path / "m.demur")
    on_cpu = demur.load(tmp_path / "m.demur", network=factory, device="cpu")
    np.testing.assert_allclose(on_cpu.predict(X), model.predict(X), rtol=1e-4)
    for kind in ("auto", "ams"):
        np.testing.assert_allclose(on_cpu.ood_score(X, kind), model.ood_score(X, kind), rtol=1e-2)
    assert len(model.sample(2, y=10.0)) == 2


def test_the_cnn_learns_on_a_gpu():
    labels = np.arange(400) % 2
    images = np.random.default_rng(0).integers(0, 128, (400, 16, 16)) + 100 * labels[:, None, None]
    model = demur.EnsembleClassifier(network="cnn", max_steps=60, device="cuda")
    assert model.fit(images.astype(np.uint8), labels).score(images.astype(np.uint8), labels) > 0.9

import pytest
import torch

from demur import CNN, InputError, Pretrained, WideResNet
from demur.ensemble import modules
from demur.ensemble.names import resolve_network
from demur.nn import Ensemble
from demur.randomness import normal, seeded


def test_wrn_16_4_has_the_published_size():
    ensemble = Ensemble(resolve_network("wrn-16-4"), (3, 32, 32), 100, 1)
    stages = 16 * 64 + 3 * 64**2 + 64 * 128 + 3 * 128**2 + 128 * 256 + 3 * 256**2
    kernels = [weight for weight in ensemble.bodies.parameters() if weight.ndim == 4]
    assert sum(weight.numel() for weight in kernels) == 9 * (3 * 16 + stages)
    assert ensemble.bodies.width == 256
    assert 0.099 < ensemble.head.weight.abs().max() <= 0.1


def test_names_stand_for_networks():
    assert resolve_network("cnn") == CNN()
    assert resolve_network("wrn-28-10") == WideResNet(28, 10)
    assert resolve_network("microsoft/resnet-50") == Pretrained("microsoft/resnet-50")
    with pytest.raises(InputError, match="depth"):
        resolve_network("wrn-17-4")


@pytest.mark.parametrize("network", [CNN(4, 8), WideResNet(10, 1)])
@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 7, 33)])
def test_any_shape_works_and_each_member_can_have_its_own_batch(network, shape):
    ensemble, x = Ensemble(network, shape, 2, 2).eval(), normal(seeded(0), 2, 5, *shape)
    own = ensemble(x, per_member=True)
    torch.testing.assert_close(own, torch.stack([ensemble(x[0])[0], ensemble(x[1])[1]]))
    assert not torch.allclose(own[0], ensemble(x[0])[1])


def test_mixed_precision_is_for_training_only_and_gives_float32(monkeypatch):
    ensemble, x = Ensemble(CNN(4, 8), (1, 8, 8), 2, 2), normal(seeded(0), 5, 1, 8, 8)
    exact = ensemble(x)
    monkeypatch.setattr(modules.ConvolutionalBodies, "rounds_on_cpu", True)
    monkeypatch.setattr(modules, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    rounded = ensemble(x)
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).abs().max() < 0.05
    assert torch.equal(ensemble.eval()(x), exact)

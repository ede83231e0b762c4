import gc

import pytest
import torch

from demur import CNN, MLP, WideResNet
from demur.analysis.gradcam import grad_cam, map_similarity
from demur.nn import Categorical, Ensemble, score
from demur.randomness import seeded, uniform

X = 2 * uniform(seeded(0), 4, 3, 12, 12) - 1
Y, LIKELIHOOD = torch.tensor([0, 2, 1, 2]), Categorical(3)


def test_under_average_pooling_the_map_is_the_class_activation_map():
    ensemble = Ensemble(WideResNet(10, 1), (3, 12, 12), 3, 2).eval()
    maps = grad_cam(ensemble, LIKELIHOOD, X, Y).members
    for member, head, found in zip(
        ensemble.bodies.members, ensemble.head.weight, maps, strict=True
    ):
        activations = member[:-2](X)
        expected = torch.einsum("bchw,cb->bhw", activations, head[:, Y]).relu() / 9
        torch.testing.assert_close(found, expected)
    assert maps.any()


@pytest.mark.parametrize("network", [CNN(4, 8), MLP((16,))])
def test_disagreement_is_found_where_the_members_differ(network):
    ensemble = Ensemble(network, (3, 12, 12), 3, 2)
    first = next(weight for weight in ensemble.parameters() if weight.ndim > 1)
    assert grad_cam(ensemble, LIKELIHOOD, X, Y).disagreement.any()
    with torch.no_grad():
        if isinstance(network, MLP):
            first.view(2, 3, 12, 12, 16)[:, :, :6] = 0
        else:
            for member in ensemble.bodies.members:
                member[-2].weight.view(8, 8, 3, 3)[:, :, 0] = 0
    found = grad_cam(ensemble, LIKELIHOOD, X, Y).disagreement
    assert not found[:, : found.shape[1] // 3].any()
    assert found.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_maps_and_ams_leave_nothing_behind_in_any_gradient_mode(mode):
    ensemble = Ensemble(CNN(2, 4), (3, 12, 12), 3, 2).eval().requires_grad_(False)
    expected = grad_cam(ensemble, LIKELIHOOD, X, Y)

    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    with mode():
        before = live_tensors()
        for _ in range(100):
            found = grad_cam(ensemble, LIKELIHOOD, X.clone(), Y.clone())
            steepness = score(ensemble, LIKELIHOOD, X.clone(), "ams")
        assert live_tensors() <= before + 3
    torch.testing.assert_close(found, expected)
    assert (steepness > 0).all()
    assert not any(layer._forward_hooks for layer in ensemble.modules())


def test_similarity_is_the_cosine_over_pairs_without_empty_maps():
    maps = torch.tensor([[[[2.0, 0]]], [[[1, 1]]], [[[0, 0]]], [[[0, 3]]]])
    assert map_similarity(maps).tolist() == pytest.approx([0.5**0.5, 0, 0.5**0.5])

import copy

import torch

from demur.randomness import normal, seeded
from demur.training.soap import SOAP


def test_a_steady_gradient_gives_its_polar_factor():
    """For G = U S Vᵀ the bases are U and V. Adam turns S into the identity, so the step is U Vᵀ."""
    left, right = (torch.linalg.qr(normal(seeded(seed), 2, 3, 3).double()).Q for seed in (0, 1))
    weight = torch.nn.Parameter(torch.zeros(2, 3, 3).double())
    weight.grad = left * torch.tensor([1.0, 0.2, 0.04]) @ right.mT
    optimiser = SOAP([weight], [weight], 0.1, (0.5, 0.9), 0.0)
    for _ in range(400):
        before = weight.detach().clone()
        optimiser.step()
    torch.testing.assert_close((before - weight) / 0.1, left @ right.mT, rtol=0, atol=1e-4)


def test_without_rotation_it_is_adamw():
    ours = torch.nn.Parameter(normal(seeded(0), 4, 3).double())
    theirs = copy.deepcopy(ours)
    soap = SOAP([ours], [], 0.01, (0.9, 0.99), 0.1)
    adamw = torch.optim.AdamW([theirs], 0.01, (0.9, 0.99), weight_decay=0.1)
    for gradient in normal(seeded(1), 50, 4, 3).double():
        ours.grad = theirs.grad = gradient
        soap.step()
        adamw.step()
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)

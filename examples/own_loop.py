"""Train an energy-based ensemble of your own PyTorch network, in your own loop."""

import torch
from sklearn.datasets import make_moons
from sklearn.metrics import roc_auc_score
from torch import nn

import demur
from demur.nn import Batch, Categorical, Ensemble, Setup, TableSpace, score


def network(input_shape):
    """From inputs [B, ...] to features [B, H]. demur adds a linear head."""
    return nn.Sequential(nn.Linear(input_shape[0], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())


def main():
    generator = torch.Generator().manual_seed(0)
    x, y = map(torch.as_tensor, make_moons(1200, noise=0.05, random_state=0))
    x = ((x - x.mean(0)) / x.std(0)).float()
    x, x_test, y = x[:1000], x[1000:], y[:1000]

    method, likelihood = demur.EBDE(), Categorical(n_classes=2)
    ensemble = Ensemble(
        network, x.shape[1:], likelihood.n_outputs, n_members=3, shared_head=method.shared_head
    )
    loss_of = method.bind(Setup(ensemble, likelihood, TableSpace.around(x), len(x), generator))
    optimiser = torch.optim.Adam(ensemble.parameters(), lr=1e-2)
    for _ in range(400):
        rows = torch.randint(len(x), (128,), generator=generator)
        optimiser.zero_grad()
        loss_of(Batch(x[rows], y[rows])).backward()
        optimiser.step()

    anywhere = 6 * torch.rand(1000, 2, generator=generator) - 3
    outliers = anywhere[torch.cdist(anywhere, x).amin(1) > 0.3]
    scores = score(ensemble, likelihood, torch.cat([x_test, outliers]), kind="epds")
    auroc = roc_auc_score([0] * len(x_test) + [1] * len(outliers), scores)
    print(f"AUROC of the members' disagreement: {100 * auroc:.1f}")
    return auroc


if __name__ == "__main__":
    main()

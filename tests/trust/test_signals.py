"""Signals against independent answers."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from demur.data.structure import Dependence
from demur.encoding.encoder import Chunk
from demur.randomness import seeded
from demur.trust.signals.base import Observation, OrdinaryRows
from demur.trust.signals.isolation import Isolation
from demur.trust.signals.mahalanobis import Mahalanobis
from demur.trust.signals.whitened import WhitenedDistance
from demur.trust.stored import TrainingRows


def ordinary(points, classes):
    stored = TrainingRows(points, Dependence(), None, {})
    return OrdinaryRows(points, classes, None, frozenset(), stored)


def seen(points):
    return Observation(Chunk(points, points, None, None), None, None)


def test_mahalanobis_equals_the_textbook_formula():
    rng = np.random.default_rng(0)
    points = torch.tensor(rng.normal(size=(500, 4)) @ (np.eye(4) + 0.3)).float()
    [signal] = Mahalanobis.fit(ordinary(points, torch.zeros(500).long()))
    centred = (points - points.mean(0)).double().numpy()
    precision = np.linalg.inv(np.cov(centred.T, bias=True))
    expected = np.sqrt(np.einsum("bi,ij,bj->b", centred, precision, centred))
    np.testing.assert_allclose(signal.score(seen(points)), expected, rtol=0.02)


@pytest.mark.parametrize("width", [4, 300])
def test_whitening_evens_out_the_spread_within_groups_but_not_between_them(width):
    rng = np.random.default_rng(0)
    groups = np.arange(3000) % 2
    points = rng.normal(size=(3000, width))
    points[:, 0] *= 3
    points[:, 1] += 20 * groups
    points = torch.tensor(points).float()
    [signal] = WhitenedDistance.fit(ordinary(points, torch.tensor(groups)))
    steps = signal.whiten(torch.eye(width)[:2]).norm(dim=1)
    assert steps.tolist() == pytest.approx([1 / 3, 1], rel=0.12)


def test_isolation_is_a_whitened_distance_over_the_neighbours_own():
    points = torch.randn(320, 3, generator=seeded(0))
    rows = ordinary(points[:300], torch.zeros(300).long())
    [whitened], [isolation] = WhitenedDistance.fit(rows), Isolation.fit(rows)
    search = NearestNeighbors(n_neighbors=3).fit(whitened.whiten(points[:300]))
    radii = search.kneighbors()[0].mean(1)
    radii += 0.1 * radii.mean() + 1e-3
    distances, closest = search.kneighbors(whitened.whiten(points[300:]))
    new = seen(points[300:])
    np.testing.assert_allclose(whitened.score(new), distances.mean(1), rtol=1e-5)
    np.testing.assert_allclose(
        isolation.score(new), distances.mean(1) / radii[closest].mean(1), rtol=1e-5
    )

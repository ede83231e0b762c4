import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.microaggregation import blurred, cluster_means, cluster_rows, ends, joined_units

SEEDED = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@SEEDED
@given(st.integers(5, 1500), st.integers(1, 40), st.integers(5, 30), st.booleans())
def test_every_cluster_has_five_rows(n_rows, n_classes, size, has_ties):
    generator = torch.Generator().manual_seed(n_rows)
    points = torch.randn(n_rows, 3, generator=generator)
    classes = torch.randint(n_classes, (n_rows,), generator=generator)
    clusters = cluster_rows(points.round() if has_ties else points, classes, size)
    assert clusters.bincount().min() >= 5


def test_clusters_find_clusters_of_five_and_keep_to_a_class():
    generator = torch.Generator().manual_seed(0)
    centres = 100 * torch.randn(60, 4, generator=generator)
    points = centres.repeat(10, 1) + torch.randn(600, 4, generator=generator)
    classes = torch.arange(600) // 300
    clusters = cluster_rows(points, classes)
    assert (points - cluster_means(points, clusters)[clusters]).norm(dim=1).max() < 6
    assert set(cluster_means(classes[:, None].double(), clusters).flatten().tolist()) == {0, 1}


@SEEDED
@given(st.lists(st.integers(2, 12).map(float), min_size=5, max_size=80))
def test_a_blurred_column_keeps_what_five_share(values):
    values = np.array(values)
    result = blurred(values)
    is_shared = np.array([(values == value).sum() >= 5 for value in values])
    np.testing.assert_array_equal(result[is_shared], values[is_shared])
    if (~is_shared).sum() >= 5:
        assert np.unique(result, return_counts=True)[1].min() >= 5
        assert result.sum() == pytest.approx(values.sum())


def test_a_lone_value_beside_a_constant_is_blurred_but_a_mark_is_not():
    assert blurred(np.array([0.0] * 20 + [50]))[-1] == 10
    assert blurred(np.array([0.0] * 20 + [1]))[-1] == 1


def test_the_ends_of_a_column_are_means():
    assert ends(np.arange(100.0), 5) == pytest.approx((2, 97))
    assert ends(np.arange(100.0), 1) == (0, 99)


@SEEDED
@given(st.lists(st.integers(0, 20), min_size=5, max_size=80))
def test_blocks_have_five_rows_and_whole_units_in_order(units):
    units = np.array(units)
    blocks = joined_units(units)
    assert np.bincount(blocks).min() >= 5
    assert (np.diff(blocks[units.argsort()]) >= 0).all()
    assert len(set(zip(units, blocks, strict=True))) == len(set(units))

import numpy as np
import pytest
import torch

import demur
from demur.neighbours import Index, PartialIndex, nearest
from demur.tasks.label_sets import label_conformity
from demur.trust.conformal import Scale


def scale(values):
    return Scale.of(torch.tensor(values, dtype=torch.float64), 1e-9)


def test_p_values_count_ties_and_rounding_errors_as_at_least_as_large():
    scores = torch.tensor([0, 2, 2 + 1e-12, 2.5, 9], dtype=torch.float64)
    assert scale([3, 2, 1, 2]).p_values(scores).tolist() == [1, 0.8, 0.8, 0.4, 0.2]


@pytest.mark.parametrize(
    ("n_rows", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19)]
)
def test_the_threshold_is_the_conformal_order_statistic(n_rows, coverage, rank):
    assert scale(range(n_rows, 0, -1)).threshold(coverage) == pytest.approx(rank)


def test_too_few_rows_name_what_is_possible():
    with pytest.warns(demur.DemurWarning, match=r"needs 99.*0\.0132 \(1/76\)"):
        assert scale(range(75)).checked_rate(0.01) == 1 / 76
    with pytest.raises(demur.InputError, match=r"0\.8571 \(6/7\).*needs 19 rows"):
        scale(range(6)).threshold(0.95)


def test_the_likeliest_label_is_always_in_the_set():
    assert label_conformity(torch.tensor([[0.25, 0.5, 0.25]])).tolist() == [[0.75, 0, 0.75]]


@pytest.mark.parametrize("n_stored", [6, 1009, 5003])
@pytest.mark.parametrize("n_queries", [1, 5, 300])
def test_neighbours_equal_a_full_search(n_stored, n_queries):
    rng = np.random.default_rng(0)
    bank, queries = (torch.tensor(rng.normal(size=(n, 7))).float() for n in (n_stored, n_queries))
    queries[-1] = bank[-1]
    expected = (queries.double()[:, None] - bank.double()).norm(dim=2).topk(5, largest=False)
    distances, positions = nearest(queries, bank, 5)
    torch.testing.assert_close(distances, expected.values)
    assert torch.equal(positions, expected.indices)
    assert distances[-1, 0] == 0


def test_a_query_that_is_not_finite_has_no_finite_distance_and_spoils_no_other():
    bank = torch.tensor(np.random.default_rng(0).normal(size=(3000, 4))).float()
    queries = bank[:20].clone()
    queries[:3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    distances, positions = nearest(queries, bank, 3)
    assert not distances[:3].isfinite().any()
    assert positions[3:, 0].tolist() == list(range(3, 20))


def test_neighbours_without_a_group_equal_a_full_search_without_it():
    rng = np.random.default_rng(0)
    bank, queries = (torch.tensor(rng.normal(size=(n, 7))).float() for n in (1009, 150))
    queries[:, 2] = 24
    groups, ignored = (
        torch.tensor([0, 1, 2, 3, 3, 3, 0]),
        torch.tensor(rng.integers(4, size=(150, 2))),
    )
    squares = (queries.double()[:, None] - bank.double()).square()
    expected = (squares[:, None] * (groups != ignored[..., None, None])).sum(3).argsort()[..., :5]
    assert torch.equal(PartialIndex(Index(bank), groups).nearest(queries, ignored, 5), expected)

import numpy as np
import pytest
import torch

import demur
from demur.trust.conformal import Scale
from demur.trust.dependence import design_effect


def grouped_scores(rng, n_groups):
    """Groups differ much more than their rows do, and the large ones are the easy ones."""
    levels = rng.normal(size=n_groups)
    groups = np.repeat(np.arange(n_groups), np.where(levels < 0, 30, 3))
    return torch.tensor(levels[groups] + rng.normal(0, 0.2, len(groups))), torch.tensor(groups)


def test_the_p_value_weighs_each_group_once():
    scale = Scale.of(torch.tensor([1.0, 2, 3, 4, 9]).double(), 0, torch.tensor([7, 7, 7, 7, 2]))
    p_values = scale.p_values(torch.tensor([0, 3.5, 5, 10]).double())
    assert p_values.tolist() == pytest.approx([1, (1 + 1 / 4 + 1) / 3, 2 / 3, 1 / 3])


def test_a_new_group_is_covered_where_pooling_the_rows_falls_short():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        scores, groups = grouped_scores(rng, 12)
        new = grouped_scores(rng, 1)[0]
        thresholds = (Scale.of(scores, 0, by).threshold(0.8) for by in (groups, None))
        covered.append([float((new <= threshold).double().mean()) for threshold in thresholds])
    by_group, pooled = np.mean(covered, 0)
    assert 0.8 - 0.02 <= by_group <= 0.8 + 2 / 13
    assert pooled < 0.7


def test_too_few_groups_give_the_most_that_they_can_and_say_so():
    scale = Scale.of(torch.arange(50).double(), 0, torch.arange(50) // 10)
    with pytest.warns(demur.DemurWarning, match=r"5 calibration groups.*needs 19.*0\.167"):
        rate = scale.checked_rate(0.05)
    assert (scale.p_values(torch.tensor([49.0, 49.5]).double()) <= rate).tolist() == [False, True]


def test_the_design_effect_has_its_textbook_value():
    rng, groups = np.random.default_rng(0), torch.arange(20_000) // 10
    half_shared = torch.tensor(rng.normal(size=2000))[groups] + torch.tensor(
        rng.normal(size=20_000)
    )
    assert design_effect(half_shared, groups, False) == pytest.approx(1 + 9 * 0.5, rel=0.1)
    assert design_effect(half_shared, None, False) == 1
    assert design_effect(torch.zeros(20_000), groups, False) == 10
    # Values that each last five steps.
    effects = [
        design_effect(torch.tensor(rng.normal(size=400).repeat(5)), None, True) for _ in range(200)
    ]
    assert np.mean(effects) == pytest.approx(5, rel=0.2)

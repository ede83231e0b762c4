"""Rounding and shuffling the calibration rows' figures must never loosen a guarantee."""

import numpy as np
import pytest
import torch

from demur.data.structure import Dependence
from demur.trust.records import (
    rounded,
    rounded_weights,
    shuffled,
    with_decisions_pooled,
    with_labels_rounded,
)


def of_classes(n_rows, spread, seed=0):
    generator = torch.Generator().manual_seed(seed)
    confidence = (spread * torch.randn(n_rows, generator=generator).double().abs()).sigmoid()
    wrong = torch.rand(n_rows, generator=generator) > confidence
    return {
        "score": torch.rand(n_rows, generator=generator).double(),
        "conformity": torch.where(wrong, confidence, 0),
        "label": torch.randint(2, (n_rows,), generator=generator),
        "class_conformity": torch.where(wrong, confidence, 1 - confidence),
        "confidence": confidence,
        "wrong": wrong,
    }


@pytest.mark.parametrize("spread", [0.01, 3, 50])
def test_probabilities_are_rounded_to_the_safe_side_and_cost_little_coverage(spread):
    exact = of_classes(2000, spread)
    kept = with_labels_rounded(rounded(exact))
    assert (kept["confidence"] <= exact["confidence"]).all()
    for name in ("conformity", "class_conformity"):
        assert (kept[name] >= exact[name]).all()
        covered, were_covered = (
            (exact[name] <= each[name].quantile(0.9)).double().mean() for each in (kept, exact)
        )
        assert covered - were_covered < 0.015


def test_positions_are_rounded_outwards_by_under_one_per_cent():
    position = torch.tensor([-torch.inf, -3.21, -1e-9, 0, 0.77, 1, 1e12, torch.inf]).double()
    kept = rounded({"score": position, "conformity": position.abs(), "position": position})
    assert (kept["position_below"] <= position).all()
    assert (kept["position_above"] >= position).all()
    for name, exact in (("position_below", position), ("conformity", position.abs())):
        torch.testing.assert_close(kept[name], exact, rtol=0.008, atol=0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.1])
def test_pooled_decisions_never_look_better_than_they_were(rate, seed):
    exact = rounded(of_classes(600, 3, seed))
    p_values = (1 + (exact["score"] >= exact["score"][:, None]).sum(1)) / 601
    pooled = with_decisions_pooled(exact, p_values, 5)
    highest_passed = exact["score"][p_values > rate].max()
    for bar in np.linspace(0.5, 1, 60):
        were, are = (
            (each["confidence"] >= bar) & (each["decision_score"] <= highest_passed)
            for each in (exact, pooled)
        )
        assert (are & exact["wrong"]).sum() >= (were & exact["wrong"]).sum()
        assert -30 <= (are & ~exact["wrong"]).sum() - (were & ~exact["wrong"]).sum() <= 0


def test_a_shuffle_does_not_depend_on_the_order_of_the_rows_and_keeps_what_belongs_together():
    exact = rounded(of_classes(200, 3))
    reversed_rows = {name: values.flip(0) for name, values in exact.items()}
    first, second = (shuffled(each, Dependence(), seed=3) for each in (exact, reversed_rows))
    assert all(torch.equal(first[name], second[name]) for name in exact)
    for names in (("label", "class_conformity"), ("wrong", "confidence", "decision_score")):
        before, after = (
            sorted(zip(*(c[n].tolist() for n in names), strict=True)) for c in (exact, first)
        )
        assert before == after


def test_rows_stay_in_their_group_or_near_their_time():
    columns = {"score": torch.arange(100.0)}
    in_time = shuffled(columns, Dependence(times=torch.arange(100)), seed=0)["score"]
    assert torch.equal(in_time // 10, columns["score"] // 10)
    assert not torch.equal(in_time, columns["score"])
    pairs = shuffled(
        columns | {"loss": columns["score"]}, Dependence(torch.arange(100) // 4), seed=0
    )
    assert (pairs["loss"] // 4 == pairs["score"] // 4).double().mean() < 0.2
    grouped = shuffled(columns, Dependence(torch.arange(100) // 4), seed=0)
    assert (
        len(set(zip(grouped["group"].tolist(), (grouped["score"] // 4).tolist(), strict=True)))
        == 25
    )


def test_five_rows_share_each_weight_and_a_few_heavy_ones_stay_heavy():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(300, generator=generator).double().exp()
    weights[:7] = 500
    kept = rounded_weights(weights)
    assert kept.unique(return_counts=True)[1].min() >= 5
    assert kept[:7].sum() / kept.sum() == pytest.approx(float(weights[:7].sum() / weights.sum()))

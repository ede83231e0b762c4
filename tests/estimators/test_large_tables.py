"""What a business table of many rows needs: counts, many categories, a larger plan, threads."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.stats import poisson

import demur
from demur.encoding.table import categories
from demur.encoding.table.target_means import cross_fitted, shrunk_means
from demur.fitting import large_tables
from demur.likelihood.poisson import Poisson
from demur.tensorfile import read_tree
from tests.samples import mixed_table


def test_the_loss_for_counts_has_poissons_gradient_and_the_energy_its_own():
    likelihood = Poisson(zero=-0.5, variance_floor=1e-6)
    outputs = torch.randn(3, 5, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    counts = torch.tensor([0.0, 1, 0, 4, 2], dtype=torch.float64)

    def by_scipy(values):
        return -poisson.logpmf(counts, likelihood.means(values) + 0.5)

    step = torch.tensor([1e-6, 0.0], dtype=torch.float64)
    expected = (by_scipy(outputs + step) - by_scipy(outputs - step)) / 2e-6
    outputs.requires_grad_()
    (gradient,) = torch.autograd.grad(likelihood.balanced_nll(outputs, counts - 0.5).sum(), outputs)
    assert np.allclose(gradient[..., 0], expected, atol=1e-6)
    (gradient,) = torch.autograd.grad(likelihood.epds(outputs).sum(), outputs)
    assert torch.allclose(likelihood.epds_gradient(outputs), gradient)
    assert likelihood.means(torch.zeros(1, 1, 2)).item() == pytest.approx(0, abs=1e-6)


def test_small_rates_of_a_count_are_learnt_in_proportion(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"exposure": rng.uniform(0.02, 1, 9000), "risk": rng.normal(size=9000)})
    rate = X.exposure * np.exp(X.risk - 0.5)
    y = rng.poisson(rate)
    demur.EnsembleRegressor(random_state=0).fit(X[:6000], y[:6000]).save(tmp_path / "m")
    result = demur.load(tmp_path / "m").assess(X[6000:])
    assert result.prediction.min() > 0
    assert np.log(result.prediction / rate[6000:]).abs().mean() < 0.2
    assert result.aleatoric.mean() == pytest.approx(rate.mean(), rel=0.15)
    assert np.mean((result.lower <= y[6000:]) & (y[6000:] <= result.upper)) > 0.88
    large = result[result.prediction > 6]
    assert (large.lower > 1).all()

    # As `update` would set it, a steeper line crosses zero.
    model = demur.load(tmp_path / "m")
    model.model_ = replace(model.model_, correction=torch.tensor([0.0, 0.5], dtype=torch.float64))
    ratio = model.predict(X[6000:]) / result.prediction
    assert ratio.min() == pytest.approx(1)
    assert ratio[large.index].min() > 1.4


def test_means_are_shrunk_by_what_the_categories_tell():
    rng = np.random.default_rng(0)
    codes = np.arange(2000).repeat(5)
    levels = rng.normal(size=2000)
    y = np.c_[levels[codes] + 5**0.5 * rng.normal(size=10_000), rng.normal(size=10_000)]
    plain = pd.DataFrame(y - y.mean(0)).groupby(codes).mean().to_numpy()
    factors = (shrunk_means(codes, y, 2000) / plain).mean(0)
    # A mean of five has as much noise as the levels have variance.
    assert factors == pytest.approx([0.5, 0], abs=0.05)


def test_a_rows_own_target_does_not_reach_its_mean():
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 31 - 1
    y = codes[:, None] + rng.normal(size=(600, 1))
    changed = y.copy()
    changed[7] += 50
    before, after = (cross_fitted(codes, own, 30, np.arange(600)) for own in (y, changed))
    assert after[7] == before[7] != 0
    assert (after != before).any()


def test_categories_beyond_the_coordinates_are_told_apart_and_rare_ones_are_not_kept(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(categories, "MORE_SLOTS", 0)
    rng = np.random.default_rng(0)
    levels = rng.normal(100, 20, 400)
    codes = rng.integers(400, size=8000)
    X = pd.DataFrame({"product": [f"sku-x{code}" for code in codes], "z": rng.normal(size=8000)})
    y = levels[codes] + rng.normal(0, 3, 8000)
    X.loc[:3, "product"] = "sku-secret"
    model = demur.EnsembleRegressor(max_steps=120, random_state=0).fit(X[:7000], y[:7000])
    model.save(tmp_path / "m")
    assert "secret" not in str(read_tree(tmp_path / "m", "model"))
    new = X[7000:].copy()
    result = demur.load(tmp_path / "m").assess(new)
    assert np.sqrt(np.mean((result.prediction - y[7000:]) ** 2)) < 5
    assert result.is_ood.mean() < 0.1

    new.iloc[0, 0], new.iloc[1, 0] = "sku-new", ""
    demur.export_onnx(model, tmp_path / "m.onnx", suspects=False)
    feed = {"product": new["product"].to_numpy(object), "z": new.z.to_numpy()}
    (served,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], feed)
    assert np.allclose(served, model.predict(new), rtol=1e-4)


def test_many_categories_keep_their_classes_and_show_their_drift(monkeypatch):
    monkeypatch.setattr(categories, "MORE_SLOTS", 0)
    rng = np.random.default_rng(0)

    def rows(items):
        return pd.DataFrame({"item": [f"i{i}" for i in items], "z": rng.normal(size=len(items))})

    # Each item has ten rows, so those with most of them in training have the fewest elsewhere.
    items = rng.permutation(np.arange(500).repeat(10))
    classes = np.array(list("edcba"))
    model = demur.EnsembleClassifier(max_steps=100, random_state=0)
    model.fit(rows(items), classes[items % 5])
    new = rng.integers(500, size=1000)
    result = model.assess(rows(new))
    assert np.mean(result.prediction == classes[new % 5]) > 0.85
    assert result.is_ood.mean() < 0.07
    assert not demur.drift(model, rows(new), 0.01, ignore="z").drifted
    for changed, words in [(new % 12, "another mix"), (new + 200, "rare or new category")]:
        found = demur.drift(model, rows(changed), 0.01, ignore="z")
        assert found.drifted
        assert words in found.columns.change[0]


def test_a_long_code_that_became_a_float_is_not_taken_for_a_new_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": 10**17 + rng.integers(3, size=300), "z": rng.normal(size=300)})
    model = demur.EnsembleRegressor(max_steps=5, columns={"code": "category"}).fit(X, X.z**2)
    result = model.assess(X[:3].astype(float))
    assert result.is_ood.all()
    assert result.reason.str.contains("cannot be read").all()


def test_weights_that_are_a_column_say_that_it_is_no_input():
    X, y = mixed_table(300)
    X["exposure"] = np.linspace(0.5, 1, 300)
    with pytest.warns(demur.DemurWarning, match="so it is no input"):
        demur.EnsembleRegressor(max_steps=2).fit(X, y, sample_weight=X.exposure)


@pytest.mark.parametrize("has_detail", [True, False])
def test_only_a_target_with_detail_gets_the_larger_plan(has_detail, monkeypatch):
    monkeypatch.setattr(large_tables, "MANY_ROWS", 2000)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 2))
    y = np.sin(9 * X).prod(1) if has_detail else X[:, 0] + rng.normal(size=4000)
    model = demur.EnsembleRegressor(max_steps=4, random_state=0).fit(X, y)
    plan = model.model_.predictor.plan
    assert (plan.recipe.optimiser, plan.n_members) == (("soap", 4) if has_detail else ("adam", 8))


def test_a_rows_result_depends_on_neither_its_batch_nor_the_threads():
    X, y = mixed_table(500)
    model = demur.EnsembleClassifier(max_steps=20, random_state=0).fit(X, y > 10.5)
    new = mixed_table(2500, seed=1)[0]
    new.loc[::2, "pH"] += 0.8
    former = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        together = model.assess(new)
        assert torch.get_num_threads() == 3
        torch.set_num_threads(1)
        pd.testing.assert_frame_equal(model.assess(new), together, rtol=1e-9)
    finally:
        torch.set_num_threads(former)
    alone = pd.concat([model.assess(new.iloc[[row]]) for row in range(2460, 2500)])
    pd.testing.assert_frame_equal(alone, together[2460:], rtol=1e-9)


@pytest.mark.parametrize("has_numbers", [False, True])
def test_ties_between_centres_do_not_let_a_result_depend_on_its_batch(has_numbers):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(list("abcdefghijklmnop"), 6000)})
    X["other"] = rng.normal(size=6000) if has_numbers else rng.choice(list("xyz"), 6000)
    model = demur.EnsembleRegressor(max_steps=5, random_state=0).fit(X, rng.normal(size=6000))
    new = X[:60].assign(other=X.other[60:120].to_numpy())
    alone = pd.concat([model.assess(new.iloc[[row]], 0.5) for row in range(60)])
    pd.testing.assert_frame_equal(alone, model.assess(new, 0.5), rtol=1e-9)

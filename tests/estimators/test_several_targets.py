import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal

import demur
from demur import nn
from demur.errors import InputError
from tests.cli.commands import run

NAMES = ["load", "cost €", "wear"]


def table(n_rows, seed=0):
    """Targets in very different units, one of them skewed, with errors that go together."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    shared = rng.normal(size=n_rows)
    y = {
        "load": 2 * X.a + 0.3 * shared,
        "cost €": 1e5 + 1e4 * (X.b + 0.2 * shared + 0.2 * rng.normal(size=n_rows)),
        "wear": np.exp(0.5 * X.c + 0.3 * rng.normal(size=n_rows)),
    }
    return X, pd.DataFrame(y)


def covered(result, y):
    return np.all([y[n].between(result[f"lower_{n}"], result[f"upper_{n}"]) for n in y], 0)


def regressor(**settings):
    return demur.EnsembleRegressor(**{"max_steps": 120, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*table(1200))


def test_the_likelihood_is_that_of_a_gaussian_with_a_diagonal_covariance():
    torch.manual_seed(0)
    likelihood = nn.DiagonalGaussian(3)
    outputs = torch.randn(4, 3, 6, dtype=torch.float64, requires_grad=True)
    y = torch.randn(3, 3, dtype=torch.float64)
    means = outputs[..., ::2]
    variances = torch.nn.functional.softplus(outputs[..., 1::2]) + 1e-6
    densities = [
        multivariate_normal(mean.detach(), 2 * variance.detach().diag()).pdf(y[0])
        for mean, variance in zip(means[:, 0], variances[:, 0], strict=True)
    ]
    nll = likelihood.mixture_nll(outputs, y, temperature=2)[0].item()
    assert nll == pytest.approx(-np.log(np.mean(densities)))

    members = [
        torch.distributions.MultivariateNormal(mean, variance.diag_embed())
        for mean, variance in zip(means, variances, strict=True)
    ]
    assert torch.allclose(likelihood.nll(outputs, y)[1], -members[1].log_prob(y))
    pairs = [torch.distributions.kl_divergence(p, q) for p in members for q in members if p != q]
    epds = torch.stack(pairs).mean(0)
    assert torch.allclose(likelihood.epds(outputs), epds)
    (gradient,) = torch.autograd.grad(epds.sum(), outputs)
    assert torch.allclose(likelihood.epds_gradient(outputs), gradient)


def test_each_target_is_predicted_in_its_own_unit(fitted):
    X, y = table(500, seed=1)
    means, deviations = fitted.predict(X, return_std=True)
    errors = np.sqrt(((means - y) ** 2).mean())
    assert (errors < [0.4, 3500, 0.5]).all()
    assert np.allclose(np.sqrt((deviations**2).mean(0)), errors, rtol=0.35)
    result = fitted.assess(X)
    assert list(result.columns[:3]) == ["prediction_load", "lower_load", "upper_load"]
    assert np.array_equal(result[[f"prediction_{name}" for name in NAMES]], means)
    assert result.lower_wear.min() >= 0 > result.lower_load.min()
    assert fitted.score(X, y) == fitted.score(X, y[NAMES[::-1]]) == fitted.score(X, y.to_numpy())


def test_intervals_cover_all_targets_at_once_over_calibration_sets(fitted, tmp_path):
    fitted.save(tmp_path / "m.demur")
    model = demur.load(tmp_path / "m.demur")
    X, y = table(3000, seed=1)
    assert model.assess(X).equals(fitted.assess(X))
    shares = []
    for seed in range(2, 32):
        shares.append(covered(model.calibrate(*table(150, seed)).assess(X, coverage=0.8), y).mean())
    # One set's coverage has a standard deviation of 0.033, and the test rows add 0.007 to all.
    assert 0.78 < np.mean(shares) < 0.84


def test_update_follows_one_target_that_shifts_and_refuses_one_in_another_unit(fitted, tmp_path):
    fitted.save(tmp_path / "m.demur")
    model = demur.load(tmp_path / "m.demur")
    X, y = table(100, seed=1)
    with pytest.raises(InputError, match=r'For "wear": .* other units'):
        model.update(X, y.assign(wear=1000 * y.wear))
    for seed in range(2, 8):
        X, y = table(150, seed)
        model.update(X, y.assign(load=y.load + 0.6))
    X, y = table(1500, seed=9)
    y["load"] += 0.6
    assert covered(fitted.assess(X), y).mean() < 0.7
    assert covered(model.assess(X), y).mean() > 0.85
    moved = (model.predict(X) - fitted.predict(X)).mean(0) / y.std()
    assert moved.iloc[0] > 0.2
    assert (moved.iloc[1:].abs() < 0.1).all()


def test_the_graph_gives_what_assess_does(fitted, tmp_path):
    X = table(40, seed=1)[0]
    demur.export_onnx(fitted, tmp_path / "m.onnx", suspects=False)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    outputs = session.run(None, {name: X[name].to_numpy() for name in X})
    found = dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
    expected = fitted.assess(X)
    for column in ("prediction_load", "upper_cost €", "lower_wear", "ood_p_value"):
        assert np.allclose(found[column], expected[column], rtol=1e-5)


def test_the_report_is_not_green_if_one_target_is_noise(tmp_path):
    X, y = table(1000)
    y["wear"] = np.random.default_rng(1).permutation(y.wear)
    model = regressor().fit(X[:600], y[:600])
    evaluation = demur.evaluate(model, X[600:], y[600:])
    assert evaluation["coverage"] == covered(model.assess(X[600:]), y[600:]).mean()
    assert evaluation["coverage_load"] > evaluation["coverage"]
    demur.write_report(evaluation, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "it predicts “wear” little better" in page
    assert "it predicts “load”" not in page
    assert not demur.drift(model, X[600:], y=y[600:]).drifted


def test_slips_in_any_target_are_mended_as_in_a_single_one():
    X, y = table(400)
    X["wear"] = y.wear
    y.loc[:19, "load"] = -9999
    y.loc[20:29, "cost €"] = np.nan
    with demur.collect_notices() as notices:
        model = regressor().fit(X, y)
    said = " ".join(map(str, notices))
    assert "Skipped 10 row(s) that lack" in said
    assert 'For "load": The target holds -9999' in said
    assert "wear" not in model.schema_.used
    assert abs(model.predict(X)[:, 0].mean()) < 0.5


def test_few_rows_and_an_array_are_cross_validated():
    X, y = table(60)
    model = regressor(max_steps=20).fit(X, y.to_numpy())
    assert "upper_2" in model.assess(X.head(3) + 0.1)


@pytest.mark.parametrize("method", ["ebde-original", "function-wgd", "feature-wgd"])
def test_the_papers_methods_learn_them(method):
    X, y = table(500)
    model = regressor(method=method, max_steps=150).fit(X, y)
    assert model.score(*table(200, seed=1)) > 0.5
    assert model.sample(2, y=y.mean().tolist()).shape == (2, 3)


def test_what_cannot_be_right_is_refused(fitted):
    X, y = table(300, seed=1)
    with pytest.raises(InputError, match="wear"):
        demur.evaluate(fitted, X, y.rename(columns={"wear": "age"}))
    with pytest.raises(InputError, match="a column for each"):
        demur.evaluate(fitted, X, y.load)
    with pytest.raises(InputError, match="quantiles does not apply"):
        fitted.predict_quantiles(X, [0.5])
    with pytest.raises(InputError, match="Only EnsembleRegressor"):
        demur.EnsembleClassifier().fit(X, y > 0)
    X["day"] = pd.date_range("2020-01-01", periods=300)
    with pytest.raises(InputError, match='"load" has a trend'):
        regressor().fit(X, y.assign(load=y.load + np.arange(300)), time="day")
    with pytest.raises(InputError, match='"load" has a trend'):
        regressor().fit(X, y.assign(load=y.load + np.arange(300)))
    with pytest.raises(InputError, match="make the time a column"):
        regressor().fit(X[["a"]], y.load + np.arange(300), time=np.arange(300))


def test_targets_that_are_named_by_numbers_are_matched_by_name():
    X, y = table(400)
    y.columns = [450, 550, 650]
    model = regressor(max_steps=5).fit(X, y)
    assert model.score(X, y[[650, 450, 550]]) == model.score(X, y)


def test_the_command_line_takes_a_repeated_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat(table(400), axis=1).to_csv("old.csv", index=False)
    new = pd.concat(table(100, seed=1), axis=1)
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    new.drop(columns="wear").to_csv("partial.csv", index=False)
    run("fit", "old.csv", "--target", "load", "--target", "wear", "--max-steps", 80, "-o", "m")
    run("predict", "m", "new.csv", "-o", "out.csv")
    assert np.corrcoef(pd.read_csv("out.csv").prediction_load, new.load)[0, 1] > 0.9
    figures = run("evaluate", "m", "new.csv", "--json")[0]
    assert "coverage_wear" in figures
    swapped = run("evaluate", "m", "new.csv", "--json", "--target", "wear", "--target", "load")[0]
    assert swapped == figures
    assert "wear" in run("evaluate", "m", "partial.csv", status=2)[1]
    run("update", "m", "new.csv")

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import log_loss, roc_auc_score

import demur
from tests.samples import SMALL, mixed_table


def as_labels(y):
    return np.select([y < 10, y < 11.3], ["low", "mid"], "high").astype(object)


X, Y = mixed_table(500)
NEW, NEW_Y = mixed_table(200, seed=1)
STRANGE = NEW.assign(mass=NEW["mass"].to_numpy()[::-1])


@pytest.fixture(scope="module")
def regressor():
    return demur.EnsembleRegressor("deep-ensemble", max_steps=60, **SMALL).fit(X, 100 * Y)


@pytest.fixture(scope="module")
def classifier():
    return demur.EnsembleClassifier("deep-ensemble", max_steps=60, **SMALL).fit(X, as_labels(Y))


def test_regression_figures_agree_with_assess(regressor):
    y, levels = 100 * NEW_Y, {"false_alarm_rate": 0.1, "coverage": 0.8}
    figures = demur.evaluate(regressor, NEW, y, outliers=STRANGE, **levels)
    rows, strange = regressor.assess(NEW, **levels), regressor.assess(STRANGE, **levels)
    expected = {
        "rmse": np.sqrt(np.mean((rows["prediction"] - y) ** 2)),
        "coverage": ((rows["lower"] <= y) & (y <= rows["upper"])).mean(),
        "width": (rows["upper"] - rows["lower"]).mean(),
        "false_alarm_rate": rows["is_ood"].mean(),
        "detected": strange["is_ood"].mean(),
        "auroc": roc_auc_score(np.arange(400) >= 200, [*rows["ood_score"], *strange["ood_score"]]),
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    worst = strange["ood_score"].idxmax()
    example = figures.outliers["outliers"].examples[0]
    assert (example.place, example.reason) == (f"row {worst}", strange["reason"][worst])


def test_regression_nll_is_a_density_in_the_targets_units():
    model = demur.EnsembleRegressor("deep-ensemble", max_steps=20, **SMALL | {"n_members": 1})
    mean, spread = model.fit(X, 100 * Y).predict(NEW, return_std=True)
    figures = demur.evaluate(model, NEW, 100 * NEW_Y)
    assert figures["nll"] == pytest.approx(-norm.logpdf(100 * NEW_Y, mean, spread).mean())
    plain = spread / np.sqrt(figures["temperature"])
    assert figures["nll_plain"] == pytest.approx(-norm.logpdf(100 * NEW_Y, mean, plain).mean())


def test_class_figures_agree_with_assess(classifier):
    y = as_labels(NEW_Y)
    figures, rows = demur.evaluate(classifier, NEW, y), classifier.assess(NEW)
    scaled = classifier.predict_proba(NEW)
    plain = scaled ** figures["temperature"]
    expected = {
        "accuracy": classifier.score(NEW, y),
        "nll": log_loss(y, scaled),
        "nll_plain": log_loss(y, plain / plain.sum(1, keepdims=True)),
        "coverage": np.mean([a in labels for a, labels in zip(y, rows["label_set"], strict=True)]),
        "set_size": rows["label_set"].map(len).mean(),
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


def test_unseen_labels_are_errors_and_other_spellings_are_not(classifier):
    y = classifier.predict(NEW).astype(object)
    y[:20], y[20:40] = "huge", [label.upper() for label in y[20:40]]
    with pytest.warns(demur.DemurWarning, match='20 row.* not seen in training.*"huge"'):
        figures = demur.evaluate(classifier, NEW, y)
    assert (figures["accuracy"], figures["coverage"], figures["unseen_labels"]) == (0.9, 0.9, 20)
    assert np.isfinite(list(figures.values())).all()


def test_rows_without_a_target_count_only_for_the_alarms(regressor):
    y = np.where(np.arange(200) < 50, np.nan, 100 * NEW_Y)
    with pytest.warns(demur.DemurWarning, match="50 row"):
        figures = demur.evaluate(regressor, NEW, y)
    assert figures["rmse"] == pytest.approx(demur.evaluate(regressor, NEW[50:], y[50:])["rmse"])
    unlabelled = demur.evaluate(regressor, NEW, outliers=STRANGE)
    assert "rmse" not in unlabelled
    assert unlabelled["auroc"] > 0.7
    assert unlabelled["false_alarm_rate"] == figures["false_alarm_rate"]


def test_several_sets_of_outliers_keep_apart_whatever_their_names(regressor):
    sets = {"Same Rows": NEW, "same rows": NEW[:1].assign(age="old"), "?": STRANGE}
    figures = demur.evaluate(regressor, NEW, outliers=sets)
    assert (figures["auroc_same_rows"], figures["auroc_same_rows_2"]) == pytest.approx((0.5, 1))
    assert figures["auroc"] == pytest.approx((1.5 + figures["auroc_3"]) / 3)
    assert "cannot be read" in figures.outliers["same rows"].examples[0].reason


def test_a_model_without_calibration_rows_still_has_errors_and_an_auroc():
    model = demur.EnsembleRegressor("deep-ensemble", max_steps=60, calibration_fraction=0, **SMALL)
    model.fit(X, 100 * Y)
    with pytest.warns(demur.DemurWarning, match="no calibration rows"):
        figures = demur.evaluate(model, NEW, 100 * NEW_Y, outliers=STRANGE)
    assert {"rmse", "auroc"} <= set(figures)
    assert not {"coverage", "detected", "false_alarm_rate"} & set(figures)


def test_a_path_is_not_a_model():
    with pytest.raises(demur.InputError, match=r"demur\.load"):
        demur.evaluate("model.demur", NEW)

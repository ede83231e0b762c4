import copy

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import demur
from demur.report.verdict import verdict
from tests.info import facts
from tests.samples import SMALL
from tests.storage.fixtures import FORMATS, cases


def customers(n_rows, seed, rare_share=0.1):
    rng = np.random.default_rng(seed)
    is_rare = rng.random(n_rows) < rare_share
    X = pd.DataFrame(
        rng.normal(size=(n_rows, 3)) + np.outer(is_rare, [1.5, 0.7, 0]), columns=[*"abc"]
    )
    return X, np.where(is_rare, "yes", "no")


def fit(X, y, sample_weight=None, **settings):
    model = demur.EnsembleClassifier(max_steps=150, **SMALL, **settings)
    return model.fit(X, y, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def model():
    return fit(*customers(2000, 0))


def by_class(result, y):
    covered = pd.Series([label in found for label, found in zip(y, result.label_set, strict=True)])
    return covered.groupby(y).mean()


def test_each_class_is_covered_on_request(model):
    X, y = customers(2000, 1, rare_share=0.5)
    assert by_class(model.assess(X), y)["yes"] < 0.6
    found = []
    for seed in range(40):
        result = (
            copy.copy(model).calibrate(*customers(400, 100 + seed)).assess(X, 0.003, per_class=True)
        )
        assert result.label_set.map(len).min() >= 1
        found.append(by_class(result, y))
    np.testing.assert_allclose(np.mean(found, 0), 0.91, atol=0.025)


def test_a_class_with_too_few_calibration_rows_is_in_every_set(model):
    X, y = customers(50, 2)
    with pytest.warns(demur.DemurWarning, match='needs 9 calibration rows.*"yes"'):
        result = copy.copy(model).calibrate(X, y).assess(X, per_class=True)
    assert all("yes" in labels for labels in result.label_set)


def test_decided_rows_keep_the_bound_and_are_never_flagged(model):
    X, errors, shares = customers(8000, 3)[0], [], []
    # Bayes' rule gives each row's chance of being "yes", so no sampled label blurs the error.
    chance = 1 / (1 + 9 * np.exp(-1.5 * X.a - 0.7 * X.b + (1.5**2 + 0.7**2) / 2))
    for seed in range(40):
        result = (
            copy.copy(model)
            .calibrate(*customers(1000, 200 + seed))
            .assess(X, 0.002, max_error=0.04)
        )
        assert not (result.decided & result.is_ood).any()
        errors.append((chance - (result.prediction == "yes")).abs()[result.decided].mean())
        shares.append(result.decided.mean())
    assert np.sum(np.array(errors) > 0.04) <= binom.ppf(0.95, 40, 0.1)
    assert np.mean(shares) > 0.5
    assert list(result) == [*model.assess(X[:1]), "decided"]
    far = model.assess(X[:50].assign(a=-40.0), max_error=0.1)
    assert not far.decided.any()


def test_an_error_that_cannot_be_proved_decides_nothing_and_says_why(model):
    with pytest.warns(demur.DemurWarning, match="No row is decided.*2,525 confident"):
        assert not model.assess(customers(100, 1)[0], max_error=0.001).decided.any()


def test_an_error_too_small_to_count_the_rows_for_is_refused(model):
    X = customers(3, 1)[0]
    with pytest.warns(demur.DemurWarning, match="That takes 2,525,728,6"):
        assert not model.assess(X, max_error=1e-9).decided.any()
    with pytest.raises(demur.InputError, match="max_error must be"):
        model.assess(X, max_error=1e-10)


def test_weights_move_the_probabilities_as_bayes_rule_says():
    (X, y), new = customers(2000, 0), customers(2000, 1, rare_share=0.5)[0]
    ways = (
        {"class_weight": "balanced"},
        {"class_weight": {"yes": 9}},
        {"sample_weight": np.where(y == "yes", 9, 1)},
    )
    for way in ways:
        assert fit(X, y, **way).predict_proba(new)[:, 1].mean() == pytest.approx(0.5, abs=0.07)


def test_a_weight_of_zero_is_a_row_left_out_and_a_named_weight_is_no_input():
    X, y = customers(300, 0)
    kept = np.arange(300) % 3 > 0
    weighted = fit(X.assign(w=kept.astype(float)), y, "w")
    np.testing.assert_array_equal(
        weighted.predict_proba(X), fit(X[kept], y[kept], np.ones(200)).predict_proba(X)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_weight": np.r_[1, -1, np.ones(98)]}, "Row 1.*at least zero"),
        ({"sample_weight": np.zeros(100)}, "is zero"),
        ({"class_weight": {"maybe": 2}}, "not seen"),
        ({"class_weight": "even"}, "balanced"),
    ],
)
def test_unusable_weights_are_refused(settings, message):
    with pytest.raises(demur.InputError, match=message):
        fit(*customers(100, 0), **settings)


def test_updates_follow_a_class_that_becomes_common(model):
    model, results = copy.copy(model), []
    X, y = customers(6000, 4, rare_share=0.4)
    before = model.predict_proba(X)[:, 1].mean()
    for rows in np.split(np.arange(6000), 40):
        results.append(model.assess(X.iloc[rows], per_class=True))
        model.update(X.iloc[rows], y[rows])
    assert before < 0.28
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.4, abs=0.06)
    assert by_class(pd.concat(results), y).min() >= 0.89


def test_the_report_gives_no_clean_verdict_while_a_class_is_far_off(model, tmp_path):
    X, y = customers(2000, 1)
    evaluation = demur.evaluate(model, X, y)
    assert evaluation["coverage"] > 0.88
    assert evaluation["worst_class_coverage"] == pytest.approx(by_class(model.assess(X), y).min())
    headline, findings = verdict(evaluation)
    assert "some classes are covered far less" in headline
    assert any("“yes”" in text and "--per-class" in text for _, text in findings)
    assert evaluation.confusion.equals(pd.crosstab(y, model.predict(X)))
    assert evaluation.importance.index.tolist() == ["a", "b", "c"]
    demur.write_report(evaluation, tmp_path / "r.html")
    assert all(
        word in (tmp_path / "r.html").read_text()
        for word in ("Recall", "AUC", "By class", "What drives it")
    )
    assert "some classes" not in verdict(demur.evaluate(model, X, y, per_class=True)).headline


def test_a_format_1_file_gets_per_class_sets_and_decisions_by_calibrating_or_following():
    model, case = demur.load(FORMATS / "1" / "classifier.demur"), cases()["classifier"]
    X, y, new = case.X, case.y, case.new
    with pytest.raises(demur.InputError, match="Call calibrate"):
        model.assess(new, per_class=True)
    X = X.assign(bill_length_mm=X.bill_length_mm + 0.3)
    for renew in ("calibrate", "update"):
        renewed = getattr(copy.copy(model), renew)(X, y)
        assert renewed.assess(new, per_class=True).label_set.map(len).min() >= 1
        assert renewed.assess(new, max_error=0.9).decided.any()


def test_updates_keep_the_mix_of_classes_that_weights_gave():
    model, (X, y) = fit(*customers(1000, 0), class_weight="balanced"), customers(400, 1)
    before = model.predict_proba(X)
    np.testing.assert_array_equal(model.update(X, y).predict_proba(X), before)


def test_recent_errors_stop_the_decisions_that_old_rows_would_allow(model):
    model, (X, y) = copy.copy(model).calibrate(*customers(4000, 5)), customers(300, 6)
    assert model.update(X, y).assess(X, max_error=0.04).decided.mean() > 0.5
    X, y = customers(300, 7)
    y[::5] = "yes"
    with pytest.warns(demur.DemurWarning, match="No row is decided"):
        assert not model.update(X, y).assess(X, max_error=0.04).decided.any()


def test_an_update_counts_a_label_that_is_new(model):
    X, y = customers(100, 8)
    with pytest.warns(demur.DemurWarning, match='3 target.*"new".*count as missed'):
        followed = copy.copy(model).update(X, np.where(np.arange(100) < 3, "new", y))
    assert facts(followed)["outcomes_followed"] == 100


def test_a_few_targets_earn_no_clean_verdict(model):
    X, y = customers(500, 9)
    with pytest.warns(demur.DemurWarning, match="no target"):
        evaluation = demur.evaluate(model, X, np.where(np.arange(500) < 3, y, ""))
    assert "too few" in verdict(evaluation).headline

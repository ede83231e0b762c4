import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import demur
from demur import DemurWarning, Guard, InputError
from demur.cli import main
from tests.pictures import noise, shapes
from tests.samples import daily_sales, mixed_table, patients

X, Y = mixed_table(1500)
NEW, NEW_Y = mixed_table(2000, seed=1)
NUMBERS = ["length", "mass", "pH"]


def labels(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [10, 11.5])]


def piped(last):
    columns = (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["colour"])
    return make_pipeline(make_column_transformer(*columns), last)


def truth(rows):
    return rows.length / 5 + 2 * (rows.colour == "red")


@pytest.fixture(scope="module")
def guard():
    return Guard(piped(LinearRegression()), random_state=0).fit(X, Y)


def test_a_pipeline_gets_raw_columns_and_keeps_its_predictions_to_the_last_digit(guard):
    assert not hasattr(guard.estimator[-1], "coef_")
    strange = NEW.assign(length=-NEW.length)
    for rows in (NEW[:500], strange[:500]):
        np.testing.assert_array_equal(guard.predict(rows), guard.estimator_.predict(rows))
        np.testing.assert_array_equal(guard.assess(rows).prediction, guard.predict(rows))
    result = guard.assess(strange[:500])
    assert (result.prediction < 0).all()
    assert result.reason.str.startswith("length = ").all()
    assert result.epistemic.isna().all()
    shuffled = NEW[:500][list(NEW)[::-1]].assign(target=1)
    np.testing.assert_array_equal(guard.predict(shuffled), guard.predict(NEW[:500]))


def test_no_calibration_row_is_trained_on():
    # It repeats its training targets, so any leak would shrink the intervals to nothing.
    guard = Guard(piped(KNeighborsRegressor(1)), random_state=0).fit(X, Y)
    assert demur.evaluate(guard, NEW, NEW_Y)["coverage"] == pytest.approx(0.9, abs=0.05)


def test_both_promises_hold_on_average_over_fits():
    found = []
    for seed in range(30):
        guard = Guard(truth, prefit=True, random_state=seed).fit(*mixed_table(250, 10 + seed))
        found.append(dict(demur.evaluate(guard, *mixed_table(300, 100 + seed))))
    means = pd.DataFrame(found).mean()
    # Three standard errors, for 100 calibration rows and 300 tested ones.
    assert means.coverage == pytest.approx(0.9, abs=0.019)
    assert means.false_alarm_rate == pytest.approx(0.05, abs=0.014)


@pytest.mark.parametrize("prefit", [False, True])
def test_intervals_widen_where_the_noise_does(prefit):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (8000, 3))
    y = x[:, 0] + np.where(x[:, 1] > 0.5, 1.0, 0.1) * rng.normal(size=8000)
    model = (lambda rows: rows[:, 0]) if prefit else HistGradientBoostingRegressor(max_iter=30)
    result = Guard(model, prefit=prefit, random_state=0).fit(x[:4000], y[:4000]).assess(x[4000:])
    covered = (result.lower <= y[4000:]) & (y[4000:] <= result.upper)
    width, loud = result.upper - result.lower, x[4000:, 1] > 0.5
    assert width[loud].mean() > 2 * width[~loud].mean()
    assert covered.mean() == pytest.approx(0.9, abs=0.04)
    # Equal widths must cover 80% of the loud rows, which takes 2 × 1.28.
    assert width.mean() < 0.75 * 2.56


def test_a_classifiers_own_threshold_and_probabilities_come_back():
    model = FixedThresholdClassifier(piped(LogisticRegression()), threshold=0.1)
    guard = Guard(model, random_state=0).fit(X, Y > 11.5)
    trained, result = guard.estimator_, guard.assess(NEW[:900])
    np.testing.assert_array_equal(result.prediction, trained.predict(NEW[:900]))
    np.testing.assert_array_equal(guard.predict_proba(NEW[:900]), trained.predict_proba(NEW[:900]))
    assert result.confidence.min() < 0.5
    figures = demur.evaluate(guard, NEW, NEW_Y > 11.5, per_class=True)
    assert figures["accuracy"] == pytest.approx(trained.score(NEW, NEW_Y > 11.5))
    assert figures["worst_class_coverage"] > 0.8
    assert demur.evaluate(guard, NEW, NEW_Y > 11.5, max_error=0.05)["decided"] > 0.3


def test_a_classifier_without_probabilities_gets_sets_that_leave_far_classes_out():
    guard = Guard(piped(RidgeClassifier()), random_state=0).fit(X, labels(Y))
    result = guard.assess(NEW)
    np.testing.assert_array_equal(result.prediction, guard.estimator_.predict(NEW))
    assert demur.evaluate(guard, NEW, labels(NEW_Y))["coverage"] > 0.86
    assert result.label_set.map(len).mean() < 2.2


def test_a_trained_model_is_never_fitted_and_may_know_more_classes():
    trained = piped(LogisticRegression()).fit(X, labels(Y))
    weights, kept = trained[-1].coef_.copy(), labels(NEW_Y) != "top"
    guard = clone(Guard(trained, prefit=True)).fit(NEW[kept], labels(NEW_Y)[kept])
    assert guard.estimator_ is trained
    np.testing.assert_array_equal(trained[-1].coef_, weights)
    np.testing.assert_array_equal(guard.predict(X), trained.predict(X))
    assert any("must be new to the model" in note for note in guard.notes_)
    with pytest.raises(InputError, match="Give the targets as the model names them"):
        Guard(trained, prefit=True).fit(NEW, (NEW_Y > 10).astype(int))


def test_rows_that_the_model_has_seen_are_refused_where_that_shows():
    with pytest.raises(InputError, match="exactly right on 100%"):
        Guard(piped(KNeighborsRegressor(1)).fit(X, Y), prefit=True).fit(X, Y)
    with pytest.raises(InputError, match="are training rows of this model"):
        Guard(truth, prefit=True).fit(X[:300], Y[:300], reference=X)


def test_a_reference_makes_its_rows_ordinary():
    common = (NEW.colour != "blue") & (NEW.index < 300)
    blue = NEW[NEW.colour == "blue"][:200]
    alone, beside = (
        Guard(truth, prefit=True, random_state=0).fit(NEW[common], NEW_Y[common], reference=rows)
        for rows in (None, X)
    )
    assert alone.assess(blue).is_ood.all()
    assert beside.assess(blue).is_ood.mean() < 0.15


def test_a_function_around_a_torch_module(tmp_path):
    images, kinds = shapes(300)
    flat = torch.tensor(images).flatten(1) / 255
    layer = torch.nn.Linear(flat.shape[1], len(set(kinds)))
    linear = LogisticRegression().fit(flat[:100], kinds[:100])
    layer.weight.data[-len(linear.coef_) :] = torch.tensor(linear.coef_)

    def logits(x):
        return layer(torch.tensor(x).flatten(1) / 255)

    def model(x):
        return logits(x).softmax(1)

    guard = Guard(model, prefit=True, task="classification").fit(images[100:], kinds[100:])
    np.testing.assert_array_equal(guard.predict_proba(images), model(images).detach())
    guard.save(tmp_path / "g")
    assert demur.load(tmp_path / "g", model=model).assess(noise(9)).is_ood.all()
    with pytest.raises(InputError, match="pass logits through a softmax"):
        Guard(logits, prefit=True, task="classification").fit(images, kinds)


@pytest.mark.parametrize(
    "contain",
    [lambda x: x.to_numpy(), pl.from_pandas, lambda x: torch.tensor(x.to_numpy()), lambda x: x],
)
def test_the_model_always_gets_the_container_that_it_was_fitted_with(contain, tmp_path):
    old, new = contain(X[NUMBERS]), contain(NEW[NUMBERS])

    def model(rows):
        assert type(rows) is type(old)
        return np.asarray(rows)[:, 0] / 5

    Guard(model, prefit=True, random_state=0).fit(old, Y).save(tmp_path / "g")
    guard = demur.load(tmp_path / "g", model=model)
    for rows in (new, NEW[NUMBERS], NEW[NUMBERS].to_numpy()):
        np.testing.assert_array_equal(guard.predict(rows), NEW.length / 5)
    assert demur.evaluate(guard, new, NEW_Y).importance.rise.iloc[0] > 0.1
    assert not demur.drift(guard, new, level=0.001).drifted


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda rows: rows.height, "raised AttributeError in a call"),
        (lambda rows: truth(rows)[1:], r"returned the shape \(\d+,\) for \d+ input"),
        (lambda rows: rows[NUMBERS], "regression needs one number for each row"),
        (lambda rows: 3.0, r"returned the shape \(\)"),
        (lambda rows: rows.colour, "where a finite number is needed"),
        (LinearRegression(), "raised NotFittedError in predict"),
        ("model.pkl", "needs a model with predict or predict_proba, or a function"),
    ],
)
def test_a_faulty_model_gets_a_clear_error(model, words):
    with pytest.raises(InputError, match=words):
        Guard(model, prefit=True).fit(X, Y)


def test_loading_needs_the_same_model(guard, tmp_path):
    guard.save(path := tmp_path / "g")
    loaded = demur.load(path, model=guard.estimator_)
    pd.testing.assert_frame_equal(loaded.assess(NEW), guard.assess(NEW), check_exact=True)
    assert main(["info", str(path)]) == 0
    with pytest.raises(InputError, match=r"holds no code.*model=trained"):
        demur.load(path)
    for other in (piped(LinearRegression()).fit(NEW, NEW_Y), LinearRegression()):
        with pytest.raises(InputError, match="not the model"):
            demur.load(path, model=other)
    rng = np.random.default_rng(0)

    def noisy(rows):
        return truth(rows) + rng.normal(size=len(rows))

    with pytest.warns(DemurWarning, match="different results for the same inputs"):
        Guard(noisy, prefit=True).fit(X, Y).save(path)
    with pytest.warns(DemurWarning, match="no inputs to try the model on"):
        demur.load(path, model=truth)


def test_reports_explanations_and_drift(guard, tmp_path):
    strange = NEW[:300].assign(pH=NEW.pH + 1.5)
    result = demur.evaluate(guard, NEW, NEW_Y, outliers=strange)
    assert set(result.importance.index[:2]) == {"length", "colour"}
    demur.write_report(result, tmp_path / "r.html")
    assert "Guards Pipeline" in (tmp_path / "r.html").read_text()
    assert (demur.explain(guard, strange).idxmax(axis=1) == "pH").all()
    assert demur.drift(guard, NEW, y=NEW_Y + 1).columns.column[0] in ("(coverage)", "(error)")
    low, high = guard.predict_quantiles(NEW, [0.25, 0.75]).T
    assert np.mean((low < NEW_Y) & (high > NEW_Y)) == pytest.approx(0.5, abs=0.08)
    with pytest.raises(InputError, match="Export to ONNX needs an ensemble"):
        demur.export_onnx(guard, tmp_path / "g.onnx")


def test_groups_and_times_are_kept_from_the_model_and_update_leaves_it_alone():
    grouped = Guard(LinearRegression(), random_state=0).fit(*patients(200), groups="patient")
    assert list(grouped.estimator_.feature_names_in_) == ["marker", "height", "dose"]
    old, sales = daily_sales(0, 100)
    guard = Guard(LinearRegression(), columns={"year": "ignore"}).fit(old, sales, time="date")
    before, covered = guard.predict(old), []
    for week in range(40):
        rows, y = daily_sales(100 + 7 * week, 107 + 7 * week)
        result = guard.assess(rows)
        covered.append(((result.lower <= y + 6) & (y + 6 <= result.upper)).mean())
        guard.update(rows, y + 6)
    assert covered[0] < 0.7
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)
    np.testing.assert_array_equal(guard.predict(old), before)


def test_it_is_the_kind_of_estimator_that_its_model_is():
    regressor, classifier = Guard(piped(LinearRegression())), Guard(piped(LogisticRegression()))
    assert (is_regressor(regressor), is_classifier(classifier)) == (True, True)
    assert not hasattr(regressor, "predict_proba")
    assert cross_val_score(regressor, X, Y, cv=2).min() > 0.9


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes two files with another program's outputs, and runs a command on them."""
    monkeypatch.chdir(tmp_path)
    trained = piped(LogisticRegression()).fit(*(lambda x, y: (x, labels(y)))(*mixed_table(500, 2)))
    for name, rows, y in (("old", X, Y), ("new", NEW, NEW_Y)):
        low, mid, top = trained.predict_proba(rows).round(4).T
        outputs = {"guess": truth(rows), "p_top": top, "p_low": low, "p_mid": mid}
        targets = {"y": y, "level": labels(y), "is_top": np.where(y > 11.5, "yes", "no")}
        rows.assign(**outputs, **targets, said=trained.predict(rows)).to_csv(
            f"{name}.csv", index=False
        )
    added = {*outputs, *targets, "said"}

    def run(target, *columns, more=""):
        ignored = [f"--ignore={name}" for name in added - {target, *columns}]
        fit = ["fit", "old.csv", "--target", target, "--predictions", *columns, "-o", "g"]
        if main([*fit, *ignored, *more.split()]):
            return capsys.readouterr().err
        assert main(["predict", "g", "new.csv", "-o", "out.csv"]) == 0
        return pd.read_csv("out.csv")

    return run


def test_a_column_of_numbers_from_any_language(run, capsys):
    mixed_table(400, 3)[0].to_csv("trained.csv", index=False)
    scored = run("y", "guess", more="--reference trained.csv")
    np.testing.assert_allclose(scored.prediction, scored.guess, rtol=1e-14)
    assert scored.y.between(scored.lower, scored.upper).mean() == pytest.approx(0.9, abs=0.04)
    assert "must be new to the model" in capsys.readouterr().err
    for command in (
        "evaluate g new.csv --report r.html",
        "update g new.csv",
        "explain g new.csv -o why",
    ):
        assert main(command.split()) == 0
    assert main(["drift", "g", "new.csv", "--level", "0.001"]) == 0
    scored.assign(guess=scored.guess.mask(scored.index == 5)).to_csv("new.csv", index=False)
    assert main(["predict", "g", "new.csv", "-o", "out.csv"]) == 0
    assert pd.read_csv("out.csv").query("prediction.isna()").is_ood.to_dict() == {5: True}
    scored.drop(columns="guess").to_csv("new.csv", index=False)
    assert main(["predict", "g", "new.csv"]) == 2
    assert 'needs the predictions in "guess"' in capsys.readouterr().err


def test_columns_of_probabilities_or_labels(run):
    for columns in (["p_top", "p_low", "p_mid"], ["said"]):
        scored = run("level", *columns)
        assert (scored.prediction == scored.said).mean() > 0.999
    scored = run("is_top", "p_top")
    assert ((scored.prediction == "yes") == (scored.p_top > 0.5)).all()
    assert "far better" in run("is_top", "p_low")
    assert "2 number(s) for each row, but there are 3 classes" in run("level", "p_low", "p_mid")
    assert "--members does not apply to --predictions" in run("y", "guess", more="--members 3")


def test_probabilities_go_to_the_classes_that_name_them_or_are_refused():
    trained = piped(LogisticRegression()).fit(X, labels(Y))
    swapped = trained.predict_proba(NEW)[:, [0, 2, 1]]
    named = NEW.join(pd.DataFrame(swapped, columns=["P(low)", "top_prob", "P(mid)"]))
    guard = Guard(predictions=named.columns[-3:]).fit(named, labels(NEW_Y))
    np.testing.assert_array_equal(guard.predict(named), trained.predict(NEW))
    with pytest.raises(InputError, match="far better"):
        Guard(lambda rows: trained.predict_proba(rows)[:, [0, 2, 1]], prefit=True).fit(X, labels(Y))


def test_a_classifier_that_has_seen_the_rows_is_refused():
    chance = np.random.default_rng(0).integers(2, size=len(X))
    with pytest.raises(InputError, match=r"exactly right on 100%.*label sets"):
        Guard(piped(KNeighborsClassifier(1)).fit(X, chance), prefit=True).fit(X, chance)


def test_the_rows_that_recognise_a_model_hold_rare_classes_and_no_names(tmp_path):
    order = pd.CategoricalDtype(["red", "green", "blue"], ordered=True)
    rows = X.assign(colour=X.colour.astype(order), email=[f"user{i}@example.org" for i in X.index])

    def model(rows):
        return ((rows.colour > "green") & (rows.length > 58)).astype(int)

    with pytest.warns(DemurWarning, match='Left out "email"'):
        Guard(model, prefit=True, random_state=0).fit(rows, Y > 13).save(path := tmp_path / "g")
    assert b"example.org" not in path.read_bytes()
    assert demur.load(path, model=model).predict(rows).sum() == model(rows).sum()
    with pytest.raises(InputError, match="predicts otherwise"):
        demur.load(path, model=lambda rows: 0 * model(rows))

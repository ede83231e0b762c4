"""A guarded model's output is watched like any input, and ordinary scikit-learn use works."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import demur
from demur import Guard, InputError

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def homes(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(30, 200, n_rows), "age": rng.uniform(0, 60, n_rows)})
    guess = np.exp(11.5 + 0.008 * X.area - 0.004 * X.age)
    return X.assign(guess=guess), guess * rng.lognormal(0, 0.08, n_rows)


X, Y = homes(600, 0)
NEW, NEW_Y = homes(400, 1)
INPUTS = ["area", "age"]


@pytest.fixture(scope="module")
def guard():
    return Guard(predictions="guess", random_state=0).fit(X, Y)


@pytest.mark.parametrize(
    "guess",
    [100 * NEW.guess, NEW.guess / 1000, np.log(NEW.guess), NEW.guess.to_numpy()[::-1]],
    ids=["cents", "thousands", "logarithms", "of other rows"],
)
def test_outputs_that_have_changed_are_flagged_and_are_drift(guard, guess):
    assert guard.assess(NEW.assign(guess=guess)).is_ood.all()
    found = demur.drift(guard, NEW.assign(guess=guess), 0.01)
    assert found.drifted
    assert "(model output)" in found.columns.column[:2].tolist()


def test_sound_outputs_are_neither_and_a_tenth_more_is_drift(guard):
    assert guard.assess(NEW).is_ood.mean() < 0.1
    assert not demur.drift(guard, NEW, 0.01).drifted
    assert demur.drift(guard, NEW.assign(guess=1.1 * NEW.guess), 0.01).drifted


def test_one_wild_or_blank_output_marks_its_row_alone(guard):
    guesses = NEW.guess.copy()
    guesses[:3] = [1e9, -999, np.nan]
    result = guard.assess(NEW.assign(guess=guesses))
    assert result.reason[:2].str.contains("the model gives").all()
    assert "where a finite number is needed" in result.reason[2]
    assert result.loc[2, ["prediction", "lower", "upper"]].isna().all()
    pd.testing.assert_frame_equal(result[3:], guard.assess(NEW)[3:])
    assert demur.evaluate(guard, NEW.assign(guess=guesses), NEW_Y)["labelled_rows"] == 399


def test_swapped_probabilities_are_never_decided():
    def scored(table):
        return table[INPUTS].assign(p_True=1 / (1 + np.exp((240_000 - table.guess) / 12_000)))

    guard = Guard(predictions="p_True", random_state=0).fit(scored(X), Y > 240_000)
    new = scored(NEW)
    assert guard.assess(new, max_error=0.1).decided.mean() > 0.5
    assert not guard.assess(new.assign(p_True=1 - new.p_True), max_error=0.1).decided.any()


@pytest.mark.parametrize(("last", "y"), [(Ridge(), Y), (LogisticRegression(), Y > 240_000)])
def test_a_row_on_which_the_model_raises_is_marked_and_the_others_are_scored(last, y):
    encode = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), INPUTS))
    towns = np.where(X.index % 2, "Ash", "Birch").astype(object)
    guard = Guard(make_pipeline(encode, last), random_state=0).fit(X.assign(town=towns), y)
    new = NEW.assign(town=towns[:400])
    sound = guard.assess(new)
    new.loc[[37, 38, 200], "town"] = "Dunmore"
    result = guard.assess(new)
    failed = result[result.prediction.isna()]
    assert failed.index.tolist() == [37, 38, 200]
    assert failed.is_ood.all()
    assert failed.reason.str.contains("raised ValueError.*Dunmore").all()
    others = result.drop(failed.index)
    pd.testing.assert_frame_equal(others, sound.drop(failed.index), check_dtype=False)
    assert guard.assess(new[37:38]).is_ood.all()


def test_a_few_rows_without_an_output_are_left_out_of_the_fit():
    guard = Guard(predictions="guess", random_state=0).fit(
        X.assign(guess=X.guess.mask(X.index % 50 == 0)), Y
    )
    result = guard.assess(NEW)
    assert NEW_Y.between(result.lower, result.upper).mean() == pytest.approx(0.9, abs=0.05)


def test_a_frozen_model_counts_as_trained_and_is_refused_if_it_saw_the_rows():
    frozen = FrozenEstimator(ExtraTreesRegressor(10).fit(X, Y))
    for model in (frozen, make_pipeline(frozen)):
        with pytest.raises(InputError, match=r"exactly right on 100%.*trust_model"):
            Guard(model).fit(X, Y)
    assert (
        Guard(frozen, random_state=0).fit(NEW, NEW_Y).model_.record.row_counts["calibration"] == 160
    )


def test_a_model_of_logarithms_is_refused_unless_it_is_trusted():
    trained = LinearRegression().fit(X[INPUTS], np.log(Y))
    with pytest.raises(InputError, match="far worse than a constant"):
        Guard(trained, prefit=True).fit(NEW[INPUTS], NEW_Y)
    guard = Guard(trained, prefit=True, trust_model=True).fit(NEW[INPUTS], NEW_Y)
    assert guard.predict(X[INPUTS]).max() < 20


def test_weights_reach_the_last_step_of_a_pipeline():
    weights = np.where(X.index % 2, 50.0, 1.0)
    y = np.where(X.index % 2, Y, Y + 1e6)
    guard = Guard(make_pipeline(StandardScaler(), Ridge()), random_state=0)
    assert guard.fit(X, y, sample_weight=weights).predict(X).mean() < Y.mean() + 40_000


@pytest.mark.parametrize("routing", [True, False])
def test_groups_reach_a_search_that_splits_by_them(routing):
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=routing):
        for model in (search, make_pipeline(StandardScaler(), search)):
            assert Guard(model).fit(X, Y, groups=X.index // 5).score(NEW, NEW_Y) > 0.8


def test_a_clone_keeps_its_requests_for_metadata():
    with sklearn.config_context(enable_metadata_routing=True):
        copied = clone(Guard(Ridge()).set_fit_request(groups=True))
        assert copied.get_metadata_routing().fit.requests["groups"] is True


def test_a_function_that_gives_probabilities_is_a_classifier_of_numbered_classes():
    inputs = np.random.default_rng(0).normal(size=(500, 7))
    guard = Guard(lambda a: np.exp(3 * a) / np.exp(3 * a).sum(1, keepdims=True), prefit=True)
    y = (3 * inputs + np.random.default_rng(1).gumbel(size=inputs.shape)).argmax(1)
    assert guard.fit(inputs, y).classes_.tolist() == list(range(7))


def test_a_column_for_a_class_that_no_row_has_names_that_class():
    rng = np.random.default_rng(0)
    classes = ["billing", "legal", "sales team"]
    shares = rng.dirichlet([0.5, 0.01, 0.5], 300)
    table = pd.DataFrame(shares, columns=[f"p_{name}" for name in classes]).assign(words=X.area)
    y = pd.Series([rng.choice(classes, p=row) for row in shares])
    guard = Guard(predictions=list(table)[:3]).fit(table[y != "legal"], y[y != "legal"])
    np.testing.assert_allclose(guard.predict_proba(table), shares)


@pytest.mark.parametrize("columns", [["p_a", "p_b", "p_c"], ["said"], ["p_True"]])
def test_outputs_for_the_wrong_rows_are_never_decided_whatever_their_kind(columns):
    def scored(table):
        shares = np.exp(-np.square((table[["guess"]].to_numpy() - [1.5e5, 2.5e5, 4e5]) / 4e4))
        shares /= shares.sum(1, keepdims=True)
        outputs = pd.DataFrame(shares, columns=["p_a", "p_b", "p_c"])
        outputs = outputs.assign(said=np.array(list("abc"))[shares.argmax(1)], p_True=shares[:, 2])
        return table[INPUTS].join(outputs[columns])

    y = (
        Y > 3.25e5
        if columns == ["p_True"]
        else np.array(list("abc"))[np.digitize(Y, [2e5, 3.25e5])]
    )
    guard = Guard(predictions=columns, random_state=0).fit(scored(X), y)
    new = scored(NEW)
    assert guard.assess(new, max_error=0.2).decided.mean() > 0.5
    for rows in (np.arange(400)[::-1], np.zeros(400, int)):
        wrong = new.assign(**{name: new[name].to_numpy()[rows] for name in columns})
        assert not guard.assess(wrong, max_error=0.2).decided.any()
        assert demur.drift(guard, wrong).drifted
    for segment in (new[NEW.guess < 2e5], new[NEW.guess > 3.25e5], new.sort_values("area")):
        result = guard.assess(segment)
        assert result.is_ood.equals(result.ood_p_value <= 0.05)


def test_a_spelling_that_the_model_never_got_is_a_new_category():
    table = X[INPUTS].assign(garden=np.where(X.index % 2, "yes", "no"))
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["garden"]))
    guard = Guard(make_pipeline(encode, Ridge()), random_state=0).fit(table, Y)
    assert guard.assess(table[:1].assign(garden="Yes")).reason[0].startswith('garden = "Yes" was')


def test_rows_of_the_groups_that_trained_the_model_are_refused():
    table = X[INPUTS].assign(owner=X.index % 100)
    trained = Ridge().fit(X[INPUTS][:300], Y[:300])
    with pytest.raises(InputError, match="groups that the model was trained on"):
        Guard(trained, prefit=True).fit(table[300:], Y[300:], groups="owner", reference=table[:300])

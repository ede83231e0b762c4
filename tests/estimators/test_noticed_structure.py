"""Copies, groups, times and weights: the promises hold although nobody named them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression

import demur
from tests.samples import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def by_heart(kind=ExtraTreesRegressor, **settings):
    return demur.Guard(kind(10, random_state=0), random_state=0, **settings)


def covered(result, y):
    if "label_set" in result:
        return np.array(list(map(list.__contains__, result.label_set, y)))
    return ((result.lower <= y) & (y <= result.upper)).to_numpy()


def cases(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < 0.1).astype(int)
    return pd.DataFrame(rng.normal(size=(n_rows, 5)) + 0.6 * y[:, None], columns=list("abcde")), y


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_an_oversampled_class_is_covered(jitter):
    (X, y), (new, truth) = cases(2000, 0), cases(4000, 1)
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.r_[np.flatnonzero(y == 0), rng.choice(np.flatnonzero(y), 1800)])
    table = X.iloc[rows] + jitter * rng.normal(size=(len(rows), 5))

    def coverage(split):
        guard = by_heart(ExtraTreesClassifier, split=split).fit(table, y[rows])
        return covered(guard.assess(new, per_class=True), truth)[truth == 1].mean()

    assert coverage("auto") > 0.8
    assert coverage("random") < 0.5


def test_rows_that_a_join_doubled_train_one_fold_and_make_no_centre_of_one_row():
    X, y = cases(300, 0)
    rows = np.repeat(np.arange(300), 6)
    model = demur.EnsembleClassifier(max_steps=20, random_state=0).fit(X.iloc[rows], y[rows])
    fitted = model.model_
    points = fitted.encode(X).collect(lambda chunk: (chunk.points,))[0]
    assert fitted.reference.index.nearest(points, 1)[0].min() > 0.1
    assert model.assess(cases(1000, 1)[0]).is_ood.mean() < 0.12


def test_rows_that_repeat_by_chance_are_split_at_random():
    rng = np.random.default_rng(0)
    shop = rng.integers(80, size=2000)
    X = pd.DataFrame({"town": [f"t{s}" for s in shop], "size": rng.choice(list("SML"), 2000)})
    model = demur.EnsembleClassifier(max_steps=3, **SMALL).fit(X, shop % 2)
    assert model.model_.record.row_counts["calibration"] == 300


@pytest.mark.parametrize("n_shots", [[4], [2, 3, 6]])
def test_bursts_of_photographs_stay_together(n_shots):
    rng = np.random.default_rng(0)

    def shots(count):
        part = np.asarray(Image.fromarray(rng.integers(0, 255, (5, 5), "uint8")).resize((24, 24)))
        noisy = part * rng.uniform(0.95, 1.05, (count, 1, 1)) + rng.normal(0, 2, (count, 24, 24))
        return noisy.clip(0, 255).astype("uint8")

    old = np.concatenate([shots(rng.choice(n_shots)) for _ in range(80)])
    detector = demur.NoveltyDetector(max_steps=4, n_members=2, random_state=0).fit(old)
    assert detector.assess(np.concatenate([shots(1) for _ in range(100)])).is_ood.mean() < 0.2


def visits(name, first, n_groups):
    rng = np.random.default_rng(first)
    who = np.repeat(np.arange(n_groups), 12)
    X = pd.DataFrame({name: 2 * who + (first >= 1000), "dose": rng.uniform(0, 1, len(who))})
    X[["age", "height"]] = rng.uniform(20, 80, (n_groups, 2))[who]
    return X, X.dose + rng.normal(0, 5, n_groups)[who] + rng.normal(0, 1, len(who))


@pytest.mark.parametrize("name", ["patient_id", "Machine", "MRN"])
def test_noticed_groups_are_kept_apart(name):
    (X, y), (new, truth) = visits(name, 0, 300), visits(name, 1000, 300)
    assert covered(by_heart().fit(X, y).assess(new), truth).mean() > 0.82
    assert covered(by_heart(split="random").fit(X, y).assess(new), truth).mean() < 0.6


def test_groups_are_noticed_in_an_index_and_beside_a_blank():
    X, y = visits("patient_id", 0, 60)
    for table in (X.set_index("patient_id"), X.assign(patient_id=X.patient_id.mask(X.index == 5))):
        assert "Whole groups were kept apart" in " ".join(
            demur.Guard(DummyRegressor()).fit(table, y).notes_
        )


def test_among_too_few_groups_to_split_a_new_one_is_flagged():
    X, y = visits("store", 0, 20)
    guard = by_heart().fit(X, y)
    reasons = guard.assess(X[:3].assign(store=31)).reason
    assert reasons.str.startswith('store = "31" was').all()


def test_a_target_that_moves_with_a_date_is_calibrated_on_the_latest_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=1000), "x": rng.normal(size=1000)})
    y = X.x + np.arange(1000) / 100 + rng.normal(size=1000)
    X.loc[7, "day"] = pd.NaT
    model = demur.EnsembleRegressor(max_steps=60, **SMALL)
    assert covered(model.fit(X[:950], y[:950]).assess(X[950:]), y[950:]).mean() > 0.7
    assert model.fit(X, y - np.arange(1000) / 100).model_.structure.kind == ""


def test_a_class_that_gathers_in_a_few_groups_is_covered():
    def wards(rng, count):
        ward = np.repeat(np.arange(count), 30)
        has_outbreak = (rng.random(count) < 0.15)[ward]
        y = rng.random(len(ward)) < np.where(has_outbreak, 0.6, 0.05)
        return (rng.normal(size=len(ward)) + y * np.where(has_outbreak, 1, 3))[:, None], y, ward

    shares = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        (X, y, ward), (new, truth, _) = wards(rng, 400), wards(rng, 500)
        guard = demur.Guard(LogisticRegression(), random_state=seed).fit(X, y, groups=ward)
        shares.append(covered(guard.assess(new[truth], per_class=True), truth[truth]).mean())
    assert np.mean(shares) > 0.88


def test_with_too_few_groups_new_ones_are_still_covered():
    shares = []
    for seed in range(40):
        (X, y), (new, truth) = visits("g", seed, 9), visits("g", 1000 + seed, 40)
        guard = demur.Guard(DummyRegressor(), random_state=seed).fit(X[["dose"]], y, groups=X.g)
        shares.append(covered(guard.assess(new[["dose"]]), truth).mean())
    assert np.mean(shares) > 0.89


def test_a_long_tail_of_classes_limits_the_coverage_that_is_promised():
    def rows(count, seed):
        rng = np.random.default_rng(seed)
        common = rng.integers(3, size=count)
        labels = np.where(rng.random(count) < 0.06, rng.integers(3, 10**6, count), common)
        return rng.normal(size=(count, 3)) + 3 * np.eye(3)[common], labels

    new, truth = rows(3000, 1)
    model = demur.EnsembleClassifier(max_steps=40, **SMALL).fit(*rows(2000, 0))
    with pytest.raises(demur.InputError, match=r"largest coverage possible is 0\.9[2-6]"):
        model.assess(new, coverage=0.99)
    assert covered(model.assess(new), truth).mean() > 0.86


def lines(n_rows, seed):
    rng = np.random.default_rng(seed)
    is_busy = rng.random(n_rows) < 0.05
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "count": np.where(is_busy, 200, 1)})
    return X, (X.x > 0) ^ (is_busy & (rng.random(n_rows) < 0.25))


def test_the_promises_hold_for_the_cases_that_weights_count_also_after_calibrating(tmp_path):
    new, truth = lines(10_000, 1)
    guard = demur.Guard(LogisticRegression(), random_state=0)
    guard.fit(*lines(8000, 0), sample_weight="count").save(tmp_path / "m")
    renewed = demur.load(tmp_path / "m", model=guard.estimator_).calibrate(*lines(3000, 2))
    for model in (guard, renewed):
        result = model.assess(new, max_error=0.03)
        assert np.average(covered(result, truth), weights=new["count"]) > 0.85
        assert not result.decided.any()
    with pytest.raises(demur.InputError, match='the column "count", or sample_weight'):
        guard.calibrate(new[["x"]], truth)


def test_a_rare_class_in_a_large_table_gets_enough_calibration_rows():
    rng = np.random.default_rng(0)
    y = np.arange(100_000) % 900 == 0
    X = (rng.normal(size=len(y)) + 6 * y)[:, None]
    guard = demur.Guard(LogisticRegression(), random_state=0).fit(X, y)
    sets = guard.assess(rng.normal(size=(1000, 1)), per_class=True).label_set
    assert np.mean([True in labels for labels in sets]) < 0.05


@pytest.mark.parametrize("in_groups", [True, False])
def test_categories_that_only_training_listed_are_no_drift(in_groups):
    def people(rng, count):
        who = np.repeat(np.arange(count), 5 if in_groups else 1)
        shares = 1 / np.arange(1, 301)
        towns = rng.choice(300, count, p=shares / shares.sum())[who]
        return pd.DataFrame(
            {"who": who, "town": [f"t{t}" for t in towns], "x": rng.normal(size=len(who))}
        )

    p_values = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = people(rng, 300)
        guard = demur.Guard(DummyRegressor(), columns={"who": "ignore"}, random_state=seed)
        guard.fit(X, rng.normal(size=len(X)), groups="who" if in_groups else None)
        reference = None if in_groups else X
        p_values += [
            demur.drift(guard, people(rng, 300), reference=reference).p_value for _ in range(2)
        ]
    assert np.mean(np.less(p_values, 0.05)) < 0.25
    assert demur.drift(
        guard, people(rng, 300).assign(town="elsewhere"), reference=reference
    ).drifted

"""The promises of `assess` survive `update`."""

import copy

import numpy as np
import pandas as pd
import pytest

import demur
from tests.outcomes import guard, is_covered, rows, rule, width

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def risk(X):
    return 1 / (1 + np.exp(-X.x.to_numpy()))


def patients(n_patients, visits, seed, centre=0.0, spread=2.0):
    rng = np.random.default_rng(seed)
    who = np.arange(n_patients).repeat(visits)
    x = rng.normal(centre, spread, n_patients)
    y = (rng.random(n_patients) < 1 / (1 + np.exp(-x))).astype(int)
    return pd.DataFrame({"patient": who, "x": x[who] + 0.05 * rng.normal(size=len(who))}), y[who]


def people(n_rows, seed, **shape):
    X, y = patients(n_rows, 1, seed, **shape)
    return X[["x"]], y


def test_a_rate_stricter_than_any_that_is_tracked_can_still_be_asked():
    model = guard(rule, *rows(300, 0)).calibrate(*rows(12_000, 1))
    before = width(model, coverage=0.9999)
    assert width(model.update(*rows(100, 2)), coverage=0.9999) == pytest.approx(before, rel=0.05)


def test_max_error_still_counts_groups_as_groups():
    new, truth = people(2000, 99)
    model = guard(risk, *patients(60, 5, 0), "classification", groups="patient")
    n_broken = 0
    for seed in range(1, 21):
        model.calibrate(*patients(35, 40, seed)).update(*patients(1, 1, 100 + seed))
        result = model.assess(new, max_error=0.05)
        n_broken += (result.prediction != truth)[result.decided].mean() > 0.05
    assert n_broken <= 2


def clinics(n_groups, seed):
    """One in five is large, and easy to predict."""
    rng = np.random.default_rng(seed)
    is_large = np.arange(n_groups) % 5 == 0
    who = np.arange(n_groups).repeat(np.where(is_large, 40, 2))
    X, y = rows(len(who), seed, noise=0)
    return X.assign(clinic=who), y + np.where(is_large, 1, 5)[who] * rng.normal(size=len(who))


def test_a_new_group_stays_covered():
    model = guard(rule, *clinics(300, 0), groups="clinic")
    for seed in range(1, 16):
        model.update(*clinics(50, seed))
    X, y = clinics(500, 99)
    assert pd.Series(is_covered(model.assess(X), y)).groupby(X.clinic).mean().mean() > 0.87


def test_one_vast_group_does_not_push_out_the_others():
    model = guard(rule, *clinics(100, 0), groups="clinic")
    before = width(model)
    model.update(*rows(6000, 1, noise=1), groups=np.zeros(6000))
    assert width(model) > 0.7 * before


def policies(n_rows, seed, noise=6):
    """One in ten is heavy, and hard to predict."""
    rng = np.random.default_rng(seed)
    is_heavy = rng.random(n_rows) < 0.1
    X, y = rows(n_rows, seed + 1000, noise=0)
    y += np.where(is_heavy, noise, 1) * rng.normal(size=n_rows)
    return X, y, np.where(is_heavy, 900.0, 100.0)


@pytest.fixture(scope="module")
def weighted():
    X, y, weights = policies(3000, 0)
    return guard(rule, X, y, sample_weight=weights)


@pytest.mark.parametrize(("has_weights", "noise"), [(True, 6), (True, 15), (False, 6)])
def test_the_weighted_population_stays_covered(weighted, has_weights, noise):
    model = copy.copy(weighted)
    for seed in range(1, 13):
        X, y, weights = policies(500, seed, noise)
        model.update(X, y, sample_weight=weights if has_weights else None)
    X, y, weights = policies(4000, 99, noise)
    assert 0.86 < np.average(is_covered(model.assess(X), y), weights=weights) < 0.96
    assert np.average(y <= model.predict_quantiles(X, [0.9])[:, 0], weights=weights) > 0.86


def test_a_rare_class_keeps_its_calibration_rows():
    rare = {"centre": -6.5, "spread": 1.5}
    model = guard(risk, *people(400, 0), "classification").calibrate(*people(9000, 1, **rare))
    X, y = people(5500, 2, **rare)
    before = model.assess(X[:500], per_class=True).label_set
    after = model.update(X[y == 0], y[y == 0]).assess(X[:500], per_class=True).label_set
    listed = [sets.map(lambda labels: 1 in labels).mean() for sets in (before, after)]
    assert listed[0] < 0.8
    assert listed[1] == pytest.approx(listed[0], abs=0.1)


@pytest.fixture(scope="module")
def classifier():
    return guard(risk, *people(400, 0), "classification").calibrate(*people(4000, 1, spread=5))


def test_recent_errors_in_one_class_stop_its_decisions(classifier):
    X, y = people(200, 2, spread=5)
    asked = {"per_class": True, "max_error": 0.05}
    assert copy.copy(classifier).update(X, y).assess(X, **asked).decided.mean() > 0.4
    y[::4] = 1
    assert not copy.copy(classifier).update(X, y).assess(X, **asked).decided.any()


def test_labels_that_training_never_saw_count_as_missed(classifier):
    model = copy.copy(classifier)
    covered = []
    for week in range(25):
        X, y = people(200, 10 + week)
        y[::16] = 7
        covered.append(is_covered(model.assess(X), y).mean())
        model.update(X, y)
    assert np.mean(covered) > 0.885
    assert model.assess(X, per_class=True, max_error=0.2).label_set.map(len).min() > 0
    with pytest.raises(demur.InputError, match="largest coverage possible"):
        model.assess(X, coverage=0.99)
    with pytest.raises(demur.InputError, match="not seen in training"):
        model.update(X, y + 10)


def falling(bounds):
    """A model, and its coverage once 8% of the targets have become negative."""
    settings = {"bounds": bounds}
    model = guard(lambda X: rule(X) - 50, *rows(600, 0, shift=-50), settings=settings)
    covered = []
    for week in range(25):
        X, y = rows(100, 1 + week, shift=-84)
        covered.append(is_covered(model.assess(X), y).mean())
        model.update(X, y)
    return model, np.mean(covered[5:])


def test_a_guessed_bound_gives_way_to_outcomes(tmp_path):
    model, coverage = falling(None)
    assert coverage > 0.88
    model.save(tmp_path / "m")
    loaded = demur.load(tmp_path / "m", model=model.estimator)
    assert loaded.assess(rows(100, 99)[0]).lower.min() < 0


def test_a_bound_that_was_asked_for_stays_and_its_misses_count():
    model, coverage = falling((0, None))
    assert coverage > 0.88
    assert model.assess(rows(100, 99)[0]).lower.min() == 0
    with pytest.raises(demur.InputError, match="largest coverage possible"):
        model.assess(rows(100, 99)[0], coverage=0.97)

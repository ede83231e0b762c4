"""Small data sets, in which each row both trains and calibrates."""

import numpy as np
import pandas as pd
import pytest

import demur
from demur import DemurWarning
from demur.data.dataset import Dataset
from demur.data.folds import fold_splits
from demur.data.split import Shares
from tests.pictures import shapes

QUICK = {"max_steps": 40, "n_members": 2, "network": demur.MLP((16,))}
SHARES = Shares(0.15, 0.1, 0.2)


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    return X, X.a + X.b**2 + rng.normal(size=n_rows)


def assert_keeps(shares, promised):
    """On average over fits, to within three standard errors."""
    assert np.mean(shares) <= promised + 3 * np.std(shares, ddof=1) / len(shares) ** 0.5
    assert np.mean(shares) > promised / 4


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_promises_hold_in_simulation(task):
    flagged, missed = [], []
    for seed in range(20):
        X, y = table(540, seed)
        if task == "regression":
            model = demur.EnsembleRegressor(random_state=seed, **QUICK).fit(X[:40], y[:40])
            result = model.assess(X[40:])
            covered = y[40:].between(result.lower, result.upper)
        else:
            model = demur.EnsembleClassifier(random_state=seed, **QUICK).fit(X[:40], y[:40] > 1)
            result = model.assess(X[40:])
            covered = [
                own in labels for own, labels in zip(y[40:] > 1, result.label_set, strict=True)
            ]
        flagged.append(result.is_ood.mean())
        missed.append(1 - np.mean(covered))
    assert_keeps(flagged, 0.05)
    assert_keeps(missed, 0.1)


def test_twenty_examples_allow_a_rate_of_five_per_cent_even_if_each_came_twice():
    flagged = []
    for seed in range(20):
        X = table(520, seed)[0]
        model = demur.NoveltyDetector(max_steps=40, random_state=seed).fit(pd.concat([X[:20]] * 2))
        assert model.model_.calibration.scores.smallest == 1 / 21
        flagged.append(model.assess(X[20:]).is_ood.mean())
    assert_keeps(flagged, 0.05)


def test_fewer_get_the_best_rate_that_can_be_had():
    X = table(9, 0)[0]
    model = demur.NoveltyDetector(max_steps=20, random_state=0).fit(X)
    with pytest.warns(DemurWarning, match=r"promises 0.1 \(1/10\)"):
        assert model.assess(X[:1] + 20).is_ood.all()


def test_each_row_calibrates_once_apart_from_its_group_and_its_copies():
    rows = np.arange(60)
    for facts in ({"groups": rows // 4}, {"copies": rows // 3}, {}):
        data = Dataset(None, rows, np.zeros(60), **facts)
        units = next(iter(facts.values()), rows)
        splits = fold_splits(data, SHARES, seed=0)
        for training, validation, calibration in splits:
            learnt = training.joined(validation).rows
            assert set(rows) - set(learnt) == set(rows[np.isin(units, units[calibration.rows])])
        judged = np.concatenate([split.calibration.rows for split in splits])
        assert sorted(judged) == list(rows[:: 3 if "copies" in facts else 1])


def test_a_fold_is_judged_by_a_model_that_never_saw_it():
    """A network learns this noise by heart, so a leak would shrink the intervals."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1060, 30)), rng.normal(size=1060)
    model = demur.EnsembleRegressor(
        "deep-ensemble", network=demur.MLP((64,)), max_steps=150, random_state=0
    )
    result = model.fit(X[:60], y[:60]).assess(X[60:])
    assert np.mean((result.lower <= y[60:]) & (y[60:] <= result.upper)) > 0.8


@pytest.mark.parametrize(
    ("n_rows", "settings", "facts", "is_cross_validated"),
    [
        (200, {}, {}, True),
        (201, {}, {}, False),
        (80, {"calibration_fraction": 0.25}, {}, False),
        (80, {}, {"time": np.arange(80)}, False),
        (80, {}, {"groups": np.arange(80) // 4}, True),
        (80, {"max_stored_rows": 50}, {"sample_weight": 1 + np.arange(80) % 3}, True),
    ],
)
def test_which_fits_cross_validate(n_rows, settings, facts, is_cross_validated, tmp_path):
    model = demur.EnsembleRegressor(**QUICK | {"max_steps": 2}, **settings)
    model.fit(*table(n_rows, 0), **facts).save(tmp_path / "m.demur")
    calibration = demur.load(tmp_path / "m.demur").model_.calibration
    assert calibration.is_cross_validated == is_cross_validated
    assert (len(calibration.alarms.scores) == n_rows) == is_cross_validated


def test_calibrating_on_new_rows_makes_the_guarantees_exact():
    model = demur.EnsembleRegressor(random_state=0, **QUICK).fit(*table(40, 0))
    assert any("cross-validation" in note for note in model.notes_)
    assert not model.calibrate(*table(50, 1)).model_.calibration.is_cross_validated


def test_the_drift_test_keeps_its_level_though_the_old_rows_trained_the_model():
    p_values = []
    for seed in range(8):
        images = shapes(160, seed=seed)[0]
        model = demur.NoveltyDetector(network=demur.MLP((8,)), max_steps=5, random_state=seed)
        p_values.append(demur.drift(model.fit(images[:60]), images[60:]).p_value)
    assert sum(p <= 0.05 for p in p_values) <= 2
    assert demur.drift(model, images[60:] // 2).drifted


def test_copies_of_a_handful_count_once():
    model = demur.NoveltyDetector(max_steps=2, random_state=0).fit(pd.concat([table(7, 0)[0]] * 5))
    assert len(model.model_.calibration.alarms.scores) == 7
    assert len(model.model_.reference.points) == 1

    noise = np.random.default_rng(0).integers(2, size=(24, 16, 16), dtype=np.uint8)
    bursts = shapes(8)[0].repeat(3, 0) // 2 + noise
    model.set_params(network=demur.MLP((4,))).fit(bursts)
    assert len(model.model_.calibration.alarms.scores) == 8
    with pytest.raises(demur.InputError, match="needs 5 different"):
        model.fit(bursts[::3][:2].repeat(5, 0))


def test_a_small_batch_is_tested_for_drift_by_its_score():
    X = table(30, 0)[0]
    model = demur.NoveltyDetector(max_steps=20, random_state=0).fit(X[:20])
    with pytest.warns(DemurWarning, match="only the score"):
        assert [demur.drift(model, X[20:] + shift).drifted for shift in (0, 5)] == [False, True]
    with pytest.warns(DemurWarning, match="only the score"):
        tame = demur.drift(model, X[20:] / 5)
    assert (tame.score_auroc < 0.5, tame.p_value) == (True, 1)


def test_only_classes_of_one_row_count_as_never_covered():
    X = table(60, 0)[0]
    model = demur.EnsembleClassifier(random_state=0, **QUICK | {"max_steps": 2})
    with demur.collect_notices():
        model.fit(X, [f"class {n}" for n in [*range(28), *range(32)]])
    assert model.model_.calibration.conformity.edges.isinf().sum() == 4

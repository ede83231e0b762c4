"""Slips in the training data are mended or refused, and never learnt."""

import json
import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import demur
from demur.cli import main
from tests.samples import SMALL, mixed_table, regressor
from tests.storage.fixtures import SENTENCES

X, Y = mixed_table(500)
NEW, NEW_Y = mixed_table(300, 1)
pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def rmse(model):
    return np.sqrt(np.mean((model.predict(NEW) - NEW_Y) ** 2))


@pytest.mark.parametrize("estimator", [regressor(), demur.Guard(Ridge())], ids=["own", "guarded"])
@pytest.mark.parametrize("coding", [lambda y: y, np.log], ids=["as it is", "its logarithm"])
def test_the_target_among_the_inputs_is_left_out(estimator, coding):
    table = X[["length", "mass"]].assign(rent=Y)
    model = estimator.fit(table, coding(table.rent))
    result = model.assess(NEW[["length", "mass"]])
    assert pd.Series(coding(NEW_Y)).between(result.lower, result.upper).mean() > 0.8


def test_labels_among_the_inputs_are_left_out_unless_the_column_is_named():
    table = X.assign(label=np.random.default_rng(0).choice(["a", "b"], len(X)))
    model = demur.EnsembleClassifier(max_steps=3, **SMALL)
    assert "label" not in model.fit(table, table.label.to_numpy()).schema_.used
    model.set_params(columns={"label": "category"})
    assert "label" in model.fit(table, table.label).schema_.used


def test_the_next_value_of_a_column_is_no_copy_of_it():
    assert "mass" in regressor(3).fit(X, X.mass.shift(-1)).schema_.used


@pytest.mark.parametrize("fill", [-999, 9999, -99.9])
def test_a_fill_value_among_the_targets_is_missing_there_and_in_later_targets(fill):
    model = regressor().fit(X, np.where(np.arange(500) % 14, Y, fill))
    assert rmse(model) < 0.7
    assert (
        demur.evaluate(model, NEW, np.where(np.arange(300) % 10, NEW_Y, fill))["labelled_rows"]
        == 270
    )


def test_a_spike_that_may_be_true_is_refused_unless_the_inputs_have_it_too():
    y = np.where(np.arange(500) % 14, Y, -200.0)
    with pytest.raises(demur.InputError, match=r"--missing -200.*--not-missing -200"):
        regressor().fit(X, y)
    assert rmse(regressor(missing=[-200]).fit(X, y)) < 0.7
    assert rmse(regressor().fit(X.assign(pH=X.pH.mask(X.index % 9 == 0, -200)), y)) < 0.7
    assert regressor(not_missing=[-200]).fit(X, y).predict(X).mean() < 5


def test_zeros_far_from_all_other_targets_are_true():
    y = np.where(X.colour == "red", 0, 1000 + Y)
    assert sum(regressor(3).fit(X, y).model_.record.row_counts.values()) == 500


def test_a_fill_value_among_the_inputs_is_a_blank_in_python_and_in_onnx(tmp_path):
    filled, new = (table[["length", "age"]].fillna(-999) for table in (X, NEW))
    model = regressor(20).fit(filled, Y)
    expected = regressor(20).fit(filled.replace(-999, np.nan), Y).predict(NEW)
    np.testing.assert_allclose(model.predict(new), expected)
    demur.export_onnx(model, path := tmp_path / "m.onnx", suspects=False)
    inputs = {name: cells.to_numpy() for name, cells in new.items()}
    [found] = onnxruntime.InferenceSession(path).run(["prediction"], inputs)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def claims(large):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"power": rng.uniform(1, 10, 2000), "age": rng.uniform(18, 80, 2000)})
    y = rng.lognormal(6 + 0.1 * table.power, 1.0).round()
    y[[10, 700, 1400]] = np.multiply(large, [1.3, 0.8, 1])
    return table, y


def test_large_claims_are_refused_until_bounds_say_that_they_are_true():
    table, y = claims(5e6)
    with pytest.raises(demur.InputError, match=r"6500000.*--bounds 0:10000000"):
        regressor().fit(table, y)
    model = regressor(bounds=(0, 1e7)).fit(table, y)
    assert model.predict(table).sum() == pytest.approx(y.sum(), rel=0.06)
    assert model.assess(table).upper.median() < 10_000


def test_predictions_of_a_heavy_tail_sum_to_its_total():
    table, y = claims(6e5)
    assert regressor().fit(table, y).predict(table).sum() > 0.94 * y.sum()


def test_labels_that_look_the_same_are_one_class():
    names = np.where(X.length > 50, "café", "tisane").tolist()
    y = [unicodedata.normalize("NFD" if i % 2 else "NFC", name) for i, name in enumerate(names)]
    model = demur.EnsembleClassifier(max_steps=200, **SMALL).fit(X, y)
    assert len(model.classes_) == 2
    assert model.score(X, y) > 0.9


def test_without_a_target_text_beside_numbers_counts():
    rng = np.random.default_rng(0)
    words = ["bread", "soup", "rice", "the", "my", "is"]
    texts = [" ".join(rng.choice(words, 7)) for _ in range(200)]
    table = pd.DataFrame({"message": texts, "amount": rng.normal(size=200)})
    detector = demur.NoveltyDetector(network=str(SENTENCES), max_steps=10, random_state=0).fit(
        table
    )
    spam = table[:20].assign(message="card loan bank card loan bank")
    assert detector.assess(spam).reason.str.contains("message is unlike").all()


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 800), "D")
    table = pd.DataFrame({"ordered": days, "amount": rng.normal(50, 10, 800)})
    return table, demur.NoveltyDetector(false_alarm_rate=0.01, max_steps=10, random_state=0).fit(
        table
    )


@pytest.mark.parametrize("day", ["1900-01-01", "1970-01-01", "2204-05-01"])
def test_a_date_that_is_decades_off_is_flagged(orders, day):
    table, detector = orders
    reasons = detector.assess(table[:50].assign(ordered=pd.Timestamp(day))).reason
    assert reasons.str.contains(f"ordered = {day} is many years").all()
    later = table.assign(ordered=table.ordered + pd.Timedelta(weeks=300))
    assert detector.assess(later).is_ood.mean() < 0.03


def test_a_detectors_own_rate_holds_for_every_command_and_in_onnx(
    orders, tmp_path, monkeypatch, capsys
):
    table, detector = orders
    new = table.assign(
        amount=1.2 * table.amount - 10,
        ordered=table.ordered.mask(table.index < 3, pd.Timestamp("1900")),
    )
    expected = detector.assess(new).is_ood
    assert expected.sum() < detector.assess(new, 0.05).is_ood.sum()
    monkeypatch.chdir(tmp_path)
    detector.save("m")
    new.to_csv("new.csv", index=False)
    for command in (
        "predict m new.csv -o out.csv",
        "export m -o m.onnx",
        "explain m new.csv -o why",
    ):
        assert main(command.split()) == 0
    assert pd.read_csv("out.csv").is_ood.equals(expected)
    assert f"Flagged {expected.sum()} of" in capsys.readouterr().out
    assert main(["evaluate", "m", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["false_alarm_rate"] == pytest.approx(expected.mean())
    inputs = {
        "amount": new.amount.to_numpy(),
        "ordered": (new.ordered - pd.Timestamp(0)).dt.days.to_numpy(float),
    }
    [flagged] = onnxruntime.InferenceSession("m.onnx").run(["is_ood"], inputs)
    np.testing.assert_array_equal(flagged, expected)


def test_a_detector_of_few_examples_still_flags_the_absurd():
    detector = demur.NoveltyDetector(max_steps=10, random_state=0).fit(X[:24])
    assert (detector.predict(NEW[:3].assign(mass=1e4)) == -1).all()


def test_a_wrong_cell_in_the_training_file_is_named_when_that_file_is_scored():
    table, y = mixed_table(2000)
    wrong = table.index % 100 == 7
    table.loc[wrong, "pH"] *= 10
    result = regressor(30).fit(table, y).assess(table)[wrong]
    assert result.is_ood.mean() > 0.9
    assert result.reason[result.is_ood].str.startswith("pH = ").all()


def test_a_fill_value_that_training_never_had_is_no_outcome():
    model = regressor().fit(X, Y)
    more, y = mixed_table(200, 2)
    assert rmse(model.update(more, np.where(more.index < 190, y, 9999))) < 0.7


def test_where_nearly_all_claims_are_zero_the_predictions_reach_the_total():
    table, y = claims(2000)
    y = np.where(table.index % 90, 0, y)
    assert regressor(20).fit(table, y).predict(table).sum() > 0.94 * y.sum()

"""A column that comes empty, in other codes or in other units marks its rows."""

import copy

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from demur.encoding.table.encoder import TableEncoder
from tests.samples import SMALL, regressor

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    is_single = rng.random(n_rows) < 0.2
    X = pd.DataFrame(
        {
            "marker": rng.normal(5, 1, n_rows),
            "dose": rng.lognormal(3, 1, n_rows),
            "visits": rng.geometric(0.05, n_rows),
            "adherence": [f"{share}%" for share in rng.integers(0, 60, n_rows)],
            "ward": np.where(
                rng.random(n_rows) < 0.04,
                rng.integers(9, 999, n_rows),
                rng.integers(3, size=n_rows),
            ),
            "status": np.where(is_single, "single", "married"),
            "partner_age": np.where(is_single, np.nan, rng.normal(50, 9, n_rows)),
        }
    )
    y = np.where(X.marker > 5.7, "ill", "well")
    is_untested = (y == "well") & (rng.random(n_rows) < 0.05)
    return X.assign(marker=X.marker.mask(is_untested), ward="w" + X.ward.astype(str)), y


X, Y = patients(1500, 0)
NEW, NEW_Y = patients(400, 1)
FAULTS = {
    "marker is missing in 100%": NEW.assign(marker=np.nan),
    "dose may be in other units: it is far smaller": NEW.assign(dose=NEW.dose / 10),
    "visits may be in other units: it is far smaller": NEW.assign(visits=NEW.visits / 1000),
    "dose may be in other units: it is far larger": NEW.assign(dose=NEW.dose * 10),
    "ward is a rare or new category": NEW.assign(ward=NEW.ward.str.replace("w", "ward ")),
    "adherence was in per cent": NEW.assign(adherence=np.linspace(0.01, 0.6, 400)),
}


@pytest.fixture(scope="module")
def model():
    return demur.EnsembleClassifier(max_steps=150, **SMALL).fit(X, Y)


@pytest.mark.parametrize("reason", FAULTS)
def test_every_row_of_a_faulty_column_is_flagged_and_none_is_decided(model, reason):
    assert model.assess(NEW, max_error=0.1).decided.mean() > 0.5
    result = model.assess(FAULTS[reason], max_error=0.1)
    assert result.is_ood.all()
    assert not result.decided.any()
    assert result.reason[result.ood_p_value > 0.05].str.startswith(reason).all()
    with pytest.raises(demur.InputError, match="cannot be predicted"):
        model.predict(FAULTS[reason])


def test_of_a_column_that_is_mostly_empty_only_the_blank_rows_are_marked(model):
    is_blank = NEW.index % 4 > 0
    result = model.assess(NEW.assign(marker=NEW.marker.fillna(5).mask(is_blank)))
    assert result.is_ood[is_blank].all()
    assert result.is_ood[~is_blank].mean() < 0.15


@pytest.mark.parametrize(
    "batch",
    [
        NEW,
        NEW[:1].assign(marker=np.nan),
        NEW[NEW.status == "single"],
        NEW[NEW.visits < 3],
        NEW.assign(dose=1.5),
        NEW.assign(adherence=NEW.adherence.str.rstrip("%").astype(int)),
    ],
    ids=["all", "one blank", "a segment", "small counts", "what if", "per cents without a sign"],
)
def test_ordinary_batches_get_no_marks(model, batch):
    result = model.assess(batch)
    assert result.is_ood.equals(result.ood_p_value <= 0.05)


def test_a_column_in_another_spelling_is_not_called_empty(model):
    result = model.assess(NEW.assign(dose=NEW.dose.round(2).astype(str) + " $"))
    assert result.reason.str.endswith("cannot be read").all()
    assert not any(model.model_.marks(model.model_.encode(NEW.assign(dose="1 $"))))


def test_one_group_with_a_blank_is_no_empty_column():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(100), 12)
    ages = np.where(rng.random(100) < 0.15, np.nan, rng.uniform(20, 80, 100))
    table = pd.DataFrame({"age": ages[who], "dose": rng.normal(size=1200)})
    y = table.dose + rng.normal(size=1200)
    guard = demur.Guard(lambda rows: rows.dose, prefit=True, random_state=0).fit(
        table, y, groups=who
    )
    assert guard.assess(table[:12].assign(age=np.nan)).is_ood.mean() < 0.5
    assert guard.assess(table.assign(age=np.nan)).is_ood.all()


def test_calibrating_on_the_changed_column_makes_it_usual(model):
    more, y = patients(600, 2)
    with pytest.warns(demur.DemurWarning, match="marker is missing in 100%"):
        renewed = copy.copy(model).calibrate(more.assign(marker=np.nan), y)
    result = renewed.assess(NEW.assign(marker=np.nan))
    assert result.is_ood.mean() < 0.1
    assert np.mean(list(map(list.__contains__, result.label_set, NEW_Y))) > 0.85


def test_a_file_is_judged_as_a_whole_wherever_its_batches_end(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TableEncoder, "batch_size", 22)
    model.save("m")
    blanks_first = NEW.sort_values("marker", na_position="first")
    for table in (blanks_first, NEW[:45].assign(marker=np.nan)):
        table.to_csv("new.csv", index=False)
        assert main(["predict", "m", "new.csv", "-o", "out.csv", "-q"]) == 0
        assert pd.read_csv("out.csv").is_ood.tolist() == model.assess(table).is_ood.tolist()


def test_a_novelty_detectors_predict_and_evaluate_agree_with_assess():
    detector = demur.NoveltyDetector(max_steps=20, random_state=0).fit(X)
    emptied = NEW.assign(marker=np.nan)
    assert (detector.predict(emptied) == -1).all()
    assert demur.evaluate(detector, NEW, outliers=emptied)["detected"] == 1


def test_a_faulty_batch_is_neither_followed_nor_calibrated_on_without_targets(model):
    for batch in (NEW.assign(marker=np.nan), NEW.assign(dose=1000 * NEW.dose)):
        with pytest.raises(demur.InputError, match="with their targets"):
            copy.copy(model).update(batch, NEW_Y)
        with pytest.raises(demur.InputError, match="with their targets"):
            copy.copy(model).calibrate(batch)


def test_the_largest_of_a_heavy_tail_are_in_no_other_unit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sales": rng.lognormal(0, 2.5, 2000), "x": rng.normal(size=2000)})
    model = regressor(5).fit(table[:1000], table.x[:1000] + rng.normal(size=1000))
    assert np.isfinite(model.predict(table[1000:].nlargest(100, "sales"))).all()
    assert np.isnan(model.predict(table[1000:].assign(sales=1000 * table.sales))).all()

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_outlier_detector
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import demur
from demur import DemurWarning, InputError, NoveltyDetector
from demur.cli import main
from demur.trust.metrics import auroc
from tests.pictures import noise, shapes
from tests.samples import SMALL, daily_sales, mixed_table, patients

COLUMNS = ["ood_score", "ood_p_value", "is_ood", "reason"]
NEW = mixed_table(2000, seed=1)[0]


@pytest.fixture(scope="module")
def detector():
    return NoveltyDetector(max_steps=100, **SMALL).fit(mixed_table(2000)[0])


def test_it_flags_what_is_new_and_says_why(detector):
    assert list(detector.assess(NEW)) == COLUMNS
    for strange, reason in [
        (NEW.assign(pH=10 * NEW.pH), "pH = "),
        (NEW.assign(colour="mauve"), 'colour = "mauve" was not seen'),
        (NEW.assign(length=43.0, mass=114.0), "(length|mass) = "),
    ]:
        result = detector.assess(strange[:200])
        assert result.is_ood.mean() > 0.97
        assert result.reason[result.is_ood].str.match(reason).all()


def test_the_false_alarm_rate_holds_on_average_over_calibration_sets():
    detector = NoveltyDetector(max_steps=20, calibration_fraction=0, **SMALL)
    detector.fit(mixed_table(200)[0])
    rates = [
        detector.calibrate(mixed_table(99, 10 + seed)[0]).predict(NEW[:500]) == -1
        for seed in range(60)
    ]
    # 0.022 / √60 over calibration sets, and 0.01 for these 500 rows.
    assert np.mean(rates) == pytest.approx(0.05, abs=0.02)


def test_the_energy_alone_finds_the_hole_in_a_ring():
    angles, rng = np.linspace(0, 2 * np.pi, 900), np.random.default_rng(0)
    ring = np.c_[np.sin(angles), np.cos(angles)] + rng.normal(0, 0.03, (900, 2))
    detector = NoveltyDetector(random_state=0).fit(ring[::2])
    on, inside = (detector.ood_score(x, "epds") for x in (ring[1::2], 0.4 * ring))
    assert auroc(on, inside) > 0.98


def test_scikit_learns_calls_agree_with_assess(detector):
    rows = pd.concat([NEW[:500], NEW[:1].astype(object).assign(pH="acid")])
    result = detector.assess(rows)
    assert is_outlier_detector(detector)
    np.testing.assert_array_equal(detector.predict(rows) == -1, result.is_ood)
    np.testing.assert_array_equal(detector.decision_function(rows) < 0, result.is_ood)
    np.testing.assert_array_equal(detector.score_samples(rows), -result.ood_score)
    numbers = NEW[["length", "mass"]]
    loose = NoveltyDetector(max_steps=5, false_alarm_rate=0.3, **SMALL)
    pipeline = make_pipeline(StandardScaler(), loose).fit(numbers[:1000])
    assert np.mean(pipeline.predict(numbers[1000:]) == -1) == pytest.approx(0.3, abs=0.1)
    with pytest.warns(DemurWarning, match="misses outliers among them"):
        loose.fit_predict(numbers)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("coverage", lambda d: d.assess(NEW, coverage=0.8)),
        ("per_class", lambda d: d.assess(NEW, per_class=True)),
        ("max_error", lambda d: d.assess(NEW, max_error=0.1)),
        ("y", lambda d: d.calibrate(NEW, NEW.pH)),
        ("y", lambda d: d.update(NEW, NEW.pH)),
        ("y", lambda d: d.sample(2, y=1)),
        ("y", lambda d: demur.evaluate(d, NEW, NEW.pH)),
        ("y", lambda d: demur.drift(d, NEW, y=NEW.pH)),
        ("compare", lambda d: demur.compare(d, NEW, NEW.pH)),
    ],
)
def test_what_needs_a_target_is_refused_by_name(detector, name, call):
    with pytest.raises(InputError, match=f"^{name} does not apply to novelty"):
        call(detector)


def test_the_other_calls_work_as_on_any_estimator(detector, tmp_path):
    strange = NEW[:300].assign(pH=NEW.pH + 1.5)
    detector.save(tmp_path / "m")
    loaded = demur.load(tmp_path / "m")
    pd.testing.assert_frame_equal(loaded.assess(strange), detector.assess(strange))
    assert loaded.get_params() == detector.get_params()
    result = demur.evaluate(loaded, NEW, outliers=strange)
    assert result["auroc"] > 0.99
    demur.write_report(result, tmp_path / "r.html")
    assert "The alarms keep their promise on this data" in (tmp_path / "r.html").read_text()
    assert (demur.explain(loaded, strange).idxmax(axis=1) == "pH").all()
    assert "pH" in demur.drift(loaded, strange).columns.column[:2].tolist()
    assert list(loaded.sample(2)) == list(NEW)


def test_it_follows_drift_and_respects_time_and_groups():
    quick = {"max_steps": 20, **SMALL}
    with pytest.warns(DemurWarning, match="year"):
        detector = NoveltyDetector(**quick).fit(daily_sales(300, 400)[0], time="date")
    flagged = []
    for week in range(40):
        rows = daily_sales(400 + 7 * week, 407 + 7 * week)[0].eval("price = price + 2")
        flagged.append(detector.assess(rows).is_ood.mean())
        detector.update(rows)
    assert np.mean(flagged[:2]) > 0.15
    assert np.mean(flagged) < 0.1
    assert demur.drift(detector, rows.assign(price=30.0)).columns.column[0] == "price"
    grouped = NoveltyDetector(**quick).fit(patients(200)[0], groups="patient")
    assert demur.evaluate(grouped, patients(300, seed=1)[0])["false_alarm_rate"] < 0.12


def test_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mixed_table(300)[0].to_csv("good.csv", index=False)
    NEW[:60].assign(pH=33.0).to_csv("new.csv", index=False)
    assert main(["fit", "good.csv", "--task", "novelty", "--max-steps", "9", "-o", "m"]) == 0
    assert main(["predict", "m", "new.csv", "-o", "out.csv"]) == 0
    scored = pd.read_csv("out.csv")
    assert list(scored) == [*NEW, *COLUMNS]
    assert scored.is_ood.all()
    for command in ("evaluate m new.csv", "explain m new.csv -o why", "info m", "update m new.csv"):
        assert main(command.split()) == 0
    assert "no target" not in capsys.readouterr().err
    assert main(["fit", "good.csv", "--task", "novelty", "--target", "pH", "-o", "m"]) == 2
    assert "--target does not apply to novelty" in capsys.readouterr().err


def test_a_folder_of_good_images(tmp_path, monkeypatch):
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    for folder, images in {"good": shapes(120)[0], "new": noise(5)}.items():
        (tmp_path / folder).mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / folder / f"{number}.png")
    assert (
        main(["fit", "good", "--task", "novelty", "--max-steps", "5", "--members", "2", "-o", "m"])
        == 0
    )
    assert main(["predict", "m", "new", "-o", "out.csv"]) == 0
    assert pd.read_csv("out.csv").is_ood.all()
    assert main(["explain", "m", "new", "-o", "why"]) == 0

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from demur.io.tables import sources

DATA = Path(__file__).parents[1] / "data"
SAVED, PENGUINS = DATA / "saved", DATA / "penguins.csv"
CLEAN = SAVED / "clean.csv"
QUICK = ["--method", "deep-ensemble", "--members", "2", "--max-steps", "3"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.demur"
    assert run("fit", CLEAN, "--target", "species", "-o", path, *QUICK) == 0
    return path


@pytest.fixture
def predict(model, capsys):
    def predict(data, *options, model=model):
        capsys.readouterr()
        assert run("predict", model, data, *options) == 0
        out, err = capsys.readouterr()
        return pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False), err

    return predict


def results(scored):
    return scored.loc[:, "prediction":]


@pytest.mark.parametrize("path", sorted(SAVED.glob("same-*")), ids=lambda path: path.stem)
def test_a_file_saved_differently_gives_the_same_model_and_results(path, predict, tmp_path):
    expected = results(predict(CLEAN)[0])
    pd.testing.assert_frame_equal(results(predict(path)[0]), expected)
    if "reordered" not in path.name:
        assert run("fit", path, "--target", "Species", "-o", tmp_path / "m", *QUICK) == 0
        pd.testing.assert_frame_equal(results(predict(CLEAN, model=tmp_path / "m")[0]), expected)


def test_predict_agrees_with_the_library_in_any_batches(model, predict, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 8)
    scored, _ = predict(CLEAN, "--false-alarm-rate", 0.3, "--coverage", 0.8)
    expected = demur.load(model).assess(pd.read_csv(CLEAN), 0.3, 0.8)
    written = pd.read_csv(CLEAN, dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(scored[written.columns], written)
    assert list(scored.columns) == [*written.columns, *expected.columns]
    np.testing.assert_allclose(scored["ood_score"].astype(float), expected["ood_score"], 1e-5, 1e-5)
    assert scored["label_set"].map(json.loads).tolist() == expected["label_set"].tolist()
    assert (scored["is_ood"] == "True").tolist() == expected["is_ood"].tolist()


def test_text_in_a_number_flags_its_row_only(predict):
    (scored, messages), clean = predict(SAVED / "flag-text-in-number.csv"), predict(CLEAN)[0]
    assert "1 row(s) could not be read" in messages
    dirty = scored["body_mass_g"] == "3750 g"
    assert scored.loc[dirty, "is_ood"].tolist() == ["True"]
    assert "3750 g" in scored.loc[dirty, "reason"].item()
    pd.testing.assert_frame_equal(scored[~dirty], clean[~dirty])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", SAVED / "refuse-long-row.csv"], "Line 21 has 8 cells"),
        (["predict", SAVED / "refuse-missing-column.csv"], 'no column "bill_depth_mm"'),
        (["predict", SAVED / "absent.csv"], "no such file"),
        (["predict", CLEAN, "--coverage", 90], "coverage"),
        (
            ["fit", SAVED / "flag-text-in-number.csv", "--target", "sex"],
            'Line 32, column "body_mass',
        ),
        (["fit", SAVED / "flag-text-in-number.csv", "--target", "body_mass_g"], "Line 32, target"),
        (["fit", CLEAN, "--target", "specie"], 'closest name is "species"'),
        (["fit", CLEAN], "--target"),
        (["fit", CLEAN, "--target", "sex", "--ignore", "iland"], 'closest name is "island"'),
        (["fit", CLEAN, "--target", "sex", "--ignore", "sex"], "is the target"),
        (["fit", CLEAN, "--target", "sex", "--task", "regression"], "not a finite number"),
        (["fit", CLEAN, "--target", "sex", "--resume"], "--checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, message, model, tmp_path, capsys):
    command, *rest = arguments
    assert run(command, *[model] * (command == "predict"), *rest, "-o", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_inputs_are_never_overwritten(model, tmp_path):
    data, saved = Path(shutil.copy(CLEAN, tmp_path)), model.read_bytes()
    (tmp_path / "link.csv").symlink_to(data)
    assert run("predict", model, data, "-o", tmp_path / "link.csv") == 2
    assert run("predict", model, data, "-o", model) == 2
    assert run("fit", data, "--target", "species", "-o", data) == 2
    assert (data.read_bytes(), model.read_bytes()) == (CLEAN.read_bytes(), saved)


def test_clashing_columns_survive(predict, tmp_path):
    pd.read_csv(CLEAN).assign(reason="mine", input_reason="=1+1").to_csv(
        tmp_path / "t", index=False
    )
    scored, messages = predict(tmp_path / "t")
    assert scored.loc[0, ["input_input_reason", "input_reason"]].tolist() == ["mine", "'=1+1"]
    assert "reason as input_input_reason" in messages


def test_each_warning_is_given_once_and_only_if_true_of_the_file(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 10)
    table = pd.read_csv(CLEAN).assign(island=None)
    table.loc[:25, "body_mass_g"] = None
    table.to_csv(tmp_path / "t", index=False)
    _, messages = predict(tmp_path / "t", "--false-alarm-rate", 0.001, "--quiet")
    assert messages.count("island") == 1
    assert "body_mass_g" not in messages
    assert messages.count("Warning") == 2


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl", "tsv"])
def test_other_formats_out_and_in_again(model, predict, tmp_path, suffix):
    assert run("predict", model, CLEAN, "-o", tmp_path / f"out.{suffix}") == 0
    pd.testing.assert_frame_equal(
        demur.read_table(tmp_path / f"out.{suffix}").iloc[:, :7], pd.read_csv(CLEAN)
    )
    pd.testing.assert_frame_equal(
        results(predict(tmp_path / f"out.{suffix}")[0]), results(predict(CLEAN)[0])
    )
    assert run("predict", model, tmp_path / f"out.{suffix}", "-o", tmp_path / "again.parquet") == 0
    assert len(pd.read_parquet(tmp_path / "again.parquet")) == 57


def test_fit_reports_its_guesses_and_obeys_overrides(tmp_path, capsys):
    pd.read_csv(PENGUINS).to_csv(tmp_path / "t", sep=";", decimal=",")
    command = ["fit", tmp_path / "t", "-o", tmp_path / "m", *QUICK]
    assert run(*command, "--target", "body_mass_g") == 0
    out, err = capsys.readouterr()
    assert out == ""
    for said in (
        "semicolon",
        "--decimal",
        "regression",
        "--task",
        "a row number",
        "2 row(s) with no",
    ):
        assert said in err

    options = ["--number", "Unnamed: 0", "--category", "year", "--ignore", "sex", "--quiet"]
    assert run(*command, "--target", "flipper_length_mm", "--task", "classification", *options) == 0
    assert all(line.startswith("Warning") for line in capsys.readouterr().err.splitlines())
    fitted = demur.load(tmp_path / "m")
    kinds = {name: kind for name, kind, _ in fitted.schema_.describe()}
    assert [kinds[name] for name in ("Unnamed: 0", "year", "sex")] == [
        "number",
        "category",
        "left out",
    ]
    assert fitted.classes_.dtype.kind == "i"


def test_a_labelled_file_is_read_in_the_models_own_spelling(model, tmp_path, capsys):
    def figures(model, data):
        assert run("evaluate", model, data, "--json") == 0
        return json.loads(capsys.readouterr().out)

    table = pd.read_csv(CLEAN)
    table.assign(species=table["species"].str.upper()).rename(columns=str.upper).to_csv(
        tmp_path / "t"
    )
    expected = figures(model, CLEAN)
    assert expected["accuracy"] > 0
    assert figures(model, tmp_path / "t") == expected

    unnamed = demur.EnsembleClassifier("deep-ensemble", n_members=2, max_steps=3, random_state=0)
    unnamed.fit(table.drop(columns="species"), table["species"].tolist()).save(tmp_path / "m")
    assert "accuracy" not in figures(tmp_path / "m", CLEAN)


@pytest.mark.usefixtures("beside_a_model")
def test_the_model_remembers_its_missing_values():
    for name, options in (("a.csv", []), ("b.csv", ["--missing", "-999.00"])):
        assert main(["predict", "m", "t.csv", "-q", "-o", name, *options]) == 0
    scored = pd.read_csv("a.csv")
    pd.testing.assert_frame_equal(scored, pd.read_csv("b.csv"))
    assert scored.prediction.min() > 0
    assert not scored.reason.astype(str).str.contains("-999").any()


@pytest.mark.usefixtures("beside_a_model")
@pytest.mark.parametrize("second", [["--group", "mass"], ["--group=mass"]])
def test_two_columns_of_groups_are_refused(second, capsys):
    assert main(["fit", "t.csv", "--target", "y", "--group", "酸度", *second, "-o", "never"]) == 2
    assert "--group takes one column" in capsys.readouterr().err


def test_a_target_in_dollars_is_evaluated_as_it_was_fitted(tmp_path, capsys):
    rows = "".join(f'{x},"${1000 + 9 * (x * 37 % 100):,.2f}"\n' for x in range(100))
    (tmp_path / "t.csv").write_text("x,price\n" + rows)
    options = [
        "--target",
        "price",
        "--number",
        "x",
        "--max-steps",
        "2",
        "--calibration-fraction",
        "0.3",
    ]
    assert run("fit", tmp_path / "t.csv", *options, "-o", tmp_path / "m") == 0
    assert run("evaluate", tmp_path / "m", tmp_path / "t.csv", "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["baseline_rmse"] == pytest.approx(260, abs=1)

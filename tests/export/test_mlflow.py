import io

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LinearRegression

import demur
from demur.errors import InputError
from tests.cli.commands import run


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"mass": rng.normal(50, 5, n_rows), "count": rng.integers(1, 9, n_rows)})
    X["colour"] = pd.Categorical(rng.choice(["red", "green"], n_rows))
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D")
    return X, X.mass + 3 * (X.colour == "red") + rng.normal(size=n_rows)


def test_mlflow_loads_and_scores_a_classifier_as_assess_does(tmp_path):
    X, y = table(400)
    model = demur.EnsembleClassifier(max_steps=20).fit(X, np.where(y > 51, "high", "low"))
    model.save(tmp_path / "m.demur")
    folder = tmp_path / "exported"
    run("export", tmp_path / "m.demur", "--format", "mlflow", "--coverage", 0.8, "-o", folder)
    loaded = mlflow.pyfunc.load_model(str(folder))
    new = table(20, seed=1)[0].set_axis(range(100, 120))
    pd.testing.assert_frame_equal(loaded.predict(new), model.assess(new, coverage=0.8))
    new = new.astype({"day": str, "colour": object})
    new.loc[101, ["mass", "count", "colour"]] = None
    found = loaded.predict(new, params={"false_alarm_rate": 0.2})
    pd.testing.assert_frame_equal(found, model.assess(new, 0.2, 0.8))
    odd = new.assign(mass=[100, "heavy"] * 10)
    for rows in (odd, odd[::2].astype({"mass": int})):
        pd.testing.assert_frame_equal(loaded.predict(rows), model.assess(rows, coverage=0.8))

    signature = loaded.metadata.signature
    assert signature.inputs.input_names() == list(X)
    assert signature.outputs.input_names() == list(found)
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pickle", ".pyc")]
    assert "torch==" in (folder / "requirements.txt").read_text()
    with pytest.raises(InputError, match="must be a new folder"):
        demur.export_mlflow(model, folder)


def test_images_come_as_bytes(tmp_path):
    pixels = np.random.default_rng(0).integers(255, size=(61, 8, 8), dtype=np.uint8)
    model = demur.NoveltyDetector(max_steps=5, calibration_fraction=0.4).fit(pixels[:60])
    demur.export_mlflow(model, tmp_path)
    Image.fromarray(pixels[60]).save(file := io.BytesIO(), "png")
    found = mlflow.pyfunc.load_model(str(tmp_path)).predict(
        pd.DataFrame({"image": [file.getvalue()]})
    )
    pd.testing.assert_frame_equal(found, model.assess(pixels[60:]))


def test_a_model_that_needs_code_is_refused_and_leaves_nothing(tmp_path):
    X, y = table(300)
    model = demur.Guard(LinearRegression()).fit(X[["mass"]], y)
    with pytest.raises(InputError, match="MLflow could not open"):
        demur.export_mlflow(model, tmp_path / "exported")
    assert not list(tmp_path.iterdir())


def test_a_model_of_an_array_takes_an_array(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = demur.EnsembleRegressor(max_steps=5).fit(X, X.sum(1))
    demur.export_mlflow(model, tmp_path)
    loaded = mlflow.pyfunc.load_model(str(tmp_path))
    for rows in (X[:5], pd.DataFrame(X[:5])):
        pd.testing.assert_frame_equal(loaded.predict(rows), model.assess(X[:5]))

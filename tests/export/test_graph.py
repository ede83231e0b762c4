import json

import numpy as np
import onnx
import pandas as pd
import pytest
from torch import nn

import demur
from demur.cli import main
from tests.samples import SMALL, batch_norm_network, mixed_table

onnxruntime = pytest.importorskip("onnxruntime")


def table(n_rows, seed):
    """Every kind of column, and names that the graph uses itself."""
    (X, y), rng = mixed_table(n_rows, seed), np.random.default_rng(seed)
    shops = np.array([f"shop{number}" for number in range(140)], object)
    return X.assign(
        lower=rng.choice(np.array(["größer", "kleiner", None]), n_rows),
        twin=X["pH"] + 1e-3 * y / y.std(),
        cells=shops[rng.permutation(n_rows) % 140],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
    ), y


def new_rows():
    X = table(300, seed=1)[0]
    spoilt = [
        *(("colour", text) for text in ("mauve", "", "n/a")),
        *(("pH", number) for number in (np.nan, 32.1, -1e30, 1e300, np.inf)),
        ("version", 3.0),
        ("version", 2 + 1e-9),
        ("lower", "gleich"),
        ("cells", "shop999"),
    ]
    for row, (column, value) in enumerate(spoilt):
        X.loc[row, column] = value
    return X


def serve(path, X):
    """What a service would do."""
    session, feeds = onnxruntime.InferenceSession(path), {}
    for name, kind in json.loads(session.get_modelmeta().custom_metadata_map["inputs"]).items():
        column = X[name.removeprefix("input_")]
        if kind == "date":
            column = (column - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
        is_text = kind == "category"
        feeds[name] = column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_matches(served, expected, atol=0.0):
    for name in expected.columns.drop(["reason", "label_set"], errors="ignore"):
        if expected[name].dtype == float:
            np.testing.assert_allclose(served[name], expected[name], 1e-4, atol, err_msg=name)
        else:
            assert served[name].tolist() == expected[name].tolist(), name


@pytest.fixture(scope="module")
def regressor():
    X, y = table(900, seed=0)
    return demur.EnsembleRegressor("deep-ensemble", max_steps=20, random_state=0).fit(X, 1e-10 * y)


def test_a_regressor_matches_assess(regressor, tmp_path):
    model, path = tmp_path / "m.demur", tmp_path / "m.onnx"
    regressor.save(model)
    levels = ["--false-alarm-rate", "0.1", "--coverage", "0.8"]
    assert main(["export", str(model), "-o", str(path), *levels]) == 0
    assert_no_product_is_left_to_fuse(path)
    # Training and calibration rows tie with the stored ones.
    for X in (new_rows(), new_rows()[:1], table(900, seed=0)[0]):
        assert_matches(serve(path, X), regressor.assess(X, 0.1, 0.8))
    assert b"site-packages" not in path.read_bytes()


def test_a_classifier_matches_assess(tmp_path):
    X, y = table(900, seed=0)
    labels = np.select([y < 10, y < 11.3], ["low", "mid"], "très haut")
    model = demur.EnsembleClassifier("feature-wgd", max_steps=30, random_state=0).fit(X, labels)
    demur.export_onnx(model, tmp_path / "m.onnx", suspects=False)
    served, expected = serve(tmp_path / "m.onnx", new_rows()), model.assess(new_rows())
    assert_matches(served, expected, atol=1e-12)
    sets = [set(model.classes_[mask]) for mask in served["label_set"]]
    assert sets == expected["label_set"].map(set).tolist()
    np.testing.assert_allclose(served["probabilities"][8:], model.predict_proba(new_rows()[8:]))


def test_a_users_network_on_categories_alone(tmp_path):
    X, y = table(400, seed=0)
    settings = SMALL | {"network": batch_norm_network, "n_members": 2}
    model = demur.EnsembleClassifier("deep-ensemble", max_steps=20, **settings)
    model.fit(X[["colour", "lower"]], np.where(y > 10.5, 42, -1))
    assert demur.export_onnx(model, tmp_path / "m.onnx") == dict.fromkeys(
        ["colour", "lower"], "category"
    )
    assert_matches(serve(tmp_path / "m.onnx", new_rows()), model.assess(new_rows()), atol=1e-6)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.isfinite().all() else -x)


def test_what_cannot_be_exported_is_refused_by_name(regressor, tmp_path):
    path, quick = tmp_path / "m.onnx", {"method": "deep-ensemble", "max_steps": 1}
    X, y = mixed_table(60)
    branching = demur.EnsembleRegressor(network=lambda shape: Branching(shape[0], 4), **quick)
    images = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
    uncalibrated = demur.EnsembleRegressor(calibration_fraction=0, **quick).fit(X, y)
    for model, words in [
        (branching.fit(X, y), "network cannot be exported"),
        (demur.EnsembleRegressor(**quick, **SMALL).fit(images, y), "model of images"),
        (uncalibrated, "no calibration rows"),
    ]:
        with pytest.raises(demur.InputError, match=words):
            demur.export_onnx(model, path)
    with pytest.raises(demur.InputError, match="largest coverage possible"):
        demur.export_onnx(regressor, path, coverage=0.9999)
    assert not path.exists()


def test_skewed_intervals_quantiles_and_a_followed_bias_are_carried(tmp_path):
    (X, y), rng = table(900, seed=0), np.random.default_rng(0)
    y = np.maximum(y * rng.exponential(size=900) - 3, 0)
    model = demur.EnsembleRegressor("deep-ensemble", max_steps=20, random_state=0).fit(X, y)
    model.update(table(900, seed=2)[0], 1.5 * y)
    unclipped = model.assess(X, coverage=0.3).query("lower > 0")
    assert not np.allclose((unclipped.lower + unclipped.upper) / 2, unclipped.prediction)
    demur.export_onnx(model, tmp_path / "m.onnx", quantiles=[0.2, 0.99], suspects=False)
    new = new_rows()
    new.loc[20, "day"] = pd.NaT
    served = serve(tmp_path / "m.onnx", new)
    assert_matches(served, model.assess(new), atol=1e-9)
    with pytest.warns(demur.DemurWarning, match="cannot be read"):
        expected = model.predict_quantiles(new, [0.2, 0.99])
    is_readable = served["ood_score"] < 1e6
    found = np.c_[served["quantile_0.2"], served["quantile_0.99"]]
    np.testing.assert_allclose(np.where(is_readable[:, None], found, np.nan), expected, 1e-4)


def test_sets_for_each_class_and_decisions_are_carried(tmp_path):
    X, y = mixed_table(3000)
    model = demur.EnsembleClassifier(max_steps=200, **SMALL).fit(X, np.digitize(y, [9.5, 12]))
    asked, new = {"per_class": True, "max_error": 0.25}, mixed_table(300, seed=1)[0]
    demur.export_onnx(model, tmp_path / "m.onnx", **asked, suspects=False)
    served, expected = serve(tmp_path / "m.onnx", new), model.assess(new, **asked)
    assert_matches(served, expected)
    assert 0 < served["decided"].mean() < 1
    assert [set(np.flatnonzero(row)) for row in served["label_set"]] == list(
        map(set, expected.label_set)
    )


def test_a_novelty_detector_matches_assess(tmp_path):
    model = demur.NoveltyDetector(max_steps=20, **SMALL).fit(mixed_table(400)[0])
    demur.export_onnx(model, tmp_path / "m.onnx", suspects=False)
    new = mixed_table(200, seed=1)[0]
    served, expected = serve(tmp_path / "m.onnx", new), model.assess(new)
    assert list(served) == ["ood_score", "ood_p_value", "is_ood"]
    np.testing.assert_allclose(served["ood_score"], expected.ood_score, rtol=1e-5)
    np.testing.assert_array_equal(served["is_ood"], expected.is_ood)


def test_a_date_with_a_zone_is_taken_on_its_local_clock(tmp_path):
    stamps = pd.date_range("2024-03-01", periods=400, freq="h", tz="America/New_York")
    X = pd.DataFrame({"at": stamps, "x": np.random.default_rng(0).normal(size=400)})
    model = demur.EnsembleRegressor(max_steps=5, **SMALL).fit(X, stamps.hour + X.x, time="at")
    with pytest.warns(demur.DemurWarning, match="by the time in America/New_York, and not by UTC"):
        demur.export_onnx(model, tmp_path / "m.onnx", suspects=False)
    served = serve(tmp_path / "m.onnx", X.assign(at=stamps.tz_localize(None)))
    assert_matches(served, model.assess(X), atol=1e-5)


def assert_no_product_is_left_to_fuse(path):
    """onnxruntime 1.20 and 1.23 fuse a transposition into it, and lack a kernel for float64."""
    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    factors = {
        makers.get(name) for node in nodes if node.op_type == "MatMul" for name in node.input
    }
    assert "Reshape" in factors
    assert "Transpose" not in factors

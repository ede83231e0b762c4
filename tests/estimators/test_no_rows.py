"""Marked values are planted in the data, and looked for in all that a user may pass on."""

import os
import stat
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import demur
from demur.cli import main
from demur.tensorfile import read_tree
from tests.pictures import noise, shapes
from tests.sentences import texts, write_encoder

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
N = 600
NUMBERS = ["income", "debt", "height", "visits"]
PLANTED = 987654.32


def customers(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "email": [f"secret{seed}-{i}@example.org" for i in range(N)],
            "income": rng.lognormal(10.5, 0.5, N).round(2),
            "debt": rng.normal(20_000, 8000, N).round(2),
            "height": rng.normal(170, 9, N).round(3),
            "visits": rng.gamma(2, 3, N).round(3),
            "illness": rng.choice(["flu", "cold", "none at all"], N).astype(object),
        }
    )
    # Twenty illnesses, each of one to four people.
    rare = np.repeat([f"secret illness {i}" for i in range(20)], [1, 2, 3, 4] * 5)
    table.loc[rng.choice(N, len(rare), replace=False), "illness"] = rare
    table.loc[7, "income"] = PLANTED
    return table, (table.debt / 100 + table.height + rng.normal(0, 20, N)).round(2)


X, Y = customers()
LABELS = np.where(Y.median() < Y, "high", "low")


def piped(model):
    numbers = make_column_selector(dtype_include="number")
    columns = make_column_transformer(
        ("passthrough", numbers), (OneHotEncoder(handle_unknown="ignore"), ["illness"])
    )
    return make_pipeline(columns, model)


QUICK = {"max_steps": 60, "random_state": 0}
ESTIMATORS = {
    "regressor": (lambda: demur.EnsembleRegressor(**QUICK), Y),
    "classifier": (lambda: demur.EnsembleClassifier(**QUICK), LABELS),
    "novelty": (lambda: demur.NoveltyDetector(**QUICK), None),
    "guarded numbers": (lambda: demur.Guard(piped(Ridge()), random_state=0), Y),
    "guarded classes": (
        lambda: demur.Guard(piped(RandomForestClassifier(20, random_state=0)), random_state=0),
        LABELS,
    ),
}


def arrays(node):
    """Every tensor of a tree, and its other numbers."""
    if isinstance(node, dict | list):
        for value in node.values() if isinstance(node, dict) else node:
            yield from arrays(value)
    elif isinstance(node, torch.Tensor):
        yield node.double().numpy()
    elif isinstance(node, float):
        yield np.array([node])


def saved_arrays(model, path):
    model.save(path)
    return list(arrays(read_tree(path, "model")))


def rows_found(found, model):
    """How many rows have all their numbers, to a hundredth of a spread, in one row of an array."""
    truth = model.model_.encode(X)[torch.arange(N)].numpy()[:, : len(NUMBERS)]
    is_found = np.zeros(N, bool)
    for array in found:
        for table in (array, array.T) if array.ndim == 2 else ():
            if table.shape[1] >= len(NUMBERS) and len(table):
                gaps = np.abs(truth[:, None] - table[None, :, : len(NUMBERS)])
                is_found |= gaps.max(2).min(1) < 0.01
    return is_found.sum()


@pytest.fixture(scope="module", params=ESTIMATORS)
def fitted(request):
    make, y = ESTIMATORS[request.param]
    with warnings.catch_warnings(action="ignore"):
        return make().fit(X, y), y


def test_the_file_holds_no_name_and_no_row(fitted, tmp_path):
    model, _ = fitted
    found = saved_arrays(model, tmp_path / "m")
    assert b"secret" not in (tmp_path / "m").read_bytes()
    assert rows_found(found, model) == 0
    numbers = np.concatenate([array.ravel() for array in found])
    cells = X[["income", "debt"]].to_numpy().ravel()
    assert not np.isin(cells, numbers).any()
    encoded = float(model.model_.encode(X)[torch.tensor([7])][0, 0])
    assert np.abs(numbers - encoded).min() > 1e-4


def test_the_search_would_find_rows_that_were_asked_for(tmp_path, capsys):
    model = demur.EnsembleRegressor(max_stored_rows=200, **QUICK).fit(X, Y)
    assert rows_found(saved_arrays(model, tmp_path / "m"), model) == 299
    assert b"secret illness" in (tmp_path / "m").read_bytes()
    assert any("holds 299 of your rows" in note for note in model.notes_)
    assert main(["info", str(tmp_path / "m")]) == 0
    assert "holds 299 of your rows" in capsys.readouterr().err


def test_reasons_samples_and_drift_quote_no_other_row(fitted):
    model, _ = fitted
    new = X[:200].assign(email="", illness="gout", debt=X.debt[:200] * 10)
    with demur.collect_notices() as notices:
        said = [*model.assess(new).reason, *demur.drift(model, new).columns.change]
    if not isinstance(model, demur.Guard):
        said += [model.sample(100).to_csv()]
    said = " ".join([*said, *model.notes_, *(notice.message for notice in notices)])
    assert "similar training rows" in said
    assert "secret" not in said


def test_the_report_names_nobody_unless_asked(tmp_path):
    model = demur.EnsembleRegressor(**QUICK).fit(X, Y)
    new, y = customers(seed=1)
    new = new.assign(illness="flu", clinic=[f"secret clinic {i % 4}" for i in range(N)])
    evaluation = demur.evaluate(model, new.set_index(new.email.rename("key")), y, groups="clinic")
    demur.write_report(evaluation, tmp_path / "r.html")
    assert "secret" not in (tmp_path / "r.html").read_text("utf-8")
    demur.write_report(evaluation, tmp_path / "r.html", identifiers=True)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "secret1-7@example.org" in page
    assert "secret clinic" in page


@pytest.mark.parametrize("name", ["classifier", "novelty"])
def test_the_graph_holds_no_name_and_no_row(name, tmp_path):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    make, y = ESTIMATORS[name]
    model = make().fit(X, y)
    kinds = demur.export_onnx(model, tmp_path / "m.onnx")
    assert b"secret" not in (tmp_path / "m.onnx").read_bytes()
    graph = onnx.load(tmp_path / "m.onnx").graph
    constants = [a.t for node in graph.node for a in node.attribute if a.name == "value"]
    found = [onnx.numpy_helper.to_array(tensor) for tensor in (*graph.initializer, *constants)]
    assert rows_found([array for array in found if array.dtype.kind == "f"], model) == 0

    new = customers(seed=1)[0]
    inputs = {
        n: new[n].to_numpy(float if kind == "number" else object) for n, kind in kinds.items()
    }
    [scores] = runtime.InferenceSession(tmp_path / "m.onnx").run(["ood_score"], inputs)
    np.testing.assert_allclose(scores, model.ood_score(new), rtol=1e-4, atol=1e-5)


def calibration_of(model, tmp_path):
    model.save(tmp_path / "m")
    return {
        k: v.numpy()
        for k, v in read_tree(tmp_path / "m", "model")["model"]["calibration"]["rows"].items()
    }


@pytest.mark.parametrize("structure", [{}, {"time": "day"}, {"groups": "family"}])
def test_who_has_a_calibration_rows_inputs_cannot_look_up_its_label(structure, tmp_path):
    """The labels are coin tosses, so any skill in guessing them comes from the file."""
    rng = np.random.default_rng(0)
    facts = {"day": np.arange(N), "family": np.arange(N) // 2}
    named = {kind: facts[name] for kind, name in structure.items()}
    model = demur.EnsembleClassifier(**QUICK).fit(X, LABELS, **named)
    new = customers(seed=2)[0]
    labels = rng.integers(2, size=N)
    model.calibrate(new, model.classes_[labels], **named)
    rows = calibration_of(model, tmp_path)
    probabilities = model.predict_proba(new)
    predicted = probabilities.argmax(1)

    def nearest(column, values):
        return np.abs(rows[column] - values[:, None]).argmin(1)

    by_score = nearest("score", model.ood_score(new))
    guesses = [
        rows["label"],
        rows["label"][by_score],
        predicted ^ rows["wrong"][by_score],
        predicted ^ rows["wrong"][nearest("decision_score", model.ood_score(new))],
    ]
    assert max((guess == labels).mean() for guess in guesses) < 0.62
    assert not np.isin(rows["confidence"], probabilities).any()


def test_among_few_calibration_rows_a_conformity_fits_no_one_row(tmp_path):
    model = demur.EnsembleClassifier(**QUICK).fit(X, LABELS)
    hits = []
    for seed in range(10):
        new = customers(seed)[0].assign(height=X.height + 1)[:40]
        labels = np.random.default_rng(seed).integers(2, size=40)
        rows = calibration_of(model.calibrate(new, model.classes_[labels]), tmp_path)
        assert len(np.unique(rows["loss"])) <= 8
        gaps = [
            np.abs(1 - own[:, None] - rows["class_conformity"][rows["label"] == code]).min(1)
            for code, own in enumerate(model.predict_proba(new).T)
        ]
        hits.append(np.argmin(gaps, 0) == labels)
    assert np.mean(hits) < 0.65


def test_a_groups_scores_do_not_lead_to_its_label(tmp_path):
    family = np.arange(N) // 4
    labels = np.random.default_rng(0).integers(2, size=N)[family]
    model = demur.EnsembleClassifier(**QUICK).fit(X, labels, groups=family)
    rows = calibration_of(model.calibrate(customers(2)[0], labels, groups=family), tmp_path)
    by_score = np.abs(rows["score"] - model.ood_score(customers(2)[0])[:, None]).argmin(1)
    assert (rows["label"][by_score] == labels).mean() < 0.65


def test_a_value_that_is_alone_in_its_column_is_not_kept(tmp_path):
    is_planted = X.income == PLANTED
    table = X[NUMBERS[1:]].assign(lone=X.income.where(is_planted), spike=X.income * is_planted)
    with pytest.warns(demur.DemurWarning, match='Left out "lone"'):
        model = demur.NoveltyDetector(calibration_fraction=0, **QUICK).fit(table)
    numbers = np.concatenate([array.ravel() for array in saved_arrays(model, tmp_path / "m")])
    for share in (1, 5, N):
        assert np.abs(share * numbers / PLANTED - 1).min() > 1e-3


def test_under_five_rows_are_refused_unless_rows_may_be_kept():
    with pytest.raises(demur.InputError, match="would give them away"):
        demur.NoveltyDetector(**QUICK).fit(X[NUMBERS][:4])
    demur.NoveltyDetector(max_stored_rows=4, **QUICK).fit(X[NUMBERS][:4])


def test_a_guard_knows_a_model_that_parses_dates(tmp_path):
    days = pd.date_range("2020-01-01", periods=N).strftime("%d/%m/%Y")

    def model(rows):
        return pd.to_datetime(rows.day, format="%d/%m/%Y").dt.dayofyear + rows.height

    guard = demur.Guard(model, prefit=True, task="regression").fit(X.assign(day=days), Y)
    guard.save(tmp_path / "m")
    with pytest.raises(demur.InputError, match="predicts otherwise"):
        demur.load(tmp_path / "m", model=lambda rows: rows.height)


def test_no_exact_error_of_a_calibration_row_is_kept(tmp_path):
    model = demur.EnsembleRegressor(**QUICK).fit(X, Y)
    new, y = customers(seed=2)
    rows = calibration_of(model.calibrate(new, y), tmp_path)
    errors = np.abs(model.predict(new) - y.to_numpy())
    assert rows["loss"].mean() == pytest.approx(errors.mean())
    assert not np.isin(errors, rows["loss"]).any()
    by_score = np.abs(rows["score"] - model.ood_score(new)[:, None]).argmin(1)
    for column in ("loss", "conformity"):
        assert abs(np.corrcoef(rows[column][by_score], errors)[0, 1]) < 0.15


def test_no_text_can_be_found_by_its_words_or_its_embedding(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setenv("DEMUR_CACHE", str(tmp_path / "cache"))
    write_encoder(tmp_path / "encoder")
    network = demur.Pretrained(tmp_path / "encoder", hidden=(16,))
    words = [f"{text} secret{i}" for i, text in enumerate(texts(N)[0])]
    for table in (pd.DataFrame({"note": words}), X.assign(note=words)):
        model = demur.EnsembleRegressor(network=network, columns={"note": "text"}, **QUICK)
        found = saved_arrays(model.fit(table, Y), tmp_path / "m")
        assert b"secret" not in (tmp_path / "m").read_bytes()
        encoded = model.model_.encode(table)
        width = encoded.encoder.text_block.width
        points = encoded.encoder.points(encoded[torch.arange(N)])[:, -width:].double()
        banks = [a[:, -width:] for a in found if a.ndim == 2 and a.shape[1] >= width and len(a)]
        gaps = torch.cdist(points, torch.from_numpy(np.vstack(banks))).min(1).values
        assert (gaps / points.norm(dim=1)).min() > 0.02
    if os.name == "posix":
        for path in (tmp_path / "cache", *(tmp_path / "cache").iterdir()):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_no_image_and_no_file_name_can_be_found(tmp_path):
    x, y = shapes(200)
    x[3] = noise(1)[0]
    paths = [tmp_path / f"secret-{number}.png" for number in range(len(x))]
    for path, pixels in zip(paths, x, strict=True):
        Image.fromarray(pixels).save(path)
    model = demur.EnsembleClassifier(network=demur.CNN(channels=4), n_members=2, **QUICK)
    found = saved_arrays(model.fit(paths, y), tmp_path / "m")
    assert b"secret" not in (tmp_path / "m").read_bytes()
    banks = [a.reshape(len(a), -1) for a in found if a.ndim > 1 and a[:1].size == x[0].size]
    banks += [255 * bank for bank in banks]
    gaps = np.abs(x.reshape(len(x), 1, -1) - np.vstack(banks)).mean(2)
    assert gaps.min() > 5
    assert "secret" not in " ".join(model.assess(noise(5)).reason)
    paths[0].write_bytes(b"no image")
    demur.write_report(demur.evaluate(model, paths, y), tmp_path / "r.html")
    assert "secret" not in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes.")
def test_a_checkpoint_is_its_owners_alone(tmp_path):
    demur.EnsembleRegressor(max_steps=5).fit(X, Y, checkpoint=tmp_path)
    assert not (tmp_path / "checkpoint.demur").stat().st_mode & 0o077


def test_a_small_segment_of_a_large_table_is_known():
    rng = np.random.default_rng(0)

    def rows(plan):
        fee = 20 + 15 * plan + rng.normal(size=len(plan))
        return pd.DataFrame(
            {"plan": [f"plan {p}" for p in plan], "fee": fee, "age": rng.normal(45, 10, len(plan))}
        )

    table = rows(rng.permutation(np.r_[rng.integers(3, size=40_000), np.arange(3, 9).repeat(50)]))
    model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(table, table.fee + table.age)
    reasons = model.assess(rows(np.arange(3, 9).repeat(20))).reason
    assert reasons.str.contains("plan = |fee = ").mean() < 0.1


@pytest.mark.parametrize("n_images", [8, 60, 300])
def test_no_axis_in_the_file_is_a_picture_of_an_odd_image(n_images, tmp_path):
    x = shapes(n_images)[0]
    odd = noise(1)
    x[:1] = odd
    settings = {"network": demur.CNN(channels=4), "max_steps": 2, "random_state": 0}
    detector = demur.NoveltyDetector(calibration_fraction=0, **settings).fit(x)
    found = saved_arrays(detector, tmp_path / "m")
    axes = np.hstack([array for array in found if array.ndim == 2 and len(array) == x[0].size])
    patterns = (odd - odd.mean((1, 2), keepdims=True)).reshape(1, -1)
    axes = axes / np.linalg.norm(axes, axis=0).clip(1e-9)
    cosines = patterns @ axes / np.linalg.norm(patterns, axis=1, keepdims=True)
    assert np.abs(cosines).max() < 0.6

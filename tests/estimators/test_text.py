import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import demur
from demur import DemurWarning, EnsembleClassifier, EnsembleRegressor, InputError, Pretrained
from demur.cli import main
from demur.encoding.pretrained.sentences import SentenceEncoder, TextEmbedder
from demur.trust.metrics import auroc
from demur.trust.signals.whitened import WhitenedDistance
from tests.samples import mixed_table
from tests.sentences import texts, write_encoder

transformers = pytest.importorskip("transformers")
SEA = texts(100, topics=["sea"])[0]


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEMUR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    write_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return {"network": Pretrained(folder, hidden=(32,)), "max_steps": 150, "random_state": 0}


def reviews(n_rows, seed=0):
    (X, y), (words, topics) = mixed_table(n_rows, seed), texts(n_rows, seed + 50)
    return X.assign(review=words), y + 3 * (topics == "food")


@pytest.fixture(scope="module")
def mixed(quick):
    return EnsembleRegressor(columns={"review": "text"}, **quick).fit(*reviews(900))


def test_a_lone_column_is_text_unasked_and_is_named_in_a_reason(quick):
    (old, topics), (new, new_topics) = texts(600), texts(300, seed=1)
    with pytest.warns(DemurWarning, match='Left out "id"'):
        model = EnsembleClassifier(calibration_fraction=0.4, **quick).fit(
            pd.DataFrame({"id": range(600), "sms": old}), topics
        )
    assert model.score(new, new_topics) > 0.98
    assert model.assess(pd.Series(new)).is_ood.mean() < 0.12
    result = model.assess(pd.DataFrame({"sms": SEA}))
    assert result.is_ood.mean() > 0.95
    assert set(result.reason[result.is_ood]) == {"sms is unlike the training texts"}


def test_beside_other_columns_text_is_used_only_when_asked(mixed):
    with pytest.warns(DemurWarning, match='Left out "review" .free text.*--text review'):
        plain = EnsembleRegressor(max_steps=150, random_state=0).fit(*reviews(900))
    assert plain.score(*reviews(500, 1)) < 0.6
    assert mixed.score(*reviews(500, 1)) > 0.9


def test_text_does_not_swamp_the_other_columns_nor_they_it(mixed):
    new = reviews(100, 1)[0]
    for column, strange in {"pH": new.assign(pH=4.4), "review": new.assign(review=SEA)}.items():
        assert auroc(mixed.ood_score(new), mixed.ood_score(strange)) > 0.98
        assert mixed.assess(strange).reason.str.startswith(column).mean() > 0.9
        assert (demur.explain(mixed, strange).idxmax(axis=1) == column).mean() > 0.9
        moved = demur.drift(mixed, strange).columns.query("p_value < 0.01").column
        assert set(moved) - {"(ood score)"} == {column}
    distances = (mixed.ood_score(rows, "distance") for rows in (new, new.assign(pH=4.4)))
    assert auroc(*distances) > 0.98


def test_empty_long_and_foreign_cells(mixed):
    start = "bread soup " * 7
    cells = [None, "", "  ", start, start + "whale " * 10**5, "雨が降っています", "\udc80", 17]
    rows = pd.concat([reviews(1, 1)[0]] * len(cells)).assign(review=np.array(cells, object))
    result = mixed.assess(rows)
    assert np.isfinite(result.prediction).all()
    assert set(result.reason[:3]) == {"review is missing, which it never was in training"}
    assert result.reason.iloc[4].startswith("review is unlike the training texts")
    assert result.reason.iloc[5].startswith("review is unlike the training texts")


def test_blanks_that_are_common_in_training_are_ordinary(quick):
    X, y = reviews(600)
    X.loc[::4, "review"], X.loc[1, "review"] = None, "rain " * 50
    model = EnsembleRegressor(columns={"review": "text"}, **quick | {"max_steps": 20}).fit(X, y)
    assert (model.assess(reviews(200, 1)[0].assign(review=None)).ood_p_value <= 0.05).mean() < 0.15
    assert any("have more than 16 tokens" in note for note in model.notes_)


def test_a_saved_model_checks_its_encoder_and_follows_it(quick, tmp_path):
    first = shutil.copytree(quick["network"].source, tmp_path / "first")
    model = demur.NoveltyDetector(network=str(first), max_steps=20).fit(texts(300)[0])
    model.save(tmp_path / "m")
    first.rename(second := tmp_path / "second")
    moved = demur.load(tmp_path / "m", network=Pretrained(second))
    pd.testing.assert_frame_equal(moved.assess(SEA), model.assess(SEA))
    assert moved.assess(SEA).is_ood.mean() > 0.95
    write_encoder(first, seed=1)
    with pytest.raises(InputError, match="other weights than in training"):
        demur.load(tmp_path / "m").assess(["a text that no cache holds"])


def test_a_second_fit_on_the_same_texts_needs_only_the_cache(quick, monkeypatch):
    old, topics = texts(100, seed=7)
    model = EnsembleClassifier(columns={"text": "text"}, **quick | {"max_steps": 5})
    expected = model.fit(old * 2, np.tile(topics, 2)).predict_proba(old)
    monkeypatch.setattr(SentenceEncoder, "embed", lambda *_: pytest.fail("A text was embedded."))
    np.testing.assert_array_equal(
        model.fit(old * 2, np.tile(topics, 2)).predict_proba(old), expected
    )


@pytest.mark.parametrize("max_stored_rows", [0, 100])
def test_no_text_is_stored_or_quoted(quick, tmp_path, max_stored_rows):
    old, topics = texts(100, seed=7)
    model = EnsembleClassifier(max_stored_rows=max_stored_rows, columns={"text": "text"}, **quick)
    model.fit(old * 2, np.tile(topics, 2)).save(tmp_path / "m")
    assert not any(text.encode() in (tmp_path / "m").read_bytes() for text in old)
    assert set(model.assess(SEA).query("is_ood").reason) == {"text is unlike the training texts"}


def test_a_guard_around_a_model_of_words(quick, tmp_path):
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    guard = demur.Guard(model, network=quick["network"], random_state=0).fit(*texts(500))
    guard.save(tmp_path / "g")
    result = demur.load(tmp_path / "g", model=guard.estimator_).assess(SEA)
    np.testing.assert_array_equal(result.prediction, guard.estimator_.predict(SEA))
    assert result.is_ood.mean() > 0.95
    assert demur.drift(guard, SEA).drifted
    old = texts(50)[0]
    beside = pd.DataFrame({"channel": "web", "text": old})
    np.testing.assert_array_equal(guard.predict(beside), guard.estimator_.predict(old))


def test_flat_texts_are_text_however_they_repeat(quick):
    recurring = np.random.default_rng(0).choice(texts(20)[0], 160).tolist()
    detector = demur.NoveltyDetector(**quick | {"max_steps": 5}).fit(recurring)
    assert detector.assess(SEA).reason.str.startswith("text is unlike").all()
    assert detector.assess([None]).reason[0].startswith("text is missing")
    with pytest.raises(InputError, match="Put a single one in a list"):
        detector.assess(SEA[0])


def test_what_text_cannot_do_is_refused_by_name(mixed, quick, tmp_path):
    for call in (mixed.sample, lambda: demur.export_onnx(mixed, tmp_path / "m.onnx")):
        with pytest.raises(InputError, match='text column "review" cannot be'):
            call()
    with pytest.raises(InputError, match="--text COL"):
        EnsembleRegressor(**quick).fit(*mixed_table(100))


def test_the_command_line_trains_the_same_model_and_resumes(mixed, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (X, y), source = reviews(300), quick["network"].source
    X.assign(y=y).to_csv("old.csv", index=False)
    fit = f"fit old.csv --target y --text review --network {source} --max-steps 20"
    fit += " --checkpoint run -o m"
    assert main(fit.split()) == main([*fit.split(), "--resume"]) == 0
    assert main(["predict", "m", "old.csv", "-o", "out.csv"]) == 0
    settings = {"network": source, "max_steps": 20, "random_state": 0}
    expected = EnsembleRegressor(columns={"review": "text"}, **settings).fit(X, y).predict(X)
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-3)


@pytest.mark.parametrize("is_alone", [True, False])
def test_repeated_texts_score_the_same_whatever_the_encoders_rounding(is_alone, quick, monkeypatch):
    X, y = mixed_table(400)
    X = X.assign(note=np.resize(texts(3)[0], len(X)))
    X = X[["note"]] if is_alone else X
    model = EnsembleRegressor(columns={"note": "text"}, **quick).fit(X, y)
    expected, embed = model.assess(X), TextEmbedder.embed

    def as_on_another_processor(*args):
        vectors = embed(*args)
        errors = np.random.default_rng(0).normal(0, 1e-6, vectors.shape)
        return (vectors * (1 + errors)).astype(np.float32)

    monkeypatch.setattr(TextEmbedder, "embed", as_on_another_processor)
    pd.testing.assert_frame_equal(model.assess(X), expected, check_exact=True)
    assert model.assess(X[:5].assign(note=SEA[:5]), false_alarm_rate=0.05).is_ood.all()


def test_repeated_texts_tie_although_the_fusion_magnifies_their_rounding(quick, monkeypatch):
    """Their distances are all but zero, so the last digits of a float64 count for much."""
    some = texts(6)[0]
    model = EnsembleClassifier(**quick | {"max_steps": 5}).fit(some * 60, [0, 1] * 180)
    expected = model.assess(some)
    score = WhitenedDistance.score
    monkeypatch.setattr(WhitenedDistance, "score", lambda *args: score(*args) + 1e-14)
    found = pd.concat([model.assess([text]) for text in some])
    np.testing.assert_array_equal(found.ood_p_value, expected.ood_p_value)

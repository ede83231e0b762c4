"""All of a text counts: its emoji, its end, its spelling, and whichever language it is in."""

import numpy as np
import pytest
import torch

import demur
from demur import EnsembleClassifier, EnsembleRegressor, InputError, NoveltyDetector, Pretrained
from demur.encoding.pretrained.reading import pieces_of
from demur.encoding.table import ngrams
from demur.encoding.table.ngrams import NGramModel
from demur.fitting import text as text_defaults
from demur.tensorfile import read_tree
from tests.sentences import texts, write_encoder
from tests.storage.fixtures import FORMATS, SENTENCES

pytest.importorskip("transformers")
GERMAN = ["regen", "wolke", "wind", "sturm", "brot", "suppe", "salz", "apfel"]


def quick(folder, steps=60):
    network = Pretrained(folder, hidden=(16,), cache=False)
    return {"network": network, "max_steps": steps, "n_members": 2, "random_state": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_encoder(folder := tmp_path_factory.mktemp("encoder"), more_words=["grinning", "pouting"])
    return folder


def posts(endings, count, seed):
    """Texts that only their last word tells apart, and which of the `endings` each has."""
    chosen = np.random.default_rng(seed).integers(len(endings), size=count)
    starts = texts(count, seed)[0]
    return [f"{start} {endings[i]}" for start, i in zip(starts, chosen, strict=True)], chosen


@pytest.mark.parametrize("kind", [EnsembleClassifier, EnsembleRegressor])
def test_signs_that_the_encoder_lacks_are_learnt_and_saved(kind, folder, tmp_path):
    endings = ["👍", "👎", "雨"]
    kind(**quick(folder, 150)).fit(*posts(endings, 300, 0)).save(tmp_path / "m")
    assert demur.load(tmp_path / "m").score(*posts(endings, 200, 1)) > 0.9


def test_without_a_target_emoji_are_told_apart_by_their_names(folder):
    detector = NoveltyDetector(**quick(folder, 5)).fit(posts(["😀 😀 😀"], 200, 0)[0])
    usual = detector.assess(posts(["😀 😀 😀"], 100, 1)[0])
    strange = detector.assess(posts(["😡 😡 😡"], 100, 1)[0])
    assert usual.is_ood.mean() < 0.15
    assert strange.is_ood.mean() > 0.8


def test_what_follows_a_long_opening_is_read(folder):
    def letters(count, seed, topics):
        return ["the rain and the sun " * 4 + text for text in texts(count, seed, topics)[0]]

    detector = NoveltyDetector(**quick(folder, 5)).fit(letters(200, 0, ["food"]))
    assert detector.assess(letters(100, 1, ["food"])).is_ood.mean() < 0.15
    assert detector.assess(letters(100, 1, ["sea"])).is_ood.mean() > 0.9


def test_pieces_cover_a_text_and_of_a_vast_one_both_ends():
    assert pieces_of("abcdefg", 3, 9) == ["ab", "cde", "fg"]
    assert pieces_of("abcdefghij", 2, 3) == ["ab", "ef", "ij"]
    assert pieces_of("", 2, 3) == [""]


def test_a_model_of_format_2_still_reads_only_the_opening():
    model = demur.load(FORMATS / "2" / "novelty-text.demur", network=Pretrained(SENTENCES))
    opening = "the rain and fee " * 4
    scores = model.ood_score([opening, opening + "my loan " * 9, "my loan"])
    assert scores[0] == scores[1] != scores[2]


def test_no_text_is_scored_by_a_regression_that_saw_it():
    """The targets are noise. Each text has words that only four others share."""
    rng = np.random.default_rng(0)
    words = [rng.permutation(400) // 5 for _ in range(6)]
    old = [" ".join(f"{i}x{own[row]}" for i, own in enumerate(words)) for row in range(400)]
    noise = rng.normal(size=400)
    has_sign = rng.random(400) < 0.5
    old = [text + " !" * sign for text, sign in zip(old, has_sign.tolist(), strict=True)]
    scores = NGramModel.fit(old, (noise + 2 * has_sign)[:, None], 1).scores(old)[:, 0]
    assert np.corrcoef(scores, has_sign)[0, 1] > 0.8
    assert np.corrcoef(scores, noise)[0, 1] < 0.15


def test_the_file_knows_no_n_gram_that_under_five_rows_have(folder, tmp_path):
    old, topics = texts(200)
    old = [text + " zyxqj" * 9 * (row < 4) + " vwkmp" * (row > 150) for row, text in enumerate(old)]
    EnsembleClassifier(**quick(folder, 2)).fit(old, topics).save(tmp_path / "m")
    [block] = read_tree(tmp_path / "m", "model")["model"]["encoder"]["blocks"]
    known = block["columns"][0]["ngrams"]["hashes"]
    rare, common = map(torch.from_numpy, ngrams._ngrams(["zyxqj", "vwkmp"]))
    assert torch.isin(common, known).all()
    assert not torch.isin(rare, known).any()


def test_embeddings_that_say_nothing_get_more_noise_than_those_that_tell(folder, monkeypatch):
    spaces = []

    def noted(*args):
        spaces.append(text_defaults.text_space(*args))
        return spaces[-1]

    monkeypatch.setattr("demur.fitting.tables.text_space", noted)
    old = texts(400)[0]
    model = EnsembleRegressor(**quick(folder, 2)).fit(old, np.random.default_rng(1).random(400))
    model.fit(old, model.model_.encode(old)[torch.arange(400)][:, 0])
    assert spaces[0].jitter[0] > 2 * spaces[-1].jitter[0]
    assert spaces[0].jitter[-1] == 0


def german(count, seed, words=GERMAN[:4]):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words, 8)) for _ in range(count)]


def test_texts_that_are_not_english_get_an_encoder_for_their_language(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(text_defaults, "DEFAULT_SOURCE", str(folder))
    monkeypatch.setattr(text_defaults, "MULTILINGUAL", str(other := tmp_path / "other"))
    detector = NoveltyDetector(**quick(Pretrained.source, 5))
    assert f"Text is embedded by {folder}." in detector.fit(texts(60)[0]).notes_
    with pytest.raises(InputError, match=r"do not look like English.*--network"):
        detector.fit(german(200, 0))

    write_encoder(other, more_words=GERMAN)
    assert f"Text is embedded by {other}." in detector.fit(german(200, 0)).notes_
    assert detector.assess(german(50, 1, GERMAN[4:])).is_ood.mean() > 0.9


def test_an_encoder_that_takes_all_words_for_the_same_is_refused(folder):
    with pytest.raises(InputError, match="cannot read 100% of the words"):
        NoveltyDetector(**quick(folder)).fit(german(60, 0, GERMAN[4:]))


@pytest.mark.parametrize(
    "y",
    [np.arange(120) % 21, np.r_[np.zeros(119), 1e300], np.arange(120) < 1],
    ids=["many classes", "an absurd number", "a lone class"],
)
@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
def test_odd_targets_and_blank_texts(y, folder):
    old = [None if row % 3 else text for row, text in enumerate(texts(120)[0])]
    kind = EnsembleRegressor if y.dtype == float else EnsembleClassifier
    model = kind(**quick(folder, 2)).fit(old, y + np.arange(120) if y.dtype == float else y)
    assert np.isfinite(model.ood_score([None, "\x01", old[0]])).all()

"""Text: intents with queries that are out of scope, reviews, and posts with emoji."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from catboost import CatBoostRegressor
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import demur
from benchmarks.alarms.novelty import auroc, neighbours
from demur.columns.text import cell_text
from demur.encoding.pretrained.sentences import (
    DEFAULT_SOURCE,
    SentenceEncoder,
    TextEmbedder,
    load_text_model,
)

TEXTS = ["Title", "Review Text"]
CLOTHING_ROWS = {"validation": (6000, 8000), "test": (8000, 12_000)}
"""Where the training rows end, and where the tested ones do."""
FACES = {"glad": "😀😍👍🎉😊🥰😎💯🙌✨😂🤩", "cross": "😡😢👎🤮😠😭💔😤🙄😞🤬😩"}


def embed(texts: pd.Series) -> np.ndarray:
    """demur's own embeddings, with zeros for a blank."""
    codes, different = pd.factorize(texts.map(cell_text, na_action="ignore"))
    cpu = torch.device("cpu")
    model = load_text_model(DEFAULT_SOURCE, None, cpu)
    embedder = TextEmbedder.of(SentenceEncoder(model, model.own_reading()), True, cpu)
    return embedder.embed(list(different))[codes] * (codes >= 0)[:, None]


def tf_idf_features() -> dict:
    """The usual features, and stronger ones. A symbol counts as a word."""
    words = TfidfVectorizer(
        token_pattern=r"\w+|\S", ngram_range=(1, 2), min_df=2, sublinear_tf=True
    )
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=5, sublinear_tf=True)
    return {"TF-IDF of words": words, "TF-IDF of words and characters": make_union(words, runs)}


def _detection(ordinary, strange) -> dict:
    """`caught` is at exactly 5% false alarms on the tested rows, as papers report it."""
    caught = np.mean(strange > np.quantile(ordinary, 0.95))
    return {"auroc": auroc(ordinary, strange), "caught": float(caught)}


def _intents(
    train: pd.DataFrame, test: pd.DataFrame, strange: pd.DataFrame, seed: int, spare=None
) -> dict:
    model = demur.EnsembleClassifier(random_state=seed).fit(train[["text"]], train.intent)
    ordinary, others = model.assess(test), model.assess(strange)
    found = {
        "demur": {
            "accuracy": float((ordinary.prediction == test.intent).mean()),
            **_detection(ordinary.ood_score, others.ood_score),
            "false_alarms": float(ordinary.is_ood.mean()),
            "flagged": float(others.is_ood.mean()),
        }
    }
    if spare is not None:
        model.calibrate(spare, spare.intent)
        found["demur, calibrated on the validation split"] = {
            "false_alarms": float(model.assess(test).is_ood.mean()),
            "flagged": float(model.assess(strange).is_ood.mean()),
        }
    x, x_test, x_strange = (embed(part.text) for part in (train, test, strange))
    linear = LogisticRegression(C=30, max_iter=300).fit(x, train.intent)
    doubt = (-linear.predict_proba(rows).max(1) for rows in (x_test, x_strange))
    found["logistic regression, maximum softmax"] = {
        "accuracy": linear.score(x_test, test.intent),
        **_detection(*doubt),
    }
    for who, k in (("1 neighbour", 1), ("5 neighbours", 5)):
        found[who] = _detection(*map(neighbours(x, k), (x_test, x_strange)))
    return found


def clinc_split(data: Path, name: str) -> tuple[pd.DataFrame, ...]:
    rows = pd.read_csv(data / "text" / "clinc150.csv.gz")
    is_known, is_tested = rows.intent != "oos", rows.split == name.removesuffix("idation")
    return (
        rows[is_known & (rows.split == "train")],
        rows[is_known & is_tested],
        rows[~is_known & is_tested],
    )


def clinc(data: Path, name: str, seed: int) -> dict:
    spare = clinc_split(data, "validation")[1] if name == "test" else None
    return _intents(*clinc_split(data, name), seed, spare)


def banking(data: Path, name: str, seed: int) -> dict:
    rows = pd.read_csv(data / "text" / f"{name}.csv").rename(columns={"category": "intent"})
    intents = np.random.default_rng(seed).permutation(np.unique(rows.intent))
    is_known, is_tested = ~rows.intent.isin(intents[: len(intents) // 4]), rows.split == "test"
    parts = is_known & ~is_tested, is_known & is_tested, ~is_known & is_tested
    return _intents(*(rows[part] for part in parts), seed)


def clothing_split(data: Path, name: str):
    rows = pd.read_csv(data / "text" / "clothing_reviews.csv.gz").sample(frac=1, random_state=0)
    (middle, end), y = CLOTHING_ROWS[name], rows.pop("Rating")
    X = rows.drop(columns="Clothing ID")
    return X[:middle], y[:middle], X[middle:end], y[middle:end]


def clothing(data: Path, name: str, seed: int) -> dict:
    X, y, X_test, y_test = clothing_split(data, name)
    model = demur.EnsembleRegressor(columns=dict.fromkeys(TEXTS, "text"), random_state=seed)
    result = model.fit(X, y).assess(X_test)
    others, others_test = (rows.drop(columns=TEXTS).fillna("missing") for rows in (X, X_test))
    n_train = len(X) - len(X) // 8
    booster = CatBoostRegressor(
        cat_features=list(others.select_dtypes(exclude="number")),
        early_stopping_rounds=50,
        random_seed=seed,
        thread_count=1,
        allow_writing_files=False,
        verbose=False,
    ).fit(others[:n_train], y[:n_train], eval_set=(others[n_train:], y[n_train:]))
    x, x_test = (np.hstack([embed(rows[column]) for column in TEXTS]) for rows in (X, X_test))
    predictions = {
        "demur": result.prediction,
        "CatBoost on the other columns": booster.predict(others_test),
        "ridge regression on the embeddings": RidgeCV(np.geomspace(0.01, 100, 9))
        .fit(x, y)
        .predict(x_test),
    }
    for who, features in tf_idf_features().items():
        columns = make_column_transformer(
            *((features, name) for name in TEXTS),
            (StandardScaler(), list(others.select_dtypes("number"))),
            (OneHotEncoder(handle_unknown="ignore"), list(others.select_dtypes(exclude="number"))),
        )
        ridge = GridSearchCV(Ridge(), {"alpha": [1, 3, 10, 30]}, cv=3)
        ridge.fit(columns.fit_transform(X.fillna("")), y)
        predictions[f"{who}, ridge regression"] = ridge.predict(
            columns.transform(X_test.fillna(""))
        )
    found = {who: {"rmse": root_mean_squared_error(y_test, p)} for who, p in predictions.items()}
    found["demur"]["coverage"] = float(y_test.between(result.lower, result.upper).mean())
    found["demur"]["false_alarms"] = float(result.is_ood.mean())
    return found


def _two_classes(texts: pd.Series, y: pd.Series, is_tested: pd.Series, seed: int) -> dict:
    """The peers choose their penalty by cross-validation on the training rows."""
    old, new = texts[~is_tested], texts[is_tested]
    model = demur.EnsembleClassifier(random_state=seed).fit(old, y[~is_tested])
    probabilities = {"demur": model.predict_proba(new)}
    inputs = {"embeddings": (embed(old), embed(new))}
    for who, features in tf_idf_features().items():
        inputs[who] = features.fit_transform(old), features.transform(new)
    for who, (x, x_new) in inputs.items():
        linear = LogisticRegression(solver="liblinear")
        search = GridSearchCV(linear, {"C": [1, 3, 10, 30]}, scoring="neg_log_loss", cv=3)
        search.fit(x, y[~is_tested])
        probabilities[f"{who}, logistic regression"] = search.predict_proba(x_new)
    truth = y[is_tested].to_numpy()
    return {
        who: {
            "auroc": auroc(p[~truth, 1], p[truth, 1]),
            "accuracy": float(np.mean((p[:, 1] > 0.5) == truth)),
        }
        for who, p in probabilities.items()
    }


def food_split(data: Path, name: str) -> tuple[pd.Series, pd.Series, pd.Series]:
    """The texts, whether each gave five stars, and which are tested."""
    rows = pd.read_csv(data / "text" / "fine_foods.csv.gz")
    is_tested = rows.split == "test"
    if name == "validation":
        rows = rows[~is_tested]
        is_tested = pd.Series(rows.index % 4 == 0, rows.index)
    return rows.review, rows.score == "great", is_tested


def food(data: Path, name: str, seed: int) -> dict:
    return _two_classes(*food_split(data, name), seed)


def emoji(data: Path, name: str, seed: int) -> dict:
    """Made-up posts: real queries, each with one emoji that alone tells its mood."""
    rng = np.random.default_rng([seed, name == "test"])
    queries = clinc_split(data, name)[0].text.sample(1000, random_state=rng)
    moods = pd.Series(rng.choice(list(FACES), len(queries)), queries.index)
    posts = queries + " " + moods.map(lambda mood: rng.choice(list(FACES[mood])))
    is_tested = pd.Series(np.arange(len(posts)) >= 500, posts.index)
    return _two_classes(posts, moods == "glad", is_tested, seed)

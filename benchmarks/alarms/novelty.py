"""`NoveltyDetector` on ADBench, and on good photos of one class."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

import demur

MAX_TRAINING_ROWS, MAX_TESTED_ROWS = 10_000, 5000
"""Of the tested rows, so many normal ones and as many anomalies."""

PHOTO_CLASSES = {str(code): code >= 10 for code in range(30)}
N_PHOTOS, N_OTHER_PHOTOS = 200, 500


def auroc(ordinary, strange) -> float:
    truth = np.repeat([0, 1], [len(ordinary), len(strange)])
    return float(roc_auc_score(truth, np.r_[ordinary, strange]))


def neighbours(stored, k: int):
    search = NearestNeighbors(n_neighbors=k).fit(stored)
    return lambda rows: search.kneighbors(rows)[0].mean(1)


def adbench_sets(data: Path) -> dict[str, bool]:
    names = sorted(path.stem for path in (data / "anomaly").glob("*.npz"))
    return {name: int(name.partition("_")[0]) % 2 == 0 for name in names}


def adbench_split(data: Path, name: str, seed: int):
    """The published protocol, and then the caps."""
    arrays, rng = np.load(data / "anomaly" / f"{name}.npz"), np.random.default_rng(seed)
    X, y = arrays["X"], arrays["y"]
    train, test = train_test_split(X[y == 0], test_size=0.5, random_state=seed, stratify=y[y == 0])
    anomalies = rng.permutation(X[y == 1])
    return train[:MAX_TRAINING_ROWS], test[:MAX_TESTED_ROWS], anomalies[:MAX_TESTED_ROWS]


def ours(train, test, strange, seed: int) -> tuple[dict, demur.NoveltyDetector]:
    """With the ablation: the energy's weight set to zero, and the energy alone."""
    detector = demur.NoveltyDetector(random_state=seed).fit(train)
    model = detector.model_
    both = np.concatenate([test, strange])
    is_kept = torch.tensor([signal.name != "epds" for signal in model.detector.signals])
    weights = model.detector.fusion.weights * is_kept
    fusion = replace(model.detector.fusion, weights=weights / weights.sum())
    ablated = replace(model, detector=replace(model.detector, fusion=fusion))
    encoded = model.encode(both)
    scores = {
        "demur": model.score_rows(encoded)[1].numpy(),
        "demur without the energy": ablated.score_rows(encoded)[1].numpy(),
        "the energy alone": detector.ood_score(both, "epds"),
    }
    found = {who: {"auroc": auroc(*np.split(own, [len(test)]))} for who, own in scores.items()}
    flagged = -scores["demur"][: len(test)] < detector.offset_
    found["demur"]["false_alarms"] = float(flagged.mean())
    return found, detector


def adbench(data: Path, name: str, seed: int) -> dict:
    train, test, anomalies = adbench_split(data, name, seed)
    found = ours(train, test, anomalies, seed)[0]
    train, test, anomalies = map(StandardScaler().fit(train).transform, (train, test, anomalies))
    forest = IsolationForest(random_state=seed).fit(train)
    peers = {
        "5 neighbours": neighbours(train, 5),
        "Isolation Forest": lambda x: -forest.score_samples(x),
    }
    return found | {who: {"auroc": auroc(f(test), f(anomalies))} for who, f in peers.items()}


def photo_split(data: Path, name: str):
    """Photos of one class of CIFAR-100, more of them, and those of all other classes."""
    train, test = (np.load(data / "cifar" / f"cifar100_{part}.npz") for part in ("train", "test"))
    x, is_own = test["x"], test["y"] == int(name)
    return train["x"][train["y"] == int(name)][:N_PHOTOS], x[is_own], x[~is_own][:N_OTHER_PHOTOS]


def photos(data: Path, name: str, seed: int) -> dict:
    parts = photo_split(data, name)
    found, detector = ours(*parts, seed)
    train, test, others = (normalize(detector.model_.encode(x).resized.embeddings) for x in parts)
    peers = {"1 neighbour": neighbours(train, 1), "5 neighbours": neighbours(train, 5)}
    return found | {who: {"auroc": auroc(f(test), f(others))} for who, f in peers.items()}

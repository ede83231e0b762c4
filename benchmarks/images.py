"""demur's defaults on images, beside peers that get the same data.

    python benchmarks/images.py fashion --data DIR      # the CNN on Fashion-MNIST arrays
    python benchmarks/images.py pretrained --data DIR   # a folder of 2,000 CIFAR-100 images

DIR holds images/{mnist,kmnist,omniglot}_test.npz and cifar/{cifar100_train,cifar100_test,
cifar10_test}.npz, each with x and y. No fit sees test images or outliers.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import demur
from demur.tasks.metrics import nll
from demur.trust.metrics import auroc

FASHION = Path("/usr/share/datasets/fashion-mnist")
N_CLASSES, N_TRAIN, N_OUTLIERS = 20, 100, 500


def load(data, name):
    with np.load(data / f"{name}.npz") as arrays:
        return arrays["x"], arrays["y"]


def timed_fit(model, X, y, **options):
    started = time.process_time()
    model.fit(X, y, **options)
    print(f"Fitted in {time.process_time() - started:.0f} CPU seconds.")
    return model


def fashion(arguments):
    X, y = demur.read_images(arguments.fashion / "train-images-idx3-ubyte.gz")
    test = demur.read_images(arguments.fashion / "t10k-images-idx3-ubyte.gz")
    names = ("mnist", "kmnist", "omniglot")
    outliers = {name: load(arguments.data, f"images/{name}_test")[0] for name in names}
    model = timed_fit(demur.EnsembleClassifier(random_state=arguments.seed, verbose=True), X, y)
    print(pd.Series(dict(demur.evaluate(model, *test, outliers=outliers))).round(4).to_string())


def cifar_task(data, seed):
    """20 classes that the seed chooses: training and test images, and two sets of outliers."""
    (x, y), (test_x, test_y) = (load(data, f"cifar/cifar100_{part}") for part in ("train", "test"))
    classes = np.sort(np.random.default_rng(seed).permutation(100)[:N_CLASSES])
    train = np.concatenate([np.flatnonzero(y == label)[:N_TRAIN] for label in classes])
    known = np.isin(test_y, classes)
    outliers = {
        "other classes": test_x[~known][:N_OUTLIERS],
        "CIFAR-10": load(data, "cifar/cifar10_test")[0][:N_OUTLIERS],
    }
    return (x[train], y[train]), (test_x[known], test_y[known]), outliers


def write_folder(folder, x, y):
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        (folder / f"{label:02}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{label:02}" / f"{number:04}.png")


def pretrained(arguments):
    (x, y), (test_x, test_y), outliers = cifar_task(arguments.data, arguments.seed)
    model = demur.EnsembleClassifier(
        network=arguments.network, random_state=arguments.seed, verbose=True
    )
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), x, y)
        timed_fit(model, *demur.read_images(folder))
    codes, sets = np.searchsorted(np.unique(y), test_y), [test_x, *outliers.values()]
    train, *embedded = (
        model.model_.encoder.encode(s).resized.embeddings.numpy() for s in [x, *sets]
    )

    def row(probabilities, scores):
        figures = dict(zip(outliers, (100 * auroc(scores[0], s) for s in scores[1:]), strict=True))
        if probabilities is None:
            return figures
        accuracy = 100 * (probabilities.argmax(1) == codes).mean()
        return {"accuracy": accuracy, "NLL": nll(probabilities, codes), **figures}

    rows = {"demur": row(model.predict_proba(test_x), [model.ood_score(s) for s in sets])}
    rows["demur, EPDS alone"] = row(None, [model.ood_score(s, "epds") for s in sets])
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    tuned = GridSearchCV(logistic, {"logisticregression__C": np.logspace(-3, 1, 5)})
    for name, peer in {"default": logistic, "cross-validated": tuned}.items():
        probabilities = [peer.fit(train, y).predict_proba(embedded[0])]
        probabilities += [peer.predict_proba(part) for part in embedded[1:]]
        scores = [-part.max(1) for part in probabilities]
        rows[f"logistic regression, {name}; maximum softmax"] = row(probabilities[0], scores)
    neighbours = NearestNeighbors().fit(normalize(train))
    for k in (1, 5):
        scores = [neighbours.kneighbors(normalize(part), k)[0].mean(1) for part in embedded]
        rows[f"{k} nearest neighbour(s), cosine"] = row(None, scores)
    print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("benchmark", choices=["fashion", "pretrained"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--fashion", type=Path, default=FASHION, help="The folder of IDX files.")
    parser.add_argument("--network", default="auto", help="For pretrained: another encoder.")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    {"fashion": fashion, "pretrained": pretrained}[chosen.benchmark](chosen)

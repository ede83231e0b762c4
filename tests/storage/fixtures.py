"""The saved files of each format version, and the fits that wrote them.

`python -m tests.storage.fixtures` adds the files that the current version lacks. It uses public
names alone, so it also runs on a checkout of a release. A released file is never written again.
"""

import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import demur
from demur.nn import Trainer
from demur.tensorfile import FORMAT_VERSION

DATA = Path(__file__).parents[1] / "data"
FORMATS = DATA / "formats"
ENCODER, SENTENCES = FORMATS / "encoder", FORMATS / "sentences"
SINCE = dict.fromkeys(("novelty", "guard", "guard-columns", "text"), 2)
"""The first format version of the cases that version 1 lacks."""

TINY = {"n_members": 2, "max_steps": 30, "max_stored_rows": 30, "random_state": 0}
TABLE = {"network": demur.MLP((6,), bins=3, axes=((0.5, 1.0, -2.0),)), **TINY}
UNFINISHED = {
    "regressor": "run",
    "dates": "run-dates",
    "images": "run-images",
    "shared-head": "run-shared-head",
}
"""The folder of the checkpoint that each of these fits left halfway."""


class Case(NamedTuple):
    estimator: Any
    X: Any
    y: Any
    new: Any


def weigh(rows):
    return 50.0 * rows.flipper_length_mm - 5800


def cases(encoder=ENCODER, sentences=SENTENCES):
    penguins = pd.read_csv(DATA / "penguins.csv").dropna(subset="body_mass_g")[::3]
    new = penguins[::12].reset_index(drop=True)
    new.loc[1, "island"], new.loc[2, "bill_depth_mm"] = "Anvers", 170.0
    mass = penguins.drop(columns="body_mass_g"), penguins.body_mass_g
    species = penguins.drop(columns="species"), penguins.species

    def dated(rows, start):
        """With a date in no order, and one that only rises."""
        days, first = np.arange(len(rows)), pd.Timestamp(start)
        hatched = (first + pd.to_timedelta(days * 37 % 400, "D")).strftime("%d/%m/%Y")
        return rows.assign(hatched=hatched, weighed=first + pd.to_timedelta(days, "D"))

    labels = np.arange(80) % 2
    pixels = np.arange(80 * 64).reshape(80, 8, 8) ** 2 % 101 + 99 * labels[:, None, None]
    images = pixels.astype("u1"), labels, 255 - pixels[:6].astype("u1")
    cnn = demur.CNN(channels=2, features=4)
    pretrained = demur.Pretrained(str(encoder), size=16, hidden=(4,), cache=False)
    regressor, classifier = demur.EnsembleRegressor, demur.EnsembleClassifier
    found = {
        "regressor": Case(regressor(**TABLE), *mass, new),
        "classifier": Case(classifier(**TABLE), *species, new),
        "dates": Case(regressor(**TABLE), dated(mass[0], "2008"), mass[1], dated(new, "2009")),
        "no-rows": Case(classifier(**TABLE | {"max_stored_rows": 0}), *species, new),
        "shared-head": Case(regressor("feature-wgd", **TABLE), *mass, new),
        "images": Case(classifier(network=cnn, **TINY), *images),
        "pretrained": Case(classifier(network=pretrained, **TINY), *images),
    }
    if FORMAT_VERSION < 2:
        return found

    def with_guess(rows):
        return rows.assign(guess=np.where(rows.bill_length_mm > 44, "Gentoo", "Adelie"))

    def with_note(rows):
        return rows.assign(note=np.resize(["rain and wind", "the sun", "my loan fee"], len(rows)))

    guard = {"max_stored_rows": 30, "random_state": 0}
    reader = demur.Pretrained(str(sentences), hidden=(4,), cache=False)
    text = regressor(network=reader, columns={"note": "text"}, **TINY)
    return found | {
        "novelty": Case(demur.NoveltyDetector(**TABLE), penguins, None, new),
        "guard": Case(demur.Guard(weigh, prefit=True, **guard), *mass, new),
        "guard-columns": Case(
            demur.Guard(predictions="guess", **guard),
            with_guess(species[0]),
            species[1],
            with_guess(new),
        ),
        "text": Case(text, with_note(mass[0]), mass[1], with_note(new)),
    }


def results(model, new):
    levels = {} if hasattr(model, "score_samples") else {"coverage": 0.8}
    return model.assess(new, false_alarm_rate=0.2, **levels)


def _leave_unfinished(case, folder):
    take_step = Trainer.take_step

    def until_halfway(trainer):
        if trainer.step == 20:
            raise InterruptedError
        return take_step(trainer)

    with mock.patch.object(Trainer, "take_step", until_halfway):
        try:
            case.estimator.fit(case.X, case.y, checkpoint=folder, checkpoint_every=15)
        except InterruptedError:
            return


def write_missing(folder):
    # A model records where its encoder was, which should not be a path of the writer's own.
    copies = (
        shutil.copytree(e, Path(tempfile.gettempdir(), e.name), dirs_exist_ok=True)
        for e in (ENCODER, SENTENCES)
    )
    for name, case in cases(*copies).items():
        if not (folder / f"{name}.demur").exists():
            case.estimator.fit(case.X, case.y).save(folder / f"{name}.demur")
            found = results(case.estimator, case.new)
            found.to_json(folder / f"{name}.json", orient="records", double_precision=15)
        if name in UNFINISHED and not (folder / UNFINISHED[name]).exists():
            _leave_unfinished(case, folder / UNFINISHED[name])


if __name__ == "__main__":
    warnings.simplefilter("ignore", demur.DemurWarning)
    write_missing(FORMATS / str(FORMAT_VERSION))

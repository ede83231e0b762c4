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
ENCODER = FORMATS / "encoder"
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


def cases(encoder=ENCODER):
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
    return {
        "regressor": Case(regressor(**TABLE), *mass, new),
        "classifier": Case(classifier(**TABLE), *species, new),
        "dates": Case(regressor(**TABLE), dated(mass[0], "2008"), mass[1], dated(new, "2009")),
        "no-rows": Case(classifier(**TABLE | {"max_stored_rows": 0}), *species, new),
        "shared-head": Case(regressor("feature-wgd", **TABLE), *mass, new),
        "images": Case(classifier(network=cnn, **TINY), *images),
        "pretrained": Case(classifier(network=pretrained, **TINY), *images),
    }


def results(model, new):
    return model.assess(new, false_alarm_rate=0.2, coverage=0.8)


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
    encoder = shutil.copytree(ENCODER, Path(tempfile.gettempdir(), "encoder"), dirs_exist_ok=True)
    for name, case in cases(encoder).items():
        if not (folder / f"{name}.demur").exists():
            case.estimator.fit(case.X, case.y).save(folder / f"{name}.demur")
            found = results(case.estimator, case.new)
            found.to_json(folder / f"{name}.json", orient="records", double_precision=15)
        if name in UNFINISHED and not (folder / UNFINISHED[name]).exists():
            _leave_unfinished(case, folder / UNFINISHED[name])


if __name__ == "__main__":
    warnings.simplefilter("ignore", demur.DemurWarning)
    write_missing(FORMATS / str(FORMAT_VERSION))

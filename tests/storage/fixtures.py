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
from tests.samples import shops

DATA = Path(__file__).parents[1] / "data"
FORMATS = DATA / "formats"
ENCODER, SENTENCES = FORMATS / "encoder", FORMATS / "sentences"

TINY = {"n_members": 2, "max_steps": 30, "max_stored_rows": 30, "random_state": 0}
TINY_MLP = {"network": demur.MLP((6,)), **TINY}
TABLE = {"network": demur.MLP((6,), bins=3, axes=((0.5, 1.0, -2.0),)), **TINY}
UNFINISHED = {
    "regressor": "run",
    "dates": "run-dates",
    "images": "run-images",
    "shared-head": "run-shared-head",
    "pretrained": "run-pretrained",
    "novelty": "run-novelty",
    "text": "run-text",
    "groups": "run-groups",
    "time": "run-time",
    "weights": "run-weights",
}
"""The folder of the checkpoint that each of these fits left halfway."""


class Case(NamedTuple):
    estimator: Any
    X: Any
    y: Any
    new: Any
    facts: dict = {}  # noqa: RUF012
    """More arguments of `fit`."""
    outcomes: tuple = ()
    """The arguments of an `update` after the fit."""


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
    only_text = demur.NoveltyDetector(network=reader, **TINY)
    notes = [f"the {a} and {b}" for a in ("rain", "sun", "wind") for b in ("loan", "fee")] * 12

    def as_written(rows):
        lengths = rows.flipper_length_mm
        return rows.assign(
            price=lengths.map("${:.2f}".format),
            share=(lengths / 3).map("{:.1f}%".format),
            seen=(lengths % 24).map("{:.0f}:30".format),
        )

    nests = {"groups": np.arange(len(penguins)) // 2}
    weights = {"sample_weight": 1 + np.arange(len(penguins)) % 3}
    days, later = dated(mass[0], "2008"), dated(new, "2009")
    outcomes = (dated(mass[0][:40], "2008-06"), mass[1][:40] + 100)
    by_time = {"time": "weighed"}
    known_inputs = {"reference": mass[0].assign(bill_length_mm=mass[0].bill_length_mm + 0.5)}
    balanced = classifier(class_weight="balanced", **TABLE)
    if FORMAT_VERSION >= 3:
        fine = demur.Pretrained(str(encoder), size=96, hidden=(4,), cache=False)
        detector = demur.NoveltyDetector(network=fine, **TINY | {"max_stored_rows": 0})
        found["defects"] = Case(detector, images[0][:20], None, images[2])
        sales, sold = shops(3)
        by_shop = {"time": "week", "series": "shop"}
        next_week = (sales[180:183], sold[180:183])
        found["series"] = Case(
            regressor(**TINY_MLP),
            sales[:180],
            sold[:180],
            sales[183:192].reset_index(drop=True),
            by_shop,
            next_week,
        )
    return found | {
        "amounts": Case(regressor(**TINY_MLP), as_written(mass[0]), mass[1], as_written(new)),
        "groups": Case(classifier(**TABLE), *species, new, nests),
        "time": Case(regressor(**TABLE), days, mass[1], later, by_time),
        "updated": Case(regressor(**TABLE), days, mass[1], later, by_time, outcomes),
        "weights": Case(balanced, *species, new, weights),
        "guard-reference": Case(demur.Guard(weigh, prefit=True, **guard), *mass, new, known_inputs),
        "novelty-images": Case(
            demur.NoveltyDetector(network=cnn, **TINY), images[0], None, images[2]
        ),
        "novelty-text": Case(only_text, notes, None, ["the rain and fee", "my loan"]),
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


def fitted(case):
    model = case.estimator.fit(case.X, case.y, **case.facts)
    return model.update(*case.outcomes) if case.outcomes else model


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
            case.estimator.fit(case.X, case.y, checkpoint=folder, checkpoint_every=15, **case.facts)
        except InterruptedError:
            return


def copied_encoders():
    """A file records where its encoder was, which should not be a path of the writer's own."""
    folder = Path(tempfile.gettempdir())
    return [shutil.copytree(e, folder / e.name, dirs_exist_ok=True) for e in (ENCODER, SENTENCES)]


def write_missing(folder):
    for name, case in cases(*copied_encoders()).items():
        if not (folder / f"{name}.demur").exists():
            fitted(case).save(folder / f"{name}.demur")
            found = results(case.estimator, case.new)
            found.to_json(folder / f"{name}.json", orient="records", double_precision=15)
        if name in UNFINISHED and not (folder / UNFINISHED[name]).exists():
            _leave_unfinished(case, folder / UNFINISHED[name])


if __name__ == "__main__":
    warnings.simplefilter("ignore", demur.DemurWarning)
    write_missing(FORMATS / str(FORMAT_VERSION))

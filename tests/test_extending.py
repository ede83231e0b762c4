"""The steps of docs/architecture.md, followed from outside the package."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import demur
from demur.cli import main
from demur.data.building import Arguments
from demur.encoding.table.block import Block
from demur.encoding.table.encoder import BLOCKS
from demur.estimators.base import Estimator
from demur.estimators.loading import ESTIMATORS
from demur.fitting.job import Trained
from demur.predictors.base import Predictor
from demur.storage.model_file import PREDICTORS
from demur.tasks.prediction import Prediction
from demur.tasks.target import REGRESSION
from demur.trust.signals import SIGNALS
from demur.trust.signals.base import Signal
from demur.trust.signals.weights import WEIGHTS
from tests.info import facts
from tests.samples import SMALL, mixed_table


class Bearings(Block):
    """Degrees, so that 359 is next to 1."""

    kind, weight = "bearing", 2.0

    def __init__(self, names):
        self.names, self.column_ids = names, np.tile(np.arange(len(names)), 2)
        self.ranges = np.outer([-1.0, 1.0], np.ones(len(self.column_ids)))

    @classmethod
    def fit(cls, schema, names, cells, rows):
        return cls(names)

    def to_tree(self):
        return {"names": self.names}

    @classmethod
    def from_tree(cls, tree, schema):
        return cls(tree["names"])

    def encode(self, cells, rows):
        angles = np.radians([cells.others[name].to_numpy(float)[rows] for name in self.names]).T
        return np.hstack([np.sin(angles), np.cos(angles)])

    def decode(self, x):
        return dict(zip(self.names, torch.atan2(*x.chunk(2, 1)).rad2deg().T.numpy(), strict=True))

    def phrases(self, cells, rows, column, similar):
        name = self.names[column]
        return [f"{name} points to {angle:.0f}°" for angle in cells.others[name][rows]]


def winds(n_rows, seed):
    rng = np.random.default_rng(seed)
    wind, speed = rng.normal(0, 20, n_rows), rng.normal(size=n_rows)
    X = pd.DataFrame({"wind": wind % 360, "speed": speed, "site": rng.choice(["a", "b"], n_rows)})
    return X, wind / 20 + speed + rng.normal(0, 0.1, n_rows)


def test_a_new_column_block_trains_explains_drifts_and_is_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(BLOCKS, Bearings.kind, Bearings)
    model = demur.EnsembleRegressor(columns={"wind": "bearing"}, max_steps=150, **SMALL)
    model.fit(*winds(500, 0)).save(tmp_path / "m")
    model, (X, y) = demur.load(tmp_path / "m"), winds(200, 1)
    assert model.score(X, y) > 0.9
    np.testing.assert_allclose(
        model.predict(X.assign(wind=X.wind + 720)), model.predict(X), atol=1e-4
    )
    turned = X.assign(wind=180.0)
    assert model.assess(turned).reason.str.startswith("wind points to 180°").all()
    assert (demur.explain(model, turned).idxmax(axis=1) == "wind").all()
    assert "wind" in demur.drift(model, turned).columns.query("p_value < 0.01").column.tolist()
    assert list(model.sample(3)) == list(X)
    turned.to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", *(str(tmp_path / name) for name in ("m", "new.csv"))]) == 0
    with pytest.raises(demur.InputError, match='bearing column "wind"'):
        demur.export_onnx(model, tmp_path / "m.onnx")


@dataclass
class LeastSquares(Predictor):
    name = "least-squares"
    weights: torch.Tensor

    def predict(self, chunk):
        mean = chunk.x.double() @ self.weights
        return Prediction(mean, aleatoric=torch.ones_like(mean), epistemic=torch.zeros_like(mean))

    def to_tree(self):
        return {"weights": self.weights}

    @classmethod
    def from_tree(cls, tree, encoder, target, code, device):
        return cls(tree["weights"])


class LeastSquaresRegressor(Estimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        def train(job):
            x = job.encoded[job.training.index]
            y = job.training.encode_targets(job.target)
            return Trained(LeastSquares(torch.linalg.pinv(x.double()) @ y))

        return self._fit(Arguments(X, y), REGRESSION, train)


def test_a_new_predictor_gets_intervals_alarms_reasons_and_reports(monkeypatch, tmp_path):
    monkeypatch.setitem(PREDICTORS, LeastSquares.name, LeastSquares)
    monkeypatch.setitem(ESTIMATORS, (LeastSquares.name, REGRESSION), LeastSquaresRegressor)
    LeastSquaresRegressor(random_state=0).fit(*mixed_table(3000)).save(tmp_path / "m")
    model, (X, y) = demur.load(tmp_path / "m"), mixed_table(2000, seed=1)
    strange = X.assign(pH=10 * X.pH)
    result = demur.evaluate(model, X, y, outliers=strange)
    assert result["rmse"] == pytest.approx(0.3, abs=0.02)
    assert result["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result["false_alarm_rate"] == pytest.approx(0.05, abs=0.03)
    assert model.assess(strange).reason.str.startswith("pH = ").all()
    assert demur.drift(model, strange).drifted
    demur.write_report(result, tmp_path / "report.html")
    assert main(["info", str(tmp_path / "m")]) == 0
    with pytest.raises(demur.InputError, match="needs an ensemble"):
        model.ood_score(X, "epds")


@dataclass(eq=False)
class Roundness(Signal):
    """A toy that sees what no distance can: a first column that has gained decimals."""

    name = "roundness"
    levels: torch.Tensor

    @classmethod
    def fit(cls, rows):
        return [cls(rows.points[:, 0].unique())]

    def score(self, seen):
        return (seen.chunk.points[:, :1] - self.levels).abs().amin(1).double()

    def to_tree(self):
        return {"levels": self.levels}

    @classmethod
    def from_tree(cls, tree, stored):
        return cls(tree["levels"])


@pytest.mark.parametrize("max_stored_rows", [0, 5000])
def test_a_new_signal_is_fitted_fused_saved_and_loaded(monkeypatch, tmp_path, max_stored_rows):
    def table(n_rows, seed):
        X, y = mixed_table(n_rows, seed)
        return X.assign(length=X.length.clip(45, 55).round()), y

    model = demur.EnsembleRegressor(max_steps=30, max_stored_rows=max_stored_rows, **SMALL)
    normal = table(300, 1)[0]
    unrounded = normal.assign(length=normal.length + 0.1)
    assert model.fit(*table(1000, 0)).assess(unrounded).is_ood.mean() < 0.15

    monkeypatch.setitem(SIGNALS, Roundness.name, Roundness)
    monkeypatch.setitem(WEIGHTS[REGRESSION]["table"], Roundness.name, 1.0)
    model.fit(*table(1000, 0)).save(tmp_path / "m")
    loaded = demur.load(tmp_path / "m")
    assert "roundness" in facts(loaded)["signals"]
    assert loaded.assess(unrounded).is_ood.all()
    assert loaded.assess(normal).is_ood.mean() < 0.1
    assert loaded.assess(unrounded).equals(model.assess(unrounded))

"""The steps of docs/architecture.md, followed from outside the package."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import demur
from demur.cli import main
from demur.encoding.table.block import Block
from demur.encoding.table.encoder import BLOCKS
from demur.estimators.base import Estimator
from demur.estimators.loading import ESTIMATORS
from demur.predictors.base import Predictor
from demur.storage.model_file import PREDICTORS
from demur.tasks import Prediction, Regression
from tests.samples import SMALL, mixed_table


class Bearings(Block):
    """Degrees, so that 359 is next to 1."""

    kind, weight = "bearing", 2.0

    def __init__(self, names):
        self.names, self.owners = names, np.tile(np.arange(len(names)), 2)
        self.ranges = np.outer([-1.0, 1.0], np.ones(len(self.owners)))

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
    def from_tree(cls, tree, encoder, task, code, device):
        return cls(tree["weights"])


class LeastSquaresRegressor(Estimator):
    task_type = Regression

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        def train(job):
            x, y = job.encoded[job.split.training.index], job.task.encode(job.split.training.y)
            return LeastSquares(torch.linalg.pinv(x.double()) @ y)

        return self._fit(X, y, train)


def test_a_new_predictor_gets_intervals_alarms_reasons_and_reports(monkeypatch, tmp_path):
    monkeypatch.setitem(PREDICTORS, LeastSquares.name, LeastSquares)
    monkeypatch.setitem(ESTIMATORS, (LeastSquares.name, Regression.name), LeastSquaresRegressor)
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

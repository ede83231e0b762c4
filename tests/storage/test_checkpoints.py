"""A checkpoint resumes as its run began, whichever release wrote it."""

import shutil
import tempfile
from dataclasses import replace

import pandas as pd
import pytest

import demur
from demur.data.split import Shares
from demur.fitting.tables import TableKind
from demur.nn import Trainer
from demur.predictors.ensemble import method_from_json
from demur.storage.from_2 import whole_method
from demur.storage.older_runs import open_run
from demur.tensorfile import FORMAT_VERSION
from demur.training.checkpoints import Checkpoints
from tests.samples import SMALL, mixed_table
from tests.storage.fixtures import FORMATS, UNFINISHED, cases, copied_encoders, results

VERSIONS = [FORMATS / str(version) for version in range(1, FORMAT_VERSION + 1)]
pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")


@pytest.mark.parametrize(
    ("folder", "name"),
    [(f, name) for f in VERSIONS for name, run in UNFINISHED.items() if (f / run).exists()],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_released_checkpoint_resumes(folder, name, tmp_path):
    if name in ("pretrained", "text") and tempfile.gettempdir() != "/tmp":
        pytest.skip("These checkpoints name an encoder in /tmp.")
    model, X, y, new, facts, _ = cases(*copied_encoders())[name]
    shutil.copytree(folder / UNFINISHED[name], tmp_path / "run")
    expected = pd.read_json(folder / f"{name}.json")
    # The second time it is the checkpoint as today's code has rewritten it.
    for _ in range(2):
        model.fit(X, y, checkpoint=tmp_path / "run", resume=True, **facts)
        found = results(model, new)
        for column, tolerance in {"prediction": 1e-3, "aleatoric": 1e-2, "ood_score": 1e-2}.items():
            # The signals and their weights are those of today, and earlier versions had others.
            if column in expected and (column != "ood_score" or folder == VERSIONS[-1]):
                pd.testing.assert_series_equal(
                    found[column], expected[column], check_dtype=False, rtol=tolerance
                )


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda X: X.assign(year=X.year[::-1].to_numpy()), {}, "data"),
        (lambda X: X, {"max_steps": 31}, "max_steps"),
        (lambda X: X, {"method": "deep-ensemble"}, "method"),
        (lambda X: X, {"columns": {"year": "category"}}, "data|reading"),
    ],
)
def test_another_run_is_refused_and_leaves_the_checkpoint_untouched(
    folder, change, settings, cause, tmp_path
):
    model, X, y, *_ = cases()["regressor"]
    run = shutil.copytree(folder / "run", tmp_path / "run")
    with pytest.raises(demur.InputError, match=f"different ({cause})"):
        model.set_params(**settings).fit(change(X), y, checkpoint=run, resume=True)
    assert (run / "checkpoint.demur").read_bytes() == (folder / "run/checkpoint.demur").read_bytes()


def test_a_run_keeps_its_split_and_its_encoder_when_the_rules_change(tmp_path, monkeypatch):
    X, y = mixed_table(300)
    model = demur.EnsembleRegressor(max_steps=30, **SMALL)
    expected = model.fit(X, y).assess(X)
    notes = model.notes_
    take_step = Trainer.take_step

    def until_halfway(trainer):
        if trainer.step == 20:
            raise InterruptedError
        return take_step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", until_halfway)
        with pytest.raises(InterruptedError):
            model.fit(X, y, checkpoint=tmp_path, checkpoint_every=10)
    monkeypatch.setattr(TableKind, "held_out_shares", Shares(0.4, 0.3, 0.5))
    monkeypatch.setattr("demur.encoding.table.categories.USUAL_SLOTS", 1)
    monkeypatch.setattr("demur.encoding.table.categories.MORE_SLOTS", 0)
    assert not model.fit(X, y).assess(X).equals(expected)
    assert model.fit(X, y, checkpoint=tmp_path, resume=True).assess(X).equals(expected)
    assert model.notes_ == notes


def old_run(tmp_path, method):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.saved = {"format_version": 1, "identity": {"method": method}}
    return open_run(checkpoints)


@pytest.mark.parametrize(
    "former", [demur.FeatureWGD.published(), demur.EBDEOriginal(alpha=None, precision="float32")]
)
def test_a_methods_defaults_are_those_that_the_run_began_with(former, tmp_path):
    saved = {
        k: v for k, v in former.to_json().items() if k not in ("repulsion", "relative", "precision")
    }
    default = type(former)()
    assert (
        method_from_json(whole_method(saved)) == old_run(tmp_path, saved).method(default) == former
    )
    assert old_run(tmp_path, default.to_json()).method(default) == default


def test_resuming_keeps_the_settings_that_the_caller_chose(tmp_path):
    began = replace(demur.FeatureWGD.published(), bandwidth="median", rank=2)
    run = old_run(
        tmp_path, {k: v for k, v in began.to_json().items() if k not in ("repulsion", "relative")}
    )
    assert run.method(demur.FeatureWGD(rank=2, bandwidth="median")) == began
    assert run.method(demur.FeatureWGD(rank=3, bandwidth="median")) != began

import io
import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch

from demur.analysis import corruptions
from demur.cli import main
from demur.nn import Ensemble, Trainer
from demur.randomness import normal, seeded
from demur.reproduce import yashima, yashima_metrics
from demur.reproduce.data.cifar import ARCHIVE, CIFAR100, read_cifar100
from demur.reproduce.data.files import DataFiles
from demur.reproduce.lab import Lab
from demur.training.optimisers import learning_rate

PIXELS = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(20, dtype=np.uint8) * 5


@pytest.fixture
def cifar(data):
    """The official archive's layout, with made-up images."""
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(20, -1)
    records = np.column_stack([LABELS // 5, LABELS, planes]).tobytes()
    (data / "cifar").mkdir()
    with tarfile.open(data / ARCHIVE.path, "w:gz", compresslevel=1) as archive:
        for part in ("train", "test"):
            entry = tarfile.TarInfo(f"cifar-100-binary/{part}.bin")
            entry.size = len(records)
            archive.addfile(entry, io.BytesIO(records))
    return data


def smoke(name, data, output):
    assert (
        main(["reproduce", name, "--scale", "smoke", "--data", str(data), "-o", str(output)]) == 0
    )
    return json.loads((output / f"{name}-smoke.json").read_text(encoding="utf-8"))["tables"]


def test_the_binary_archive_is_read(cifar):
    x, y = read_cifar100(DataFiles(cifar), "test")
    np.testing.assert_array_equal(x, PIXELS)
    np.testing.assert_array_equal(y, LABELS)


def test_a_part_of_the_classes_tests_on_the_images_that_it_does_not_train_on(data):
    (data / "cifar").mkdir()
    for part, rows in (("train", slice(16)), ("test", slice(16, 20))):
        np.savez(data / f"cifar/cifar100_{part}.npz", x=PIXELS[rows], y=np.arange(20)[rows] % 4)
    (x, y), (test_x, test_y) = CIFAR100(classes=(2, 4), per_class=3).parts(DataFiles(data))
    np.testing.assert_array_equal(x, PIXELS[[2, 3, 6, 7, 10, 11]])
    np.testing.assert_array_equal(test_x, PIXELS[[18, 19, 14, 15]])
    assert (y.tolist(), test_y.tolist()) == ([0, 1] * 3, [0, 1] * 2)


def test_cifar_100_says_whose_corruptions_it_used(cifar, tmp_path, monkeypatch):
    monkeypatch.setattr(corruptions, "RECIPES", {"weather": corruptions.RECIPES["weather"]})
    monkeypatch.setattr(yashima_metrics, "N_SPLITS", 1)
    clean, _, corrupted, _, curve, maps, paired = smoke("cifar-100", cifar, tmp_path)
    assert list(clean["rows"]) == ["single", *yashima.METHODS, yashima.DEFAULT]
    assert clean["rows"]["feature-wgd"]["accuracy"]["published"] == 82.9
    assert "halves of the test set" in clean["title"]
    assert "not comparable with CIFAR-C" in corrupted["title"]
    assert (
        curve["rows"]["feature-wgd, 2"]["NLL"]["mean"]
        == clean["rows"]["feature-wgd"]["NLL"]["mean"]
    )
    assert all(0 <= row["cosine"]["mean"] <= 1 for row in maps["rows"].values())
    ours, plain = (
        clean["rows"][label]["NLL"]["mean"] for label in (yashima.DEFAULT, "deep-ensemble")
    )
    assert paired["rows"][yashima.DEFAULT]["change in NLL"]["mean"] == pytest.approx(ours - plain)

    (cifar / "CIFAR-100-C").mkdir()
    np.save(cifar / "CIFAR-100-C/labels.npy", LABELS)
    np.save(cifar / "CIFAR-100-C/snow.npy", PIXELS)
    official = smoke("cifar-100", cifar, tmp_path)[2]
    assert official["title"].startswith("CIFAR-100-C")
    assert official["rows"] != corrupted["rows"]


@pytest.mark.parametrize("label", yashima.METHODS)
def test_the_paper_scale_takes_steps(cifar, tmp_path, label):
    """WRN-16-4 with the published optimiser. The batch and the baselines' ensembles are cut."""
    run = yashima.SCALES["paper"].members(label, seed=0).run
    run = run if label == "feature-wgd" else replace(run, n_members=2)
    problem, shared = Lab(tmp_path, cifar).problem(run.source, 0), run.method.shared_head
    ensemble = Ensemble(run.network, (3, 32, 32), 100, run.n_members, shared_head=shared)
    recipe, before = replace(run.recipe, batch_size=2), ensemble.head.weight.clone()
    trainer = Trainer(
        ensemble, problem.likelihood, run.method, recipe, problem.space, problem.train
    )
    assert trainer.take_step()
    assert trainer.take_step()
    assert not torch.equal(ensemble.head.weight, before)


def test_the_paper_scale_follows_the_published_schedule():
    recipe = yashima.SCALES["paper"].recipe
    rates = [learning_rate(recipe, epoch * 390) for epoch in (0, 149, 150, 225, 250, 299)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 1e-3, 1e-4, 1e-4])


def test_scaling_on_halves_undoes_overconfidence():
    truth = (2 * normal(seeded(0), 4000, 5)).double().log_softmax(1)
    y = torch.multinomial(truth.exp(), 1, generator=seeded(1))[:, 0]
    sharp, ideal = (3 * truth).log_softmax(1), yashima_metrics.figures_at(truth, y)
    assert yashima_metrics.figures_at(sharp, y)["NLL"] > ideal["NLL"] + 0.3
    scaled = yashima_metrics.figures_on_halves(sharp, y)
    assert scaled == pytest.approx(ideal, abs=0.015)


def test_fashion_ebde_stands_beside_the_thesis_with_its_ablation(data, tmp_path):
    target, ablation = smoke("fashion-ebde", data, tmp_path)
    assert target["rows"]["ebde"]["mnist"]["published"] == 97.93
    assert len({row["NLL"]["mean"] for row in ablation["rows"].values()}) == 6

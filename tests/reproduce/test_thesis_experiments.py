import json
from dataclasses import replace

import pytest
from PIL import Image

from demur import MLP, EBDEOriginal
from demur.cli import main
from demur.nn import Recipe, Trainer
from demur.reproduce import fashion_mnist, uci
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab
from demur.reproduce.names import EXPERIMENTS, SCALES, find_experiment
from tests.sabotage import no_training

FIGURES = {
    "energies": ["gradients"],
    "regression-1d": ["disagreement"],
    "classification-2d": ["energy"],
    "fashion-mnist": ["densities", "samples"],
    "uci": ["summary"],
    "trade-off": ["curve"],
}


@pytest.fixture
def smoke(tmp_path, data, capsys):
    def run(name, *options):
        folders = ["--data", str(data), "-o", str(tmp_path / "out")]
        status = main(["reproduce", name, "--scale", "smoke", *folders, *options])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_has_every_scale(name):
    assert all(isinstance(find_experiment(name, scale), Experiment) for scale in SCALES)


@pytest.mark.parametrize(("name", "figures"), FIGURES.items())
def test_an_experiment_prints_tables_and_writes_json_and_plots(smoke, tmp_path, name, figures):
    status, printed, _ = smoke(name)
    assert status == 0
    record = json.loads((tmp_path / f"out/{name}-smoke.json").read_text(encoding="utf-8"))
    assert len(record["runs"]) == len(list(tmp_path.glob("out/runs/run-*")))
    for table in record["tables"]:
        assert table["title"] in printed
        rows = {label.rpartition(": ")[2]: row for label, row in table["rows"].items()}
        cells = [cell for row in rows.values() for cell in row.values()]
        assert all(cell["mean"] is not None and not cell["failed"] for cell in cells)
        assert all(cell["published"] is None for cell in rows["ebde"].values())
        has_published = any(cell["published"] for cell in rows["deep-ensemble"].values())
        assert has_published == (name != "regression-1d")
    for figure in figures:
        with Image.open(tmp_path / f"out/{name}-smoke-{figure}.png") as image:
            assert image.convert("L").getextrema() == (0, 255)


@pytest.mark.parametrize("name", FIGURES)
def test_an_experiment_reports_runs_that_diverge(smoke, monkeypatch, name):
    monkeypatch.setattr(Trainer, "take_step", lambda trainer: False)
    status, printed, _ = smoke(name)
    assert status == 0
    assert "failed]" in printed


def test_a_second_call_trains_nothing(smoke):
    _, first, progress = smoke("trade-off")
    _, second, later_progress = smoke("trade-off")
    assert first == second
    assert "steps" in progress
    assert "steps" not in later_progress


def test_the_curves_go_on_from_where_a_shorter_call_ended(smoke, tmp_path):
    smoke("fashion-curves", "--steps", "10")
    with no_training(before=10):
        status, printed, progress = smoke("fashion-curves")
    assert (status, progress.count(": 20 steps")) == (0, 3)
    assert "ebde-original, 20 steps" in printed
    assert (tmp_path / "out/fashion-curves-smoke-steps.png").exists()


def test_the_readings_of_uci_stand_beside_the_published_figures(smoke, tmp_path):
    assert smoke("uci-readings")[0] == 0
    record = json.loads((tmp_path / "out/uci-readings-smoke.json").read_text(encoding="utf-8"))
    lengths, noises, alphas = (table["rows"] for table in record["tables"])
    assert lengths["yacht: deep-ensemble, 10 epochs"]["NLL"]["published"] == -1.3939
    chosen = noises.pop("yacht: f-WGD, σ by validation NLL")
    assert chosen in noises.values()
    assert chosen["members' mean MSE"]["mean"] > chosen["MSE"]["mean"]
    assert alphas.pop("yacht: ebde-original, α by validation NLL") in alphas.values()
    assert len(alphas) == 10


def test_a_search_chooses_the_noise_by_validation_nll(tmp_path, data):
    lab, experiment = Lab(tmp_path, data, search=True), uci.SCALES["smoke"]
    chosen = experiment.runs(lab, "yacht", 0)["f-WGD"]
    assert sorted(run["method"]["noise"] for run in lab.used.values()) == [0, 1, 5, 10]
    tried = (uci.function_wgd("mean", noise) for noise in uci.NOISES)
    nlls = [lab.train(experiment.thesis_run(lab, "yacht", 0, m)).validation_nll for m in tried]
    assert lab.train(chosen).validation_nll == min(nlls) < max(nlls)


def test_the_paper_scale_has_the_published_settings(tmp_path, data):
    lab = Lab(tmp_path, data)
    run = uci.SCALES["paper"].runs(lab, "yacht", 0)["ebde-original"]
    # 160 training rows make 4 batches of 50 in each of 100 epochs.
    assert (run.recipe.max_steps, run.recipe.learning_rate, run.n_members) == (400, 1e-4, 5)
    runs = fashion_mnist.SCALES["paper"].runs(lab, 337)
    original = runs["ebde-original"]
    assert (original.method, original.recipe.betas) == (EBDEOriginal(alpha=0.2), (0, 0.9))
    assert runs["deep-ensemble"].recipe.learning_rate == 5e-4
    assert not any(runs[label].recipe.rollback for label in fashion_mnist.METHODS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ucj"], "Did you mean 'uci'"),
        (["uci", "--scale", "huge"], "paper, laptop, smoke"),
        (["uci", "--steps", "5"], "--steps is for fashion-curves"),
        (["uci", "--scale", "paper"], "tables/concrete.csv"),
    ],
)
def test_bad_input_gets_one_plain_message(smoke, arguments, message):
    status, printed, complaint = smoke(*arguments)
    assert (status, printed) == (2, "")
    assert message in complaint


def test_two_moons_shows_the_thesis_s_effect(tmp_path):
    lab, laptop = Lab(tmp_path), find_experiment("classification-2d", "laptop")
    # Narrow members keep the test quick. They need a higher rate and a lower α to come apart.
    network, recipe = MLP((64, 64, 64), "leaky-relu"), Recipe(600, 100, 6e-4, rollback=False)
    experiment = replace(laptop, network=network, recipe=recipe, alpha=100.0)
    plain, original = (
        lab.measure(experiment.plane_run("two-moons", experiment.methods()[label], 2, 0)).metrics
        for label in ("deep-ensemble", "ebde-original")
    )
    assert plain["far/epds"] < 50
    assert original["far/epds"] >= 98
    assert min(plain["accuracy"], original["accuracy"]) > 95

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import demur
from demur.training import Ranks
from demur.training.ranks import choose_device
from tests.samples import mixed_table
from tests.training import rank_worker


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two processes on the loopback interface: their folder, exit statuses and messages."""
    folder = tmp_path_factory.mktemp("ranks")
    X, y = mixed_table(100)
    X.assign(y=y).to_csv(folder / "table.csv", index=False)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "DEMUR_RANK_TIMEOUT": "120",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.rank_worker", folder],
            env={**os.environ, **shared, "RANK": str(rank)},
            cwd=Path(__file__).parents[2],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        messages = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return folder, [process.returncode for process in processes], messages


def test_a_dead_rank_ends_the_other_with_a_plain_error(run):
    folder, statuses, messages = run
    assert statuses == [2, 9], messages
    assert "Another process of this run failed" in messages[0]
    assert "Traceback" not in messages[0]
    assert not (folder / "never.demur").exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_two_ranks_give_the_gradient_of_one_process(run, rank):
    together = torch.load(run[0] / f"gradients-{rank}.pt")
    torch.testing.assert_close(
        together, rank_worker.first_gradients(Ranks()), rtol=1e-8, atol=1e-10
    )


def test_ebde_reaches_the_same_quality(run):
    X, y = mixed_table(500, seed=1)
    broken = X.assign(mass=X.mass.to_numpy()[::-1])
    figures = []
    for model in (demur.load(run[0] / "straight-0.demur"), rank_worker.fit_ebde()):
        scores = np.r_[model.ood_score(X, "epds"), model.ood_score(broken, "epds")]
        figures.append((model.score(X, y), roc_auc_score([0] * 500 + [1] * 500, scores)))
    assert figures[0][0] == pytest.approx(figures[1][0], abs=0.02)
    assert figures[0][1] == pytest.approx(figures[1][1], abs=0.08)


def test_every_rank_ends_with_one_model_also_after_resuming(run):
    files = [run[0] / f"{name}-{rank}.demur" for name in ("straight", "resumed") for rank in (0, 1)]
    assert len({file.read_bytes() for file in files}) == 1
    assert torch.equal(*(torch.load(run[0] / f"normed-{rank}.pt") for rank in (0, 1)))


def test_only_the_first_rank_writes_and_speaks(run):
    folder, _, messages = run
    assert [path.name for path in folder.glob("command-*")] == ["command-0.demur"]
    assert "Training" in messages[0]
    assert "Training" not in messages[1]


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(demur.InputError, match="finds 2 GPU"):
        choose_device("cuda:2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("auto") == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(demur.InputError, match=r"4 processes.*2 GPU"):
        choose_device("auto")


def test_tensors_go_to_the_cpu_before_they_are_gathered(monkeypatch):
    class OnGpu(torch.Tensor):
        def cpu(self):
            return "moved"

    sent = []
    monkeypatch.setattr(torch.distributed, "all_gather_object", lambda _, value: sent.append(value))
    Ranks(0, 2).gather({"a": [OnGpu(), 1], "b": (OnGpu(),)})
    assert sent == [{"a": ["moved", 1], "b": ("moved",)}]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_no_thread_of_the_group_outlives_the_interpreter(run):
    assert "gloo" not in (run[0] / "threads-at-exit.txt").read_text()

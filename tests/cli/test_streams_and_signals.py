import gc
import io
import os
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import demur
from demur.cli import main
from demur.trust.assessor import Assessor
from tests.cli.commands import run

pytestmark = pytest.mark.usefixtures("beside_a_model")


def test_a_narrow_output_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["info", "m"]) == 0
    stream.flush()
    assert rb"\u9178" in stream.buffer.getvalue()


def test_a_closed_standard_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["predict", "m", "t.csv", "-q"]) == 2
    assert "Standard output is closed" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="It needs signals.")
def test_a_terminated_command_leaves_nothing_behind(tmp_path, monkeypatch):
    def terminate(*_, **__):
        assert len(list(tmp_path.iterdir())) == 2  # the partial output, and the unpacked input
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Assessor, "assess", terminate)
    assert main(["predict", "m", "t.csv.gz", "-q", "-o", str(tmp_path / "o.csv")]) == 143
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is full.")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["o.csv", "o.csv.gz", "o.parquet", "o.xlsx"])
def test_a_full_disk_names_the_file(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    said = run("predict", "m", "t.csv", "-q", "-o", tmp_path / name, status=2)[1]
    assert said.splitlines()[-1] == f"Error: No space left on device: {tmp_path / name}"
    gc.collect()  # xlsxwriter leaves its zip file open, and that fails again as it is closed


@pytest.mark.parametrize("empty", [np.empty, torch.empty])
def test_running_out_of_memory_is_said_in_one_line(empty, monkeypatch):
    monkeypatch.setattr(Assessor, "assess", lambda *_, **__: empty(2**57))
    [said] = run("predict", "m", "t.csv", "-q", status=2)[1].splitlines()
    assert said.startswith("Error: Memory ran out. Fewer rows")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    demur.load("m").save("~/m")
    assert demur.load("~/m").target_name_ == "y"
    run("predict", "~/m", "t.csv", "-q", "-o", "~/o.csv")
    assert len(demur.read_table("~/o.csv")) == 120
    assert "would overwrite" in run("predict", "~/m", "t.csv", "-o", tmp_path / "m", status=2)[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "o.csv"]
    assert not Path("~").exists()

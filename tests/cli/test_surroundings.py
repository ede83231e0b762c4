"""The command line in the places where it is really run."""

import gzip
import io
import os
import signal
import sys
import tempfile

import pandas as pd
import pytest

from demur.cli import main
from demur.trust.assessor import Assessor
from tests.samples import mixed_table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surroundings")
    X, y = mixed_table(120)
    table = X.rename(columns={"pH": "酸度"}).assign(y=y)
    table.loc[::10, ["y", "mass"]] = -999.0
    table.to_csv(folder / "t.csv", index=False, float_format="%.2f")
    (folder / "t.csv.gz").write_bytes(gzip.compress((folder / "t.csv").read_bytes()))
    options = ["--target", "y", "--missing", "-999", "--max-steps", "3", "-q"]
    assert main(["fit", str(folder / "t.csv"), *options, "-o", str(folder / "m")]) == 0
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_model_remembers_its_missing_values(capsys):
    for name, options in (("a.csv", []), ("b.csv", ["--missing", "-999.00"])):
        assert main(["predict", "m", "t.csv", "-q", "-o", name, *options]) == 0
    scored = pd.read_csv("a.csv")
    pd.testing.assert_frame_equal(scored, pd.read_csv("b.csv"))
    assert scored.prediction.min() > 0
    assert not scored.reason.astype(str).str.contains("-999").any()


@pytest.mark.parametrize("second", [["--target", "mass"], ["--target=mass"]])
def test_two_targets_are_refused(second, capsys):
    assert main(["fit", "t.csv", "--target", "y", *second, "-o", "never"]) == 2
    assert "--target takes one column" in capsys.readouterr().err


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
    def terminate(*_):
        assert len(list(tmp_path.iterdir())) == 2  # the partial output, and the unpacked input
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Assessor, "assess", terminate)
    assert main(["predict", "m", "t.csv.gz", "-q", "-o", str(tmp_path / "o.csv")]) == 143
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

import io
import os
import signal
import sys
import tempfile

import pytest

from demur.cli import main
from demur.trust.assessor import Assessor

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
    def terminate(*_):
        assert len(list(tmp_path.iterdir())) == 2  # the partial output, and the unpacked input
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(Assessor, "assess", terminate)
    assert main(["predict", "m", "t.csv.gz", "-q", "-o", str(tmp_path / "o.csv")]) == 143
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

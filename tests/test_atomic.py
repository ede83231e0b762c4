import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from demur import atomic
from demur.atomic import replacing
from demur.errors import DemurError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX files.")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_private_file_stays_private(tmp_path, mode):
    path = tmp_path / "model"
    path.touch(mode)
    with replacing(path) as partial:
        partial.write_text("new")
        assert not partial.stat().st_mode & 0o077
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_a_redirected_stream_is_appended_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream, replacing(f"/dev/fd/{stream.fileno()}") as partial:
        partial.write_text("later\n")
    assert log.read_text() == "earlier\nlater\n"


def test_standard_output_is_appended_to(capfd):
    os.write(1, b"earlier\n")
    with replacing(Path("/dev/stdout")) as partial:
        partial.write_text("later\n")
    assert capfd.readouterr().out == "earlier\nlater\n"


def test_what_a_killed_process_left_is_swept_and_a_running_ones_is_not(tmp_path):
    code = (
        "import os, sys; from demur.atomic import replacing\n"
        "with replacing(sys.argv[1]) as partial: partial.write_text('rows'); os._exit(9)"
    )
    with replacing(tmp_path / "slow.csv") as slow:
        slow.write_text("slow")
        assert subprocess.run([sys.executable, "-c", code, tmp_path / "a.csv"]).returncode == 9
        assert len(list(tmp_path.iterdir())) == 2
        assert not list(tmp_path.glob("*.csv"))
        with replacing(tmp_path / "b.csv") as partial:
            partial.write_text("b")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "slow.csv": "slow",
        "b.csv": "b",
    }


def write_while_in_use(path, n_refusals, monkeypatch):
    replace = os.replace
    refusals = [PermissionError(errno.EACCES, "Access is denied")] * n_refusals

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    path.write_text("old")
    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(atomic.time, "sleep", lambda seconds: None)
    with replacing(path) as partial:
        partial.write_text("new")


def test_a_file_that_is_in_use_for_a_moment_is_replaced(tmp_path, monkeypatch):
    write_while_in_use(tmp_path / "m.demur", 2, monkeypatch)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_the_new_file_is_kept_beside_one_that_stays_in_use(tmp_path, monkeypatch):
    with pytest.raises(DemurError, match=r"Cannot replace .*m\.demur") as caught:
        write_while_in_use(tmp_path / "m.demur", 99, monkeypatch)
    old, new = sorted(tmp_path.iterdir())
    assert (old.read_text(), new.read_text()) == ("old", "new")
    assert f"kept as {new}" in str(caught.value)

import os
import sys
from pathlib import Path

import pytest

from demur.atomic import replacing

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

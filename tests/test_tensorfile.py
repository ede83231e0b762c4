import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import demur
from demur import tensorfile
from demur.tensorfile import read_tree, write_tree

TREE = {"w": torch.arange(6.0).view(2, 3).T, "list": [1, None, torch.tensor(7)], "$tensor": "é"}


@pytest.fixture
def path(tmp_path):
    write_tree(tmp_path / "file", "model", TREE)
    return tmp_path / "file"


def test_a_tree_comes_back_whole(path):
    tree = read_tree(path, "model")
    assert torch.equal(tree["w"], TREE["w"])
    assert tree["list"] == [1, None, 7]
    assert (tree["$tensor"], tree["format_version"]) == ("é", tensorfile.FORMAT_VERSION)


def test_every_truncation_and_every_changed_byte_is_refused(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        changed = whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :]
        for damaged in (whole[:position], changed):
            path.write_bytes(damaged)
            with pytest.raises(demur.InputError):
                read_tree(path, "model")


def test_other_files_get_their_own_message(path, monkeypatch):
    with pytest.raises(demur.InputError, match="a demur model, not a checkpoint"):
        read_tree(path, "checkpoint")
    with pytest.raises(demur.InputError, match="not a whole demur model"):
        demur.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(tensorfile, "FORMAT_VERSION", tensorfile.FORMAT_VERSION + 1)
        write_tree(path, "model", TREE)
    for content, message in [
        (path.read_bytes(), "newer than this demur"),
        (safetensors.torch.save({"w": torch.ones(1)}), "safetensors file, but not a demur model"),
        (json.dumps({"a": "table"}).encode(), "not a demur model"),
        ((2**40).to_bytes(8, "little") + b"{", "larger than the limit"),
    ]:
        path.write_bytes(content)
        with pytest.raises(demur.InputError, match=message):
            demur.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, failure):
    before, real = path.read_bytes(), Path.write_bytes

    def half_written(self, data):
        real(self, data[:20])
        raise failure

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(type(failure)):
        write_tree(path, "model", {"other": 1})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]

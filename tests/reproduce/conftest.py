import gzip
import struct
import urllib.parse
import urllib.request

import numpy as np
import pandas as pd
import pytest

from demur.reproduce.data import images


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """No test reaches a real address, the user's cache, or Debian's copy of Fashion-MNIST."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def urlopen(url, timeout):
        assert urllib.parse.urlsplit(url).hostname == "127.0.0.1", f"tried to fetch {url}"
        return direct.open(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    monkeypatch.setenv("DEMUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(images, "DEBIAN_FOLDER", tmp_path / "debian")


def _write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), 1))


@pytest.fixture
def write_idx():
    return _write_idx


@pytest.fixture
def data(tmp_path):
    """A data folder of small, made-up stand-ins for the real sets."""
    folder, rng = tmp_path / "data", np.random.default_rng(0)
    (folder / "tables").mkdir(parents=True)
    (folder / "images").mkdir()
    x = rng.normal(size=(200, 1)) + 0.2 * rng.normal(size=(200, 6))
    table = pd.DataFrame(100 + 10 * x).assign(target=x.sum(1))
    table.to_csv(folder / "tables/yacht.csv", index=False)
    for part, count in (("train", 90), ("t10k", 30)):
        stem = folder / "fashion-mnist" / part
        pixels = rng.integers(256, size=(count, 28, 28))
        _write_idx(stem.with_name(f"{part}-images-idx3-ubyte.gz"), pixels)
        _write_idx(stem.with_name(f"{part}-labels-idx1-ubyte.gz"), np.arange(count) % 10)
    for name in images.OUTLIERS:
        pixels = rng.integers(40, size=(20, 28, 28), dtype=np.uint8)
        np.savez(folder / f"images/{name}_test.npz", x=pixels)
    return folder

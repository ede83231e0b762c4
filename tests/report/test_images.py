"""Evaluation, the report, drift and comparison on images."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import demur
from tests.samples import SMALL


def stripes(count, seed):
    """Noisy 8×8 images that are bright on the left (class 0) or on the right."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    bright = (np.arange(8) >= 4) == labels[:, None, None]
    return (40 + 120 * bright + rng.integers(40, size=(count, 8, 8))).astype(np.uint8), labels


def classifier():
    return demur.EnsembleClassifier("deep-ensemble", max_steps=20, **SMALL)


@pytest.fixture(scope="module")
def model():
    return classifier().fit(*stripes(400, 0))


def test_the_report_shows_the_flagged_images(model, tmp_path):
    images, labels = stripes(30, 1)
    Image.fromarray(turned := images[0].T.copy()).save(tmp_path / "<b>turned.png")
    result = demur.evaluate(model, images, labels, outliers=[tmp_path / "<b>turned.png"])
    demur.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    thumbnail = re.findall(r'"data:image/png;base64,([^"]+)"', page)[-1]
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(thumbnail))), turned)
    assert "turned.png" not in page
    demur.write_report(result, tmp_path / "r.html", identifiers=True)
    assert "&lt;b&gt;turned.png" in (tmp_path / "r.html").read_text("utf-8")


def test_another_mix_of_ordinary_images_is_drift(model, monkeypatch):
    monkeypatch.setattr("demur.analysis.drift.MAX_DRIFT_ROWS", 80)
    images, labels = stripes(300, 2)
    assert not demur.drift(model, images, level=0.01).drifted
    found = demur.drift(model, images[labels == 1], level=0.01)
    assert (found.drifted, found.rows, found.columns["column"][0]) == (True, 80, "(appearance)")


def test_comparing_on_two_classes_corrupts_images():
    result = demur.compare(classifier(), *stripes(200, 0), methods=["deep-ensemble"])
    assert "test images were corrupted" in result.notes[1]
    assert result.table["auroc"].item() > 0.7

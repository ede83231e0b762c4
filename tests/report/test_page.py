import base64
import dataclasses
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import demur
from demur.report.verdict import verdict
from tests.samples import SMALL, mixed_table

HOSTILE = "_<script>$\\frac{$ 水\x1b</td>"


def table(n_rows, seed):
    X, y = mixed_table(n_rows, seed)
    labels = pd.Series(np.where(y > 10.5, "high", "low"), name="<i>{{ 7 * 7 }}")
    return X.rename(columns={"pH": HOSTILE}), labels


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def model():
    return demur.EnsembleClassifier("deep-ensemble", max_steps=60, **SMALL).fit(*table(600, 0))


@pytest.fixture(scope="module")
def evaluation(model):
    X, y = table(200, 1)
    outliers = {
        HOSTILE: X.assign(**{HOSTILE: 32.1}),
        "unreadable": X[:2].assign(age="<img src=x>"),
    }
    return demur.evaluate(model, X, y, outliers=outliers)


def test_the_page_is_self_contained_and_hostile_text_stays_text(evaluation, tmp_path):
    demur.write_report(evaluation, tmp_path / "r.html", title="</title><script>")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "i", "link"}
    for text in (f"{HOSTILE} = 32.1", "<i>{{ 7 * 7 }}", '"<img src=x>" cannot be read'):
        assert text in page.text
    assert "url(" not in page.text
    assert page.text.index(verdict(evaluation).headline) < page.text.index("Accuracy")
    assert [address[:26] for address in page.addresses] == 9 * ["data:image/svg+xml;base64,"]
    drawings = [ElementTree.fromstring(base64.b64decode(a[26:])) for a in page.addresses]
    assert sum("_<script>$\\frac{$ 水" in "".join(svg.itertext()) for svg in drawings) == 3


def test_a_page_for_one_row_without_a_target(model, tmp_path):
    demur.write_report(demur.evaluate(model, table(1, 1)[0]), tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert len(page.addresses) == 2
    assert "Accuracy" not in page.text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"coverage": 0.87, "false_alarm_rate": 0.07}, "keeps its promises"),
        ({"coverage": 0.7}, "coverage falls short"),
        ({"false_alarm_rate": 0.2}, "flags more than it should"),
        ({"accuracy": 0.55, "baseline_accuracy": 0.54}, "constant guess"),
    ],
)
def test_the_verdict_allows_for_chance_and_no_more(evaluation, changes, words):
    changed = dataclasses.replace(evaluation, figures=evaluation.figures | changes)
    assert words in verdict(changed).headline


def test_the_verdict_names_outliers_that_slip_through(model):
    X, y = table(200, 1)
    assert "misses most" in verdict(demur.evaluate(model, X, y, outliers=X)).headline


def test_plots_draw_on_the_axes_given(evaluation):
    ax = Figure().subplots()
    assert demur.plots.declining(evaluation, ax) is ax
    declined, errors = ax.lines[0].get_data()
    assert (declined[-1], errors[-1]) == pytest.approx((0, 1 - evaluation["accuracy"]))
    surer_half = evaluation.rows.nsmallest(100, "uncertainty")
    assert (
        errors[np.isclose(declined, 0.5)]
        == (surer_half["target"] != surer_half["prediction"]).mean()
    )


@pytest.mark.parametrize("name", ["calibration", "coverage", "declining", "roc"])
def test_a_plot_says_what_it_lacks(model, name):
    with pytest.raises(demur.InputError, match="This plot needs"):
        getattr(demur.plots, name)(demur.evaluate(model, table(9, 1)[0]), Figure().subplots())

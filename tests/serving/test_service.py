"""The service, through a real server on the loopback address."""

import io
import logging
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
import uvicorn
from PIL import Image
from sklearn.linear_model import LinearRegression
from torch.utils.data import TensorDataset

import demur
from demur.cli.serve import _listening
from demur.serving import app as routes
from demur.serving.model import WatchedModel
from tests.cli.commands import run

QUICK = {"max_steps": 20, "random_state": 0}


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"mass": rng.normal(50, 5, n_rows), "count": rng.integers(1, 9, n_rows)})
    X["colour"] = rng.choice(["red", "green"], n_rows)
    return X, pd.Series(X.mass + 3 * (X.colour == "red") + rng.normal(size=n_rows), name="y")


@contextmanager
def serving(path, token=None, max_bytes=10**6, **code):
    watched = WatchedModel(path, partial(demur.load, **code))
    app = routes.create_app(watched, token, max_bytes)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with _listening("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def saved(model, folder):
    model.save(folder / "m.demur")
    return folder / "m.demur"


def assert_same(reply, expected):
    assert reply.status_code == 200, reply.text
    found = pd.DataFrame(reply.json()["results"]).fillna(np.nan)
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_dtype=False)


@pytest.fixture(scope="module")
def model():
    return demur.EnsembleRegressor(**QUICK).fit(*table(400))


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    with serving(saved(model, tmp_path_factory.mktemp("served"))) as own:
        yield own


def test_the_results_are_those_of_assess(model, client):
    X = table(30, seed=1)[0]
    X.loc[3, "mass"], X.loc[4, "colour"] = 5000, "mauve"
    rows = X.rename(columns={"mass": " Mass"}).to_dict("records")
    rows[5] |= {"count": None, "note": {"not": "read"}}
    X.loc[5, "count"] = np.nan
    reply = client.post("/assess?coverage=0.8&false_alarm_rate=0.1", json=rows)
    assert_same(reply, model.assess(X, 0.1, 0.8))
    assert reply.json()["notices"] == []


@pytest.mark.parametrize("cell", ["heavy", [1], {"a": 1}, 10**400, ...])
def test_a_bad_cell_is_named_by_its_row_and_column(client, cell):
    rows = table(3)[0].to_dict("records")
    rows[2]["mass"] = cell
    if cell is ...:
        del rows[2]["mass"]
    reply = client.post("/assess", json=rows)
    assert reply.status_code == 422
    assert [(error["row"], error["column"]) for error in reply.json()["errors"]] == [(2, "mass")]
    if not isinstance(cell, list | dict):
        results = client.post("/assess?strict=false", json=rows).json()["results"]
        assert "mass" in results[2]["reason"]


@pytest.mark.parametrize(
    ("query", "body", "status"),
    [
        ("", b"[{", 400),
        ("", b"[" * 100_000, 400),
        ("", b"\xff\xfe\xfd", 400),
        ("", b"{}", 422),
        ("", b"[]", 422),
        ("", b"[1]", 422),
        ("", b"[" + b"{}," * 10_000 + b"{}]", 413),
        ("", b'[{"mass": "\\ud800", "count": 1, "colour": "\\ud800"}]', 422),
        ("coverage=2", None, 422),
        ("coverage=nan", None, 422),
        ("covrage=0.5", None, 422),
        ("per_class=true", None, 422),
        ("strict=maybe", None, 422),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_requests_get_their_cause(client, query, body, status):
    body = body or table(1)[0].to_json(orient="records")
    reply = client.post(f"/assess?{query}", content=body)
    assert reply.status_code == status
    assert len(reply.json()["detail"]) > 10


@pytest.mark.parametrize(
    "ending",
    [
        b"Content-Length: 999999999999\r\n\r\n[",
        b"Transfer-Encoding: chunked\r\n\r\nf4241\r\n" + b" " * 1_000_001 + b"\r\n",
    ],
    ids=["stated", "chunked"],
)
def test_a_large_request_is_refused_before_it_ends(client, ending):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /assess HTTP/1.1\r\nHost: localhost\r\n" + ending)
        assert b" 413 " in connection.recv(100)


def test_each_reply_has_its_own_notices(client):
    X = table(20, seed=1)[0]
    bodies = [X.to_dict("records"), X.assign(mass=None).to_dict("records")] * 12
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda rows: client.post("/assess", json=rows).json(), bodies))
    assert [len(reply["notices"]) for reply in replies] == [0, 1] * 12


def test_the_description_has_the_columns_and_an_example_that_works(client):
    body = client.get("/openapi.json").json()["paths"]["/assess"]["post"]["requestBody"]
    content = body["content"]["application/json"]
    assert list(content["schema"]["items"]["properties"]) == ["mass", "count", "colour"]
    assert content["example"][0]["mass"] not in table(400)[0].mass.tolist()
    assert not client.post("/assess", json=content["example"]).json()["results"][0]["is_ood"]
    assert client.get("/model").json()["target"] == "y"
    assert client.get("/docs").status_code == 200


def test_metrics_count_requests_and_flags_and_a_failure_logs_no_row(
    model, tmp_path, monkeypatch, caplog
):
    with serving(saved(model, tmp_path)) as client:
        rows = [{"mass": mass, "count": 4, "colour": "red"} for mass in (50, 50, 50, 1e5)]
        client.post("/assess", json=rows)
        client.get("/jane-doe")
        monkeypatch.setattr(routes.rows, "table_of", lambda rows, *more: int(str(rows)))
        with caplog.at_level(logging.INFO):
            assert client.post("/assess", json=[{"colour": "secret"}]).status_code == 500
        text = client.get("/metrics").text
    assert "ValueError" in caplog.text
    assert "secret" not in caplog.text
    assert "jane" not in text
    for line in (
        "demur_flagged_share 0.25",
        "demur_rows_total 4.0",
        'demur_requests_total{path="/assess",status="200"} 1.0',
        'demur_request_seconds_count{path="/assess"} 2.0',
    ):
        assert line in text


def test_only_this_machine_is_served_without_a_token(model, client, tmp_path, monkeypatch):
    assert client.get("/model", headers={"Host": "rebound.example"}).status_code == 403
    monkeypatch.delenv("DEMUR_TOKEN", raising=False)
    path = saved(model, tmp_path)
    assert "DEMUR_TOKEN" in run("serve", path, "--host", "0.0.0.0", status=2)[1]
    with serving(path, token="open sesame") as guarded:
        assert guarded.get("/health").status_code == 200
        for route in ("/model", "/metrics", "/openapi.json"):
            assert guarded.get(route).status_code == 401
            assert guarded.get(route, auth=("", "open")).status_code == 401
            assert guarded.get(route, auth=("anyone", "open sesame")).status_code == 200
        rows = table(1)[0].to_dict("records")
        assert guarded.post("/assess", json=rows).status_code == 401
        bearer = {"Authorization": "Bearer open sesame"}
        assert guarded.post("/assess", json=rows, headers=bearer).status_code == 200


def test_a_new_file_is_served_and_a_damaged_one_is_not(model, tmp_path):
    X, y = table(400)
    newer = demur.EnsembleRegressor(**QUICK).fit(X, y + 1000)
    rows = X.head(1).to_dict("records")
    path = saved(model, tmp_path)

    def predictions_until(client, key, value):
        found = []
        deadline = time.monotonic() + 60
        while client.get("/health").json()[key] != value:
            assert time.monotonic() < deadline
            found.append(client.post("/assess", json=rows).json()["results"][0]["prediction"])
        return [*found, client.post("/assess", json=rows).json()["results"][0]["prediction"]]

    with serving(path) as client:
        os.truncate(path, 1000)
        assert max(predictions_until(client, "model_stale", True)) < 100
        newer.save(path)
        assert predictions_until(client, "model_version", 2)[-1] > 1000
        assert not client.get("/health").json()["model_stale"]


def test_classes_novelty_several_targets_and_guards_are_served(tmp_path):
    X, y = table(400)
    X["guess"] = y + np.random.default_rng(1).normal(size=400)
    numbers = X[["mass", "count"]]
    linear = LinearRegression().fit(numbers[:100], y[:100])
    cases = [
        (demur.EnsembleClassifier(**QUICK).fit(X, y > 51), {"max_error": 0.3}, {}),
        (demur.NoveltyDetector(false_alarm_rate=0.2, **QUICK).fit(X), {}, {}),
        (demur.EnsembleRegressor(**QUICK).fit(X, np.stack([y, -y], 1)), {}, {}),
        (demur.Guard(predictions="guess").fit(X, y), {}, {}),
        (demur.Guard(linear, prefit=True).fit(numbers[100:], y[100:]), {}, {"model": linear}),
    ]
    for model, options, code in cases:
        new = X.head(9).assign(mass=X.mass + 0.5)[numbers.columns if code else X.columns]
        with serving(saved(model, tmp_path), **code) as client:
            reply = client.post("/assess", params=options, json=new.to_dict("records"))
            assert_same(reply, model.assess(new, **options))
            assert client.get("/openapi.json").status_code == 200


def test_series_are_served(tmp_path):
    days = pd.date_range("2024-01-01", periods=81).strftime("%Y-%m-%d")
    X = pd.DataFrame([(day, shop) for day in days for shop in "abc"], columns=["day", "shop"])
    y = X.shop.map({"a": 5, "b": 50, "c": 500}) * np.random.default_rng(0).lognormal(0, 0.1, 243)
    model = demur.EnsembleRegressor(**QUICK).fit(X[:240], y[:240], time="day", series="shop")
    new = X[240:].replace("c", "unknown")
    with serving(saved(model, tmp_path)) as client:
        assert_same(client.post("/assess", json=new.to_dict("records")), model.assess(new))
        reply = client.post("/assess", json=[{"day": 1711000000000, "shop": "a"}])
        assert '"1711000000000" cannot be read. Send a date as text' in reply.json()["detail"]


def test_images_come_as_uploads_and_never_as_paths(tmp_path):
    pixels = np.random.default_rng(0).integers(255, size=(64, 8, 8), dtype=np.uint8)
    model = demur.NoveltyDetector(calibration_fraction=0.4, **QUICK).fit(pixels[:60])
    files = []
    for picture in pixels[60:]:
        Image.fromarray(picture).save(file := io.BytesIO(), "png")
        files.append(("files", ("p.png", file.getvalue())))
    (tmp_path / "p.png").write_bytes(files[0][1][1])
    name = str(tmp_path / "p.png")
    with serving(saved(model, tmp_path)) as client:
        assert_same(client.post("/assess", files=files), model.assess(pixels[60:]))
        assert client.post("/assess", json=[name]).status_code == 415
        for part in ((None, name), (name, name.encode())):
            reply = client.post("/assess", files=[files[0], ("files", part)])
            assert (reply.status_code, reply.json()["errors"][0]["row"]) == (422, 1)


def test_tensors_come_as_nested_lists(tmp_path):
    def network(shape):
        return torch.nn.Sequential(torch.nn.Embedding(9, 2), torch.nn.Flatten())

    x = torch.randint(9, (300, 4), generator=torch.Generator().manual_seed(0))
    model = demur.EnsembleClassifier(network=network, **QUICK).fit(TensorDataset(x, x[:, 0] > 4))
    with serving(saved(model, tmp_path), network=network) as client:
        assert_same(client.post("/assess", json=x[:3].tolist()), model.assess(x[:3]))
        for odd in ([1, 2], [1, 2, 3, 0.5], "abcd", [1, 2, 3, None]):
            reply = client.post("/assess", json=[[0] * 4, odd])
            assert (reply.status_code, reply.json()["errors"][0]["row"]) == (422, 1)

"""`demur serve` on the loopback address, and scoring beside busy programs.

    python -m benchmarks.service --data DIR

DIR holds adult.csv. schemathesis, of the `bench` extra, must be on the path for its job.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import demur
from benchmarks.speed import seconds
from benchmarks.tables.suite import TABLES, read

N_CLIENTS = 8
LOAD_SECONDS = 60


@contextmanager
def started(*command, **options):
    with subprocess.Popen([sys.executable, *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def served(path: Path):
    with started("-m", "demur", "serve", path, "--port", 0, stderr=subprocess.PIPE) as server:
        yield int(re.search(r":(\d+)/docs", server.stderr.readline())[1])


def ask(connection, body: str | None, path: str = "/assess") -> tuple[int, bytes]:
    connection.request("GET" if body is None else "POST", path, body and body.encode())
    reply = connection.getresponse()
    return reply.status, reply.read()


def latency(model, path: Path, X) -> str:
    """In turns, so that both meet the same machine."""
    rows = [X.iloc[[place]] for place in range(500)]
    with served(path) as port:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        times = [
            (seconds(model.assess, row), seconds(ask, connection, row.to_json(orient="records")))
            for row in rows
        ]
    own, over_http = 1000 * np.median(times, 0)
    return (
        f"One row: {own:.2f} ms by assess, {over_http:.2f} over HTTP, {over_http - own:.2f} more."
    )


def load(model, path: Path, X) -> str:
    bodies = [
        X.sample(size, random_state=size).to_json(orient="records") for size in (1, 1, 9, 200)
    ]
    end = time.monotonic() + LOAD_SECONDS

    def client(port: int) -> Counter:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        statuses = Counter()
        while time.monotonic() < end:
            statuses.update(ask(connection, body)[0] for body in bodies)
        return statuses

    with served(path) as port, ThreadPoolExecutor(N_CLIENTS) as pool:
        end = time.monotonic() + LOAD_SECONDS
        clients = [pool.submit(client, port) for _ in range(N_CLIENTS)]
        memory = []
        for _ in range(6):
            model.save(path)
            time.sleep(LOAD_SECONDS / 6)
            connection = http.client.HTTPConnection("127.0.0.1", port)
            metrics = ask(connection, None, "/metrics")[1].decode()
            memory.append(float(re.search(r"\nprocess_resident_memory_bytes (.*)", metrics)[1]))
        statuses = sum((own.result() for own in clients), Counter())
        version = json.loads(ask(connection, None, "/health")[1])["model_version"]
    megabytes = ", ".join(f"{size / 1e6:.0f}" for size in memory)
    return f"Statuses {dict(statuses)}, with {version - 1} swaps. MB every 10 s: {megabytes}."


def fuzz(model, path: Path, X) -> str:
    with served(path) as port:
        address = f"http://127.0.0.1:{port}/openapi.json"
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        command = ["schemathesis", "run", address, "--checks", checks, "--seed", "0"]
        result = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
    return result.stdout[result.stdout.find("SUMMARY") if result.returncode == 0 else 0 :]


def threads(model, path: Path, X) -> str:
    default = torch.get_num_threads()
    batch = X.sample(20_000, replace=True, random_state=0)

    def ratios() -> str:
        times = []
        for count in (default, 1) * 3:
            torch.set_num_threads(count)
            singles = sum(seconds(model.assess, X.iloc[[place]]) for place in range(100))
            times.append((seconds(model.assess, batch), singles))
        torch.set_num_threads(default)
        of_batch, of_rows = np.sum(times[::2], 0) / np.sum(times[1::2], 0)
        return f"{of_batch:.2f} for a batch, and {of_rows:.2f} for single rows"

    idle = ratios()
    busy = "while True: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", busy]) for _ in range(os.cpu_count())]
    try:
        return f"{default} threads' time over one's. Idle: {idle}. Busy: {ratios()}."
    finally:
        for spinner in spinners:
            spinner.kill()


JOBS = {job.__name__: job for job in (latency, load, fuzz, threads)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder with adult.csv")
    parser.add_argument("--jobs", nargs="*", choices=list(JOBS), default=list(JOBS))
    args = parser.parse_args()
    warnings.simplefilter("ignore", demur.DemurWarning)
    X, y = read(args.data, "adult", TABLES["adult"].target, seed=0)
    model = demur.EnsembleClassifier(random_state=0).fit(X, y)
    new = read(args.data, "adult", TABLES["adult"].target, seed=1)[0]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "adult.demur"))
        for name in args.jobs:
            print(JOBS[name](model, path, new), flush=True)


if __name__ == "__main__":
    main()

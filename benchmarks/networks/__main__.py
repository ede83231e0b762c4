"""`ebde` beside the plain ensemble, on small networks that demur does not ship.

    python -m benchmarks.networks --data DIR

DIR holds images/{kmnist,mnist,omniglot}_test.npz, tables/pendigits.csv and text/clinc150.csv.gz.
Fashion-MNIST is found as by `demur reproduce`.
"""

import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import TensorDataset

import demur
from benchmarks import report
from benchmarks.networks.suite import CASES, Case, Data
from benchmarks.runs import complete, parser_for
from demur import nn
from demur.trust.metrics import auroc

LEVELS = ["route", "case", "method", "seed"]
METHODS = {"deep-ensemble": demur.DeepEnsemble(), "ebde": demur.EBDE()}
N_MEMBERS = 3
N_STEPS = 1000


def own_loop(case: Case, data: Data, method, seed: int):
    """The loop of docs/pytorch.md. Gives functions from inputs to classes, and to scores."""

    def encoded(x):
        return x[:, None] / 127.5 - 1 if x.dtype == torch.uint8 else x

    x = encoded(data.x)
    likelihood = nn.Categorical(int(data.y.max()) + 1)
    shape = x.shape[1:]
    ensemble = nn.Ensemble(
        case.network, shape, likelihood.n_outputs, N_MEMBERS, seed=seed, example=x
    )
    space = nn.ImageSpace(shape) if x.ndim == 4 else nn.TensorSpace.around(x)
    generator = torch.Generator().manual_seed(seed)
    loss_of = method.bind(nn.Setup(ensemble, likelihood, space, len(x), generator))
    optimiser = torch.optim.AdamW(ensemble.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, N_STEPS)
    torch.manual_seed(seed)
    for rows in torch.randint(len(x), (N_STEPS, 64)):
        optimiser.zero_grad()
        loss_of(nn.Batch(x[rows], data.y[rows])).backward()
        optimiser.step()
        schedule.step()
    ensemble.eval().requires_grad_(False)

    def predict(x):
        return likelihood.log_probabilities(ensemble(encoded(x))).argmax(1).numpy()

    return predict, {"epds": lambda x: nn.score(ensemble, likelihood, encoded(x)).numpy()}


def estimator(case: Case, data: Data, method, seed: int):
    """Pictures come as an array, and all else as a Dataset."""

    def given(x):
        return x.numpy() if x.dtype == torch.uint8 else TensorDataset(x)

    model = demur.EnsembleClassifier(
        method, network=case.network, max_steps=N_STEPS, random_state=seed, device="cpu"
    )
    model.fit(given(data.x), data.y)
    scores = {
        "epds": lambda x: model.ood_score(given(x), "epds"),
        "fused": lambda x: model.ood_score(given(x)),
    }
    return lambda x: model.predict(given(x)), scores


ROUTES = {"own-loop": own_loop, "estimator": estimator}


def measure(folder: Path, route: str, name: str, method: str, seed: int) -> dict:
    data = CASES[name].load(folder)
    started = time.process_time()
    predict, scores = ROUTES[route](CASES[name], data, METHODS[method], seed)
    figures = {"seconds": time.process_time() - started}
    figures["accuracy"] = 100 * float(np.mean(predict(data.test_x) == data.test_y.numpy()))
    for kind, score in scores.items():
        ordinary = score(data.test_x)
        by_set = {other: 100 * auroc(ordinary, score(x)) for other, x in data.outliers.items()}
        figures |= {kind: float(np.mean(list(by_set.values()))), f"{kind} by set": by_set}
    return figures


def summary(frame) -> list[dict]:
    """The plain ensemble's figures, and the changes that `ebde` makes, paired by seed."""
    rows = []
    for (route, name), runs in frame.groupby(["route", "case"], sort=False):
        plain, ours = (runs.xs(method, level="method") for method in METHODS)
        row = {"route": route, "network, data": report.row_label(name, CASES[name].held_out)}
        for key, heading in {"accuracy": "accuracy", "epds": "AUROC", "fused": "fused"}.items():
            if key in plain and plain[key].notna().all():
                row[heading] = f"{plain[key].mean():.1f}"
                row[f"{heading}, change"] = report.mean(ours[key] - plain[key])
        rows.append(row)
    return rows


def main() -> None:
    parser = parser_for("networks", ROUTES)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    names = [name for name, case in CASES.items() if not (args.development and case.held_out)]
    wanted = [
        (route, name, method, seed)
        for seed, name, route, method in product(range(args.seeds), names, args.jobs, METHODS)
    ]
    runs = complete(args.output, wanted, lambda *run: measure(args.data, *run))
    frame = report.to_frame(runs, LEVELS)
    gains = frame.epds.xs("ebde", level="method") - frame.epds.xs("deep-ensemble", level="method")
    mean_gain = f"The AUROC by EPDS rises by {gains.mean():.1f} on average."
    report.print_report([report.markdown(summary(frame)), mean_gain])


if __name__ == "__main__":
    main()

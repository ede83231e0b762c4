"""Run whatever the results file lacks, then print the report."""

from functools import partial
from pathlib import Path

import demur
from benchmarks.business.suite import MANY_CLASSES, TABLES, error, make_case
from benchmarks.runs import complete, parser_for
from benchmarks.tables.measure import detection, prediction, timed_fit
from demur.fitting.split import held_out_sizes
from demur.fitting.tables import TableKind

JOBS = {
    "demur": TABLES | MANY_CLASSES,
    "bag": TABLES,
    "all rows": TABLES,
    "detectors": MANY_CLASSES,
}


def measure(data: Path, job: str, name: str, seed: int) -> dict:
    case = make_case(data, name, seed)
    if job == "demur":
        estimator = demur.EnsembleRegressor if case.is_regression else demur.EnsembleClassifier
        model = estimator(random_state=seed)
        figures = timed_fit(model, case) | prediction(case, model) | {"error": error(case, model)}
        return figures | detection(case, model.ood_score)

    from benchmarks.business.bag import Bag
    from benchmarks.tables.peers import detectors

    if job == "detectors":
        found = detectors(case.X, seed).items()
        return {peer: detection(case, score)["novel_class"] for peer, score in found}
    if job == "bag":
        # It gives up as many rows as demur calibrates on.
        n_calibration = held_out_sizes(len(case.X), None, TableKind.held_out_shares)[0]
        case.X, case.y = case.X[:-n_calibration], case.y[:-n_calibration]
    bag = Bag(case.is_regression, seed)
    return timed_fit(bag, case) | {"error": error(case, bag)}


def main() -> None:
    parser = parser_for("business", JOBS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    wanted = [
        (job, name, seed)
        for seed in range(args.seeds)
        for job in args.jobs
        for name, table in JOBS[job].items()
        if not (args.development and table.held_out)
    ]
    runs = complete(args.output, wanted, partial(measure, args.data))

    from benchmarks.business.report import report

    print(report(runs))


if __name__ == "__main__":
    main()

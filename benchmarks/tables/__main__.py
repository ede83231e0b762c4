"""Run whatever the output folder lacks, then print the report."""

import argparse
import itertools
import json
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.tables.measure import CONTENDERS, measure
from benchmarks.tables.suite import QUICK, TABLES, make_case, variants
from demur.atomic import replacing

GROUPS = {
    "quick": QUICK,
    "development": [name for name, table in TABLES.items() if not table.held_out],
    "all": list(TABLES),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of CSV files")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/tables"))
    parser.add_argument("--tables", choices=GROUPS, default="all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1, help="for every contender alike")
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--main-only", action="store_true", help="skip the fits that only detect")
    args = parser.parse_args()

    if {"demur", "deep-ensemble"} & set(args.only):
        warm_up(args.threads)
    for seed, name in itertools.product(range(args.seeds), GROUPS[args.tables]):
        fits = ["main"] if args.main_only else variants(name)
        for variant, contender in itertools.product(fits, args.only):
            path = args.output / f"{name}.{variant}.{seed}.{contender}.json"
            if path.exists():
                continue
            print(path.stem, file=sys.stderr, flush=True)
            case = make_case(args.data, name, variant, seed)
            with threadpool_limits(args.threads):
                rows = measure(contender, case, variant == "main", seed, args.threads)
            with replacing(path) as partial:
                partial.write_text(json.dumps({"table": name, "seed": seed, "rows": rows}))

    from benchmarks.tables.report import report

    print(report(args.output))


def warm_up(threads: int) -> None:
    """Imports are no part of any contender's fit time."""
    import torch

    import demur

    torch.set_num_threads(threads)
    demur.EnsembleRegressor(max_steps=1).fit([[0, 1], [1, 0], [2, 2]], [0, 1, 2])


if __name__ == "__main__":
    main()

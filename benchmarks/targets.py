"""One model of several targets, beside a model for each.

    python -m benchmarks.targets --data DIR

DIR holds tables/ and structured/. Only parkinsons has two targets of its own. In the others, some
measured columns are made targets too.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import demur
from benchmarks import report
from benchmarks.runs import complete, parser_for

MAX_ROWS = 8000
TABLES = {
    "concrete": ("tables/concrete.csv", [-1, 3], False),
    "power": ("tables/power.csv", [-1, 1], False),
    "protein": ("tables/protein.csv", [-1, 0, 7], False),
    "parkinsons": ("structured/parkinsons.csv", ["motor_UPDRS", "total_UPDRS"], True),
    "wine": ("tables/winequality-white.csv", ["alcohol", "density", "pH", "quality"], True),
    "california": ("tables/california_housing.csv", ["median_house_value", "median_income"], True),
}
"""The file, the targets by name or by place, and whether the table is held out."""


def measure(data: Path, name: str, seed: int) -> dict:
    file, wanted, _ = TABLES[name]
    table = demur.read_table(data / file).sample(frac=1, random_state=seed).head(MAX_ROWS)
    names = [own if isinstance(own, str) else table.columns[own] for own in wanted]
    X = table.drop(columns=names)
    y = table[names]
    cut = int(0.75 * len(table))

    def fitted(targets):
        return demur.EnsembleRegressor(split="random", random_state=seed).fit(
            X[:cut], targets[:cut]
        )

    joint = demur.evaluate(fitted(y), X[cut:], y[cut:])
    alone = {own: demur.evaluate(fitted(y[own]), X[cut:], y[own][cut:])["rmse"] for own in names}
    ratios = {own: joint[f"rmse_{own}"] / alone[own] for own in names}
    return {"coverage": joint["coverage"], "ratios": ratios}


def main() -> None:
    parser = parser_for("targets", TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    names = [name for name in args.jobs if not (args.development and TABLES[name][2])]
    runs = complete(
        args.output, product(names, range(args.seeds)), lambda *run: measure(args.data, *run)
    )
    rows = []
    for name, own in report.to_frame(runs, ["table", "seed"]).groupby("table", sort=False):
        ratios = np.exp(np.log(pd.DataFrame(own.ratios.tolist())).mean())
        rows.append(
            {
                "table": report.row_label(name, TABLES[name][2]),
                "joint coverage at 90%": report.percent(own.coverage),
                "each RMSE ÷ that of its own model": ", ".join(f"{r:.3f}" for r in ratios),
            }
        )
    report.print_report([report.markdown(rows)])


if __name__ == "__main__":
    main()

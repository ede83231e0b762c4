"""Score a partitioned Parquet data set with Dask, one partition at a time.

    python examples/score_with_dask.py MODEL INPUT_FOLDER OUTPUT_FOLDER [--workers N]

It writes the rows with their results beside them. For a cluster, make a `distributed.Client` first.
"""

import argparse
import json
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd

import demur


def with_results(rows: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    if "label_set" in results:
        # Dask cannot tell Parquet the type of a column of lists.
        results = results.assign(label_set=results["label_set"].map(json.dumps).astype("string"))
    inputs = rows.rename(columns={name: f"input_{name}" for name in results})
    return pd.concat([inputs, results], axis=1)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("source", help="a folder of Parquet files")
    parser.add_argument("output", help="a new folder for the scored files")
    parser.add_argument("--workers", type=int, help="threads; by default one for each core")
    parser.add_argument("--false-alarm-rate", type=float, default=0.05)
    parser.add_argument("--coverage", type=float, default=0.9)
    options = parser.parse_args(arguments)
    if any(Path(options.output).glob("*")):
        parser.error(f"{options.output} is not empty, and old parts would mix with the new.")
    table = dd.read_parquet(options.source)
    results = demur.assess_dask(options.model, table, options.false_alarm_rate, options.coverage)
    meta = with_results(table.head(0), results.head(0))
    scored = table.map_partitions(with_results, results, meta=meta, align_dataframes=False)
    # The index may hold the rows' IDs. One that only counts the rows is not written.
    only_counts = isinstance(table.head(0).index, pd.RangeIndex) and table.index.name is None
    with dask.config.set(num_workers=options.workers):
        scored.to_parquet(options.output, write_index=not only_counts)


if __name__ == "__main__":
    main()

"""Score a partitioned Parquet data set with Dask, one partition at a time.

    python examples/score_with_dask.py MODEL INPUT_FOLDER OUTPUT_FOLDER [--workers N]

A row's result does not depend on the other rows, so any partitioning gives the same answers.
Needs `pip install "dask[dataframe]"`. On a cluster, make a `distributed.Client` first, and put the
model file where every worker can read it.
"""

import argparse
import functools
import json
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd

import demur


@functools.cache
def load_once(path: str, modified: int):
    """Tasks carry the path, not the model, and each worker opens it once."""
    return demur.load(path)


def assess_partition(rows: pd.DataFrame, path: str, meta: pd.DataFrame | None, **levels: float):
    """The rows with their results beside them."""
    if rows.empty:
        return meta
    results = load_once(path, Path(path).stat().st_mtime_ns).assess(rows, **levels)
    if "label_set" in results:
        # Dask cannot tell Parquet the type of a column of lists.
        results["label_set"] = results["label_set"].map(json.dumps)
    inputs = rows.rename(columns={name: f"input_{name}" for name in results})
    return pd.concat([inputs, results], axis=1)


def assess(
    table: dd.DataFrame, model: str | Path, false_alarm_rate: float = 0.05, coverage: float = 0.9
) -> dd.DataFrame:
    """`model.assess` over a Dask frame, lazily."""
    score = functools.partial(
        assess_partition, path=str(model), false_alarm_rate=false_alarm_rate, coverage=coverage
    )
    # One real row shows the result's types, and finds a missing column before any task runs.
    heads = (partition.head(1) for partition in table.partitions)
    first = next((head for head in heads if len(head)), None)
    if first is None:
        raise demur.InputError("There is nothing to score: every partition is empty.")
    meta = score(first, meta=None).iloc[:0]
    return table.map_partitions(functools.partial(score, meta=meta), meta=meta)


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
    scored = assess(table, options.model, options.false_alarm_rate, options.coverage)
    # The index may hold the rows' IDs. One that only counts the rows is not written.
    only_counts = isinstance(table.head(0).index, pd.RangeIndex) and table.index.name is None
    with dask.config.set(num_workers=options.workers):
        scored.to_parquet(options.output, write_index=not only_counts)


if __name__ == "__main__":
    main()

import json

import numpy as np
import pandas as pd
import pytest

import demur
from tests.samples import SMALL, mixed_table

pytest.importorskip("dask.dataframe")
from examples import score_with_dask


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_partitions_give_the_results_of_one_call(task, tmp_path):
    X, y = mixed_table(400)
    kind = demur.EnsembleRegressor if task == "regression" else demur.EnsembleClassifier
    y = y if task == "regression" else np.where(y > 10.5, "high", "low")
    model = kind("deep-ensemble", max_steps=20, **SMALL).fit(X, y)
    model.save(tmp_path / "m.demur")
    new = mixed_table(90, seed=1)[0].assign(reason="an input column")
    new.loc[3, "colour"], new.loc[60, "pH"] = "mauve", 32.1
    (tmp_path / "in").mkdir()
    for number, part in enumerate([new[:0], new[:50], new[50:51], new[51:]]):
        part.to_parquet(tmp_path / "in" / f"part.{number}.parquet", index=False)

    arguments = [str(tmp_path / name) for name in ("m.demur", "in", "out")]
    score_with_dask.main([*arguments, "--workers", "2", "--false-alarm-rate", "0.1"])
    scored, expected = pd.read_parquet(tmp_path / "out"), model.assess(new, 0.1)
    if task == "classification":
        scored["label_set"] = scored["label_set"].map(json.loads)
    pd.testing.assert_frame_equal(scored[list(expected)], expected, check_dtype=False)
    assert scored["is_ood"][[3, 60]].all()
    assert scored["input_reason"].eq("an input column").all()
    with pytest.raises(SystemExit):
        score_with_dask.main(arguments)


@pytest.mark.parametrize("name", ["customer", None])
def test_an_index_of_ids_stays_beside_the_results(name, tmp_path):
    X, y = mixed_table(60)
    demur.EnsembleRegressor(max_steps=1, **SMALL).fit(X, y).save(tmp_path / "m.demur")
    X.index = pd.Index([f"c{number}" for number in range(len(X))], name=name)
    (tmp_path / "in").mkdir()
    X.to_parquet(tmp_path / "in" / "part.0.parquet")
    score_with_dask.main([str(tmp_path / part) for part in ("m.demur", "in", "out")])
    assert pd.read_parquet(tmp_path / "out").index.tolist() == X.index.tolist()

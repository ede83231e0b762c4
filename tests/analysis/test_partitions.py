import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import demur
from demur.errors import InputError
from tests.samples import SMALL, mixed_table


@pytest.fixture(scope="module")
def model():
    X, y = mixed_table(400)
    return demur.EnsembleClassifier(max_steps=20, **SMALL).fit(X, np.where(y > 10.5, "high", "low"))


def new_rows():
    X = mixed_table(90, seed=1)[0]
    X.loc[60, "pH"] = 32.1
    return X.set_axis(pd.Index([f"c{number:02}" for number in range(90)], name="customer"))


def test_it_is_lazy_and_keeps_the_index_and_the_model_as_it_was(model, tmp_path):
    X = new_rows()
    read = []

    def partition(rows):
        read.append(rows)
        return X[rows]

    parts = [slice(0), slice(50), slice(50, 51), slice(51, None)]
    frame = dd.from_map(partition, parts, meta=X[:0])
    model.save(tmp_path / "m.demur")
    results = demur.assess_dask(tmp_path / "m.demur", frame, 0.1, max_error=0.3)
    with pytest.raises(InputError, match="pH"):
        demur.assess_dask(model, frame.drop(columns="pH"))
    assert not read
    (tmp_path / "m.demur").unlink()
    expected = model.assess(X, 0.1, max_error=0.3)
    assert results.dtypes.equals(expected.dtypes)
    pd.testing.assert_frame_equal(results.compute(), expected, check_index_type=False)
    assert results.is_ood.sum().compute() == expected.is_ood.sum() > 0


def test_the_model_travels_to_the_workers_of_a_cluster(model):
    X = new_rows()
    results = demur.assess_dask(model, dd.from_pandas(X, npartitions=4))
    settings = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, n_workers=2, set_as_default=False, **settings) as client:
        found = client.compute(results).result(timeout=120)
    pd.testing.assert_frame_equal(found, model.assess(X), check_index_type=False)

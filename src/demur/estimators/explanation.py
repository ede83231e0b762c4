"""Which columns make a row strange."""

from typing import Any

import pandas as pd

from demur.errors import InputError, warn
from demur.estimators.base import EnsembleEstimator
from demur.estimators.evaluation import fitted_model
from demur.inputs.table import EncodedTable
from demur.trust.shares import column_shares


def explain(model: EnsembleEstimator, X: Any) -> pd.DataFrame:
    """Each column's share of each row's strangeness. A row's shares sum to 1.

    Shares say where a row departs from the training rows most like it, not how far: read them
    for the rows that `assess` flags.
    """
    bank, encoded = fitted_model(model).detector.reference.bank, model._encode(X)
    if not isinstance(encoded, EncodedTable):
        raise InputError("Only a table has columns to share out. For images, use `demur explain`.")
    if not len(bank):
        warn("This model stores no rows (max_stored_rows), so each cell is judged on its own.")
    index = X.index if isinstance(X, pd.DataFrame) else None
    shares = pd.DataFrame(column_shares(encoded, bank), index, encoded.encoder.names)
    return shares[list(model.schema_.used)]

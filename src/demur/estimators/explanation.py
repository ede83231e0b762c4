"""Which columns make a row strange."""

from typing import Any

import pandas as pd

from demur.encoding.images.encoder import EncodedImages
from demur.encoding.table.encoder import EncodedTable
from demur.errors import warn
from demur.estimators.base import EnsembleEstimator
from demur.estimators.evaluation import fitted_model
from demur.estimators.image_explanation import explain_images
from demur.trust.shares import column_shares


def explain(model: EnsembleEstimator, X: Any) -> Any:
    """Each column's share of each row's strangeness. A row's shares sum to 1.

    Shares say where a row departs from the training rows most like it, not how far: read them
    for the rows that `assess` flags. For images, the result holds Grad-CAM maps and the nearest
    training images, which `demur.plots.contact_sheet` draws.
    """
    bank, encoded = fitted_model(model).detector.reference.bank, model._encode(X)
    if isinstance(encoded, EncodedImages):
        return explain_images(model._model, encoded)
    assert isinstance(encoded, EncodedTable)
    if not len(bank):
        warn("This model stores no rows (max_stored_rows), so each cell is judged on its own.")
    index = X.index if isinstance(X, pd.DataFrame) else None
    shares = pd.DataFrame(column_shares(encoded, bank), index, encoded.encoder.names)
    return shares[list(model.schema_.used)]

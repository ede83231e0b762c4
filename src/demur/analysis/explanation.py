"""What makes an input strange."""

from typing import Any

import pandas as pd

from demur.analysis.image_explanation import explain_images
from demur.encoding.table.encoder import EncodedTable
from demur.encoding.table.reasons import shares
from demur.encoding.table.series import PAST
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.notices import warn
from demur.torch_settings import in_standard_torch
from demur.trust.assessor import Assessor


@in_standard_torch
def explain(model: Estimator, X: Any) -> Any:
    """Each column's share of each row's strangeness. A row's shares sum to 1.

    Shares say where a row departs from the training rows most like it, not how far: read them
    for the rows that `assess` flags. For images, the result holds Grad-CAM maps and means of
    similar training images, which `demur.plots.contact_sheet` draws. From a detector of defects,
    it also holds `anomaly_maps`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> demur.explain(model, X[300:301].assign(bmi=5)).idxmax(axis=1).item()
        'bmi'
    """
    assessor = assessor_of(model)
    if assessor.encoder.kind not in EXPLAINERS:
        raise InputError("explain takes a model of tables or images. `assess` gives the reasons.")
    return EXPLAINERS[assessor.encoder.kind](assessor, assessor.encode(X))


def explain_table(model: Assessor, table: EncodedTable) -> pd.DataFrame:
    if model.reference is None:
        warn("This model knows no similar rows, so each cell is judged on its own. Fit it again.")
    index = table.given.index if isinstance(table.given, pd.DataFrame) else None
    found = shares(table.encoder.reasons(model.reference), table.cells)
    names = [*table.encoder.schema.used, *([] if table.lags is None else [PAST])]
    return pd.DataFrame(found, index, table.layout.names)[names]


EXPLAINERS: dict[str, Any] = {"table": explain_table, "image": explain_images}

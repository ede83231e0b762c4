"""Any task's targets as numbers, for the parts of an encoder that learn from them."""

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from demur.data.dataset import Dataset
from demur.encoding.scaling import Floats


def linear_targets(known: Dataset, classes: Tensor | None) -> Floats:
    """[N, n_outputs], with a total variance of one."""
    if classes is not None:
        present, codes = classes.unique(return_inverse=True)
        return class_targets(codes.numpy(), len(present))
    numbers = np.asarray(known.targets, float).reshape(len(known), -1)
    # One absurd target would be all that the regression learnt.
    targets = numbers.clip(*np.quantile(numbers, [0.005, 0.995], 0, method="nearest"))
    if known.target_names:
        # Each has its own unit.
        targets = StandardScaler().fit_transform(targets)
    return _of_unit_variance(targets)


def class_targets(codes: NDArray[np.int64], n_classes: int) -> Floats:
    """One-hot, and for two classes one column. A negative code is of none."""
    columns = np.arange(1 if n_classes == 2 else n_classes)
    return _of_unit_variance((codes[:, None] == columns).astype(float))


def _of_unit_variance(targets: Floats) -> Floats:
    targets = targets / (np.abs(targets).max() or 1.0)
    return targets / (np.sqrt(targets.var(0).sum()) or 1.0)

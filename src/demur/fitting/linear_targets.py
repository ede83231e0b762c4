"""Any task's targets as numbers, for the parts of an encoder that learn from them."""

import numpy as np
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import one_hot

from demur.data.dataset import Dataset
from demur.encoding.scaling import Floats


def linear_targets(known: Dataset, classes: Tensor | None) -> Floats:
    """[N, n_outputs], with a total variance of one."""
    if classes is None:
        numbers = np.asarray(known.targets, float).reshape(len(known), -1)
        # One absurd target would be all that the regression learnt.
        targets = numbers.clip(*np.quantile(numbers, [0.005, 0.995], 0, method="nearest"))
        if known.target_names:
            # Each has its own unit.
            targets = StandardScaler().fit_transform(targets)
    else:
        targets = one_hot(classes.unique(return_inverse=True)[1]).double().numpy()
        if targets.shape[1] == 2:
            targets = targets[:, :1]
    targets = targets / (np.abs(targets).max() or 1.0)
    return targets / (np.sqrt(targets.var(0).sum()) or 1.0)

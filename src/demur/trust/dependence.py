"""How much less rows tell when they depend on one another."""

import numpy as np
from scipy.signal import correlate
from torch import Tensor


def design_effect(values: Tensor, groups: Tensor | None, in_time_order: bool) -> float:
    """How many rows tell as much about the mean of `values` as one independent row would.

    Rows in time come oldest first.
    """
    centred = values.double().numpy() - float(values.double().mean())
    if groups is not None:
        sums = np.bincount(groups.unique(return_inverse=True)[1].numpy(), centred)
        if len(sums) == 1 or not centred.any():
            # Nothing shows that a group's rows tell more than one of them does.
            return len(centred) / len(sums)
        effect = (sums**2).sum() * len(sums) / (len(sums) - 1) / (centred**2).sum()
    elif not in_time_order or not centred.any():
        return 1.0
    else:
        # Bartlett's window, wide enough to see a daily or weekly rhythm in a few months of rows.
        lags = np.arange(1, max(len(centred) // 8, 1))
        products = correlate(centred, centred, method="fft")[len(centred) - 1 :]
        effect = 1 + 2 * ((1 - lags / (len(lags) + 1)) * products[lags]).sum() / products[0]
    return float(np.clip(effect, 1, len(centred)))

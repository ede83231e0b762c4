"""Which rows may be decided without a person: Learn then Test (Angelopoulos et al. 2021).

Each candidate is "decide the rows that are at least this confident", and is tested by the binomial
tail of its errors on the calibration rows. The candidates are tested from the strictest on. One
that passes hands its share of the risk to the next (Wiens's fallback procedure), so that an early
error does not end the search, and yet the chance that any wrong candidate passes is at most `RISK`.
"""

import math
from typing import Any

import numpy as np
from scipy.stats import binom, nbinom
from torch import Tensor

RISK = 0.1
"""The chance, over calibration sets, that the decided rows have more errors than asked."""

SHARES = {2: 0.8, 8: 0.1, 32: 0.1}
"""The candidates that get a share of the risk, by the errors that they can afford. Beginning with
one that affords none would let a single unlucky row end most searches."""


def rows_needed(max_error: float, n_wrong: Any = 0) -> Any:
    """The fewest rows that prove `max_error` although `n_wrong` of them are wrong."""
    return n_wrong + 1 + nbinom.ppf(1 - SHARES[2] * RISK, n_wrong + 1, max_error)


def least_confidence(
    confidence: Tensor, wrong: Tensor, max_error: float, design_effect: float = 1.0
) -> float:
    """The bar that a row's confidence must reach, or infinity if none is safe.

    Rows that depend on one another count as `design_effect` times fewer.
    """
    ranked, order = (part.numpy() for part in confidence.sort(descending=True))
    n_wrong = wrong.numpy()[order].cumsum()
    # A candidate for each number of errors that could be afforded, and then all rows.
    sizes = rows_needed(max_error, np.arange(math.ceil(max_error * len(ranked)))) * design_effect
    if not (n_possible := int((sizes <= len(ranked)).sum())):
        return math.inf
    bars = ranked[np.ceil([*sizes[:n_possible], len(ranked)]).astype(int) - 1]
    shares = np.bincount(np.minimum(list(SHARES), n_possible - 1), list(SHARES.values()), len(bars))
    # Rows that tie with the bar are decided too.
    counts = np.searchsorted(-ranked, -bars, side="right")
    errors = np.ceil(n_wrong[counts - 1] / design_effect)
    trials = np.floor(counts / design_effect)
    best = math.inf
    level = 0.0
    for bar, share, p_value in zip(bars, shares, binom.cdf(errors, trials, max_error), strict=True):
        level += share * RISK
        if level and p_value <= level:
            best = float(bar)
        else:
            level = 0.0
    return best

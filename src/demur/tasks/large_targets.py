"""Targets far beyond the others: errors, or the few large claims that make most of a total."""

import numpy as np

from demur.encoding.scaling import Floats, plausible
from demur.errors import InputError
from demur.tasks.target import TargetSettings

HEAVY = {0.99: 2.0, 1.0: 8.0}
"""In a heavy tail, one of these quantiles is so many times as far out as nine in ten values are. In
a normal one, they are about 1.6 and 2.5 times."""
IMPOSSIBLE = 1e4
"""No tail has a value so many times beyond its furthest plausible one."""
NOTABLE = 0.05
"""Of the targets' total."""


def _gaps(y: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.abs(y - np.quantile(y, 0.5, method="lower"))


def _has_heavy_tail(y: Floats) -> bool:
    gaps = _gaps(y[plausible(y)])
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return False
    usual = np.quantile(gaps, 0.9)
    return any(np.quantile(gaps, level) > factor * usual for level, factor in HEAVY.items())


def doubtful(y: Floats) -> np.ndarray:
    """Which of the targets that are not `plausible` may be true all the same."""
    is_plausible = plausible(y)
    if is_plausible.all() or not _has_heavy_tail(y):
        return np.zeros(len(y), bool)
    gaps = _gaps(y)
    return ~is_plausible & (gaps < IMPOSSIBLE * gaps[is_plausible].max())


def are_confirmed(y: Floats, settings: TargetSettings) -> np.ndarray:
    """The user's own bound says that what lies within it is possible."""
    low, high = settings.bounds if isinstance(settings.bounds, tuple | list) else (None, None)
    has_bound = [bound is not None and bool(np.isfinite(bound)) for bound in (low, high)]
    return np.where(y > np.median(y), has_bound[1], has_bound[0])


def refuse_doubtful(y: Floats, settings: TargetSettings) -> None:
    """If they matter: to keep an error, or to drop a true value, would spoil every mean."""
    is_doubtful = doubtful(y)
    if settings.is_guarded or not is_doubtful.any():
        return
    large = y[is_doubtful & ~are_confirmed(y, settings)]
    share = np.abs(large).sum() / np.abs(y[plausible(y) | is_doubtful]).sum()
    if share > NOTABLE:
        furthest = large[np.abs(large).argmax()]
        raise InputError(
            f"{len(large):,} target(s), such as {furthest:.15g}, are a thousand times beyond "
            f"the others, and make {share:.0%} of the total. If they are errors, correct them or "
            "name them with --missing. If they are true, give bounds that hold them, as in "
            f"--bounds {_bounds(y, ':')} (in Python: bounds=({_bounds(y, ', ')}))."
        )


def _bounds(y: Floats, separator: str) -> str:
    highest = 10 ** np.ceil(np.log10(np.abs(y).max()))
    return f"{0 if y.min() >= 0 else -highest:.0f}{separator}{highest:.0f}"

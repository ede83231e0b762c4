"""The kinds of input. The first that recognises the user's data gets it."""

from typing import Any

from demur.estimators.modality import Modality
from demur.estimators.tables import Tables

MODALITIES: dict[str, Modality] = {modality.name: modality for modality in (Tables(),)}


def modality_of(X: Any) -> Modality:
    return next(modality for modality in MODALITIES.values() if modality.recognises(X))

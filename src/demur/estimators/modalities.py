"""The kinds of input. The first that recognises the user's data gets it."""

from typing import Any

from demur.estimators.images import ImageModality
from demur.estimators.modality import Modality
from demur.estimators.tables import Tables

MODALITIES: dict[str, Modality] = {kind.name: kind for kind in (ImageModality(), Tables())}


def modality_of(X: Any) -> Modality:
    return next(modality for modality in MODALITIES.values() if modality.recognises(X))

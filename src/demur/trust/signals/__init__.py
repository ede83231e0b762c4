"""The separate measures of strangeness that the default score fuses, a file for each."""

from demur.trust.signals.base import Signal
from demur.trust.signals.cell import CellDeviation
from demur.trust.signals.distance import Distance
from demur.trust.signals.entropy import Entropy
from demur.trust.signals.epds import EPDS
from demur.trust.signals.evs import EVS
from demur.trust.signals.features import FeatureDistance
from demur.trust.signals.isolation import Isolation
from demur.trust.signals.mahalanobis import Mahalanobis
from demur.trust.signals.output import OutputDeviation
from demur.trust.signals.patches import PatchEnergy
from demur.trust.signals.priors import PriorEnergy
from demur.trust.signals.ranks import RankDistance
from demur.trust.signals.text import TextDistance
from demur.trust.signals.whitened import WhitenedDistance

SIGNALS: dict[str, type[Signal]] = {
    signal.name: signal
    for signal in (
        EPDS,
        EVS,
        Entropy,
        CellDeviation,
        Distance,
        FeatureDistance,
        Isolation,
        Mahalanobis,
        OutputDeviation,
        PatchEnergy,
        PriorEnergy,
        RankDistance,
        TextDistance,
        WhitenedDistance,
    )
}

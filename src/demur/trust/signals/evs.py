"""The members' divergence from their mean."""

from typing import cast

from torch import Tensor

from demur.likelihood.categorical import Categorical
from demur.trust.signals.base import MemberSignal, Observation


class EVS(MemberSignal):
    name = "evs"

    def score(self, seen: Observation) -> Tensor:
        members = cast(Tensor, seen.prediction.members)
        if isinstance(seen.likelihood, Categorical):
            # The mutual information is the members' mean divergence, and EVS their sum.
            return members.shape[0] * seen.prediction.epistemic
        return seen.likelihood.evs(members).clamp_min(0)

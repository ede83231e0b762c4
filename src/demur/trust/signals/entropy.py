"""The entropy of the members' mean prediction."""

from torch import Tensor

from demur.tasks.classes import Classes
from demur.tasks.target import Target
from demur.trust.signals.base import MemberSignal, Observation


class Entropy(MemberSignal):
    name = "entropy"

    def score(self, seen: Observation) -> Tensor:
        return seen.likelihood.entropy(seen.prediction.members).clamp_min(0)

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        if not isinstance(target, Classes):
            return ""
        return f"no class stands out: the likeliest has {seen.prediction.value[row].max():.0%}"

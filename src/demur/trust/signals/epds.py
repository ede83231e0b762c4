"""The members' disagreement, pair by pair: the energy that `ebde` trains."""

from collections import Counter
from typing import cast

from torch import Tensor

from demur.tasks.classes import Classes
from demur.tasks.quantities import Quantities
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.trust.signals.base import MemberSignal, Observation
from demur.wording import quoted


class EPDS(MemberSignal):
    name = "epds"

    def score(self, seen: Observation) -> Tensor:
        return seen.likelihood.epds(seen.prediction.members).clamp_min(0)

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        outputs = cast(Tensor, seen.prediction.members)[:, row]
        if isinstance(target, Quantities):
            means = outputs[:, ::2]
            place = int(means.var(0).argmax())
            name = target.names[place]
            low, high = target.parts[name].in_units(means[:, place]).aminmax()
            return f"the members disagree on {quoted(name)}, from {low:.4g} to {high:.4g}"
        if isinstance(target, Quantity):
            low, high = target.in_units(seen.likelihood.means(outputs)).aminmax()
            return f"the members disagree, from {low:.4g} to {high:.4g}"
        if not isinstance(target, Classes):
            return ""
        votes = Counter(target.classes[code] for code in outputs.argmax(1))
        *others, last = (quoted(label) for label, _ in votes.most_common(3))
        if not others:
            return f"the members differ in how sure they are of {last}"
        return f"the members disagree between {', '.join(others)} and {last}"

"""All that a model's promises rest on: its calibration rows, and the outcomes since."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from demur.errors import InputError
from demur.saved import Tree
from demur.trust.conformal import Alarms, Columns, Scale
from demur.trust.dependence import design_effect
from demur.trust.feedback import Bias, Tracker, joined

SCORE = "score"
CONFORMITY = "conformity"
GROUP = "group"


def weight_of(name: str) -> str:
    """The column with the weights that go with another."""
    return f"{name} weight"


@dataclass(frozen=True)
class Calibration:
    alarms: Alarms
    rows: Columns
    """The latest rows with targets, oldest first."""
    tolerance: float
    trackers: dict[str, Tracker] = field(default_factory=dict)
    """Once outcomes have arrived: for the score, the conformity, and each class's."""
    bias: Bias | None = None
    n_outcomes: int = 0
    extrapolates: bool = True
    """Whether, with too few groups, a threshold may lie beyond all of them."""

    @property
    def in_time_order(self) -> bool:
        return self.alarms.dependence.times is not None

    def column(self, name: str, purpose: str) -> Tensor:
        if name not in self.rows:
            raise InputError(
                f"{purpose} needs facts about the calibration rows that this model "
                "lacks. Call calibrate(X, y), or run `demur calibrate`."
            )
        return self.rows[name]

    def recent(self, values: Tensor, at_least: int = 1) -> Tensor:
        """Those of a column's values that still speak of new rows."""
        if (tracker := self.trackers.get(CONFORMITY)) is None:
            return values
        return values[-max(len(tracker.responsiveness.recent(values, tracker.batch)), at_least) :]

    def scale_of(self, values: Tensor, name: str, among: Tensor | slice = slice(None)) -> Scale:
        """Of `values` that are in the order of the column `name`."""
        beside = (self.rows.get(GROUP), self.rows.get(weight_of(name)))
        groups, weights = (None if part is None else part[among] for part in beside)
        return Scale.of(values[among], self.tolerance, groups, weights)

    def design_effect(self, values: Tensor) -> float:
        return design_effect(values, self.rows.get(GROUP), self.in_time_order)

    def effective_sizes(
        self, failed: Tensor, groups: Tensor | None, share: float, of: str = CONFORMITY
    ) -> tuple[float, float]:
        """How many independent rows some new ones are worth, and the calibration rows, for telling
        how often a column exceeds its quantile `share`. Rows in time come oldest first."""
        values = self.rows[of]
        old = self.design_effect(values > values.nan_to_num().quantile(share))
        new = max(old, design_effect(failed, groups, self.in_time_order))
        return max(len(failed) / new, 1), len(values) / old

    @cached_property
    def scores(self) -> Scale:
        if SCORE in self.trackers:
            return self.trackers[SCORE].scale(self.tolerance)
        return self.alarms.scale(self.tolerance)

    @cached_property
    def conformity(self) -> Scale:
        if CONFORMITY in self.trackers:
            return self.trackers[CONFORMITY].scale(self.tolerance)
        return self.scale_of(self.rows[CONFORMITY], CONFORMITY)

    def class_conformity(self, code: int) -> Scale:
        if (name := f"class {code}") in self.trackers:
            return self.trackers[name].scale(self.tolerance)
        own = self.column("label", "per_class") == code
        return self.scale_of(self.rows["class_conformity"], "label", own)

    def after(self, scores: Tensor, rows: Columns, bias: Bias | None) -> Self:
        """With one more batch: the `scores` of all its rows, and `rows` for those with targets."""
        trackers = dict(self.trackers)

        def follow(name: str, old: Tensor, new: Tensor, before: Scale) -> None:
            trackers[name] = (trackers.get(name) or Tracker.start(old)).after(new, before)

        in_order = self.alarms.scores
        if (times := self.alarms.dependence.times) is not None:
            in_order = in_order[times.argsort(stable=True)]
        follow(SCORE, in_order, scores, self.scores)
        if not rows:
            return replace(self, trackers=trackers)
        follow(CONFORMITY, self.rows[CONFORMITY], rows[CONFORMITY], self.conformity)
        known = self
        if "label" not in self.rows:
            known = replace(self, rows={name: values[:0] for name, values in rows.items()})
        for code in rows["label"].unique().tolist() if "label" in rows else ():
            old, new = (r["class_conformity"][r["label"] == code] for r in (known.rows, rows))
            follow(f"class {code}", old, new, known.class_conformity(code))
        n_outcomes = self.n_outcomes + len(rows[CONFORMITY])
        return replace(
            self, rows=joined(self.rows, rows), trackers=trackers, bias=bias, n_outcomes=n_outcomes
        )

    def to_tree(self) -> Tree:
        return {
            "alarms": self.alarms.to_tree(),
            "rows": self.rows,
            "tolerance": self.tolerance,
            "trackers": {name: tracker.to_tree() for name, tracker in self.trackers.items()},
            "bias": self.bias and self.bias.to_tree(),
            "n_outcomes": self.n_outcomes,
            "extrapolates": self.extrapolates,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(
            alarms=Alarms.from_tree(tree["alarms"]),
            rows=tree["rows"],
            tolerance=tree["tolerance"],
            trackers={name: Tracker.from_tree(part) for name, part in tree["trackers"].items()},
            bias=tree["bias"] and Bias.from_tree(tree["bias"]),
            n_outcomes=tree["n_outcomes"],
            extrapolates=tree["extrapolates"],
        )

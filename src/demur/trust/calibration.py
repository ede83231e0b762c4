"""All that a model's promises rest on: its calibration rows, and the outcomes since."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from demur.errors import InputError
from demur.saved import Tree
from demur.trust.conformal import Alarms, Columns, Scale
from demur.trust.dependence import design_effect
from demur.trust.feedback import Bias, Tracker
from demur.trust.receipts import Receipts
from demur.trust.streams import Stream, capped, coverable, latest, renumbered, safest, thinned

SCORE = "score"
CONFORMITY = "conformity"
GROUP = "group"


def weight_of(name: str) -> str:
    """The column with the weights that go with another."""
    return f"{name} weight"


def by_weight(name: str) -> str:
    """The tracker that keeps another's promise for the weighted population."""
    return f"{name} by weight"


def of_class(code: int) -> str:
    return f"class {code}"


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
    weight_unit: float = 1.0
    """What the user's weights were divided by."""
    least_effects: dict[str, float] = field(default_factory=dict)
    """The design effects of the calibration groups' errors, in all and for each class. Outcomes
    could only hide them: a group that comes in several batches looks like several groups."""
    receipts: Receipts = field(default_factory=Receipts)
    is_cross_validated: bool = False
    """Whether its rows also trained the model, and were judged by models of the other folds."""

    @property
    def is_weighted(self) -> bool:
        return self.alarms.dependence.weights is not None or weight_of(CONFORMITY) in self.rows

    @property
    def is_followed_in_full(self) -> bool:
        """Whether outcomes have arrived, other than under an earlier release alone."""
        return CONFORMITY in self.trackers and bool(self.trackers[CONFORMITY].sizes)

    @property
    def known_scores(self) -> Tensor:
        return self.trackers[SCORE].scores if SCORE in self.trackers else self.alarms.scores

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
        return values[-max(tracker.window, at_least) :]

    def scale_of(self, values: Tensor, name: str, among: Tensor | slice = slice(None)) -> Scale:
        """Of `values` that are in the order of the column `name`."""
        return _stream(self.rows, values, name).take(among).scale(self.tolerance)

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

    def _tracked(self, name: str) -> Scale:
        scale = self.trackers[name].scale(self.tolerance)
        if by_weight(name) not in self.trackers:
            return scale
        return safest(scale, self.trackers[by_weight(name)].scale(self.tolerance))

    @cached_property
    def scores(self) -> Scale:
        if SCORE in self.trackers:
            return self._tracked(SCORE)
        return self.alarms.scale(self.tolerance)

    @cached_property
    def conformity(self) -> Scale:
        if CONFORMITY in self.trackers:
            return self._tracked(CONFORMITY)
        return self.scale_of(self.rows[CONFORMITY], CONFORMITY)

    def class_conformity(self, code: int) -> Scale:
        if of_class(code) in self.trackers:
            return self._tracked(of_class(code))
        own = self.column("label", "per_class") == code
        return self.scale_of(self.rows["class_conformity"], "label", own)

    def _followed(
        self, name: str, old: Stream, new: Stream, before: Scale, ceiling: float, is_late: bool
    ) -> dict[str, Tracker]:
        """The trackers of one score. They start from `old`, and `before` judged `new`."""
        views = {name: (old._replace(weights=None), new._replace(weights=None))}
        if old.weights is not None and new.weights is not None:
            views[by_weight(name)] = (old.take(old.weights > 0), new.take(new.weights > 0))
        trackers = {}
        for key, (first, more) in views.items():
            tracker = self.trackers.get(key) or Tracker.start(*first)
            groups = None if tracker.groups is None else more.groups
            trackers[key] = tracker.after(
                more.scores, before, groups, more.weights, ceiling, is_late
            )
        return trackers

    def after_scores(self, new: Stream, ceiling: float, is_late: bool) -> Self:
        """With the alarm's scores of one more batch."""
        dependence = self.alarms.dependence
        old = Stream(self.alarms.scores, dependence.groups, dependence.weights)
        if dependence.codes is not None:
            old = old.take(dependence.codes.argsort(stable=True))
        trackers = self._followed(SCORE, old, new, self.scores, ceiling, is_late)
        return replace(self, trackers=self.trackers | trackers)

    def after_outcomes(self, rows: Columns, n_classes: int, ceiling: float, is_late: bool) -> Self:
        """With the figures of one more batch. No conformity above `ceiling` is kept."""
        if weight_of("label") not in self.rows:
            # A model of an earlier release has groups without it.
            rows = {name: part for name, part in rows.items() if name != weight_of("label")}
        old, new = (_stream(part, part[CONFORMITY], CONFORMITY) for part in (self.rows, rows))
        trackers = self._followed(CONFORMITY, old, new, self.conformity, ceiling, is_late)
        known = self
        if "label" not in self.rows:
            known = replace(self, rows={name: values[:0] for name, values in rows.items()})
        # Also for a class that is not in this batch, whose rows may be about to be pushed out.
        for code in range(n_classes):
            old, new = (_of_label(part, code) for part in (known.rows, rows))
            if len(new.scores) or of_class(code) not in self.trackers:
                before = known.class_conformity(code)
                trackers |= self._followed(of_class(code), old, new, before, math.inf, is_late)
        return replace(
            self,
            rows=_joined(self.rows, rows | {CONFORMITY: capped(rows[CONFORMITY], ceiling)}),
            trackers=self.trackers | trackers,
            n_outcomes=self.n_outcomes + len(rows[CONFORMITY]),
            least_effects=self.least_effects or self._group_effects(n_classes),
        )

    def _group_effects(self, n_classes: int) -> dict[str, float]:
        if GROUP not in self.rows or "wrong" not in self.rows:
            return {}
        effects = {"wrong": self.design_effect(self.rows["wrong"])}
        for code in range(n_classes):
            own = _of_label(self.rows, code)
            if len(own.scores):
                effects[of_class(code)] = design_effect(own.scores >= 0.5, own.groups, False)
        return effects

    def unbounded(self) -> Self:
        """For a target that has lost its bounds. Outcomes beyond them count as the furthest."""
        trackers = dict(self.trackers)
        for name in {CONFORMITY, by_weight(CONFORMITY)} & trackers.keys():
            trackers[name] = replace(trackers[name], scores=coverable(trackers[name].scores))
        rows = self.rows | {CONFORMITY: coverable(self.rows[CONFORMITY])}
        return replace(self, rows=rows, trackers=trackers)

    def to_tree(self) -> Tree:
        return {
            "alarms": self.alarms.to_tree(),
            "rows": self.rows,
            "tolerance": self.tolerance,
            "trackers": {name: tracker.to_tree() for name, tracker in self.trackers.items()},
            "bias": self.bias and self.bias.to_tree(),
            "n_outcomes": self.n_outcomes,
            "extrapolates": self.extrapolates,
            "weight_unit": self.weight_unit,
            "least_effects": self.least_effects,
            "receipts": self.receipts.to_tree(),
            "is_cross_validated": self.is_cross_validated,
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
            weight_unit=tree["weight_unit"],
            least_effects=tree["least_effects"],
            receipts=Receipts.from_tree(tree["receipts"]),
            is_cross_validated=tree["is_cross_validated"],
        )


def _stream(rows: Columns, values: Tensor, name: str) -> Stream:
    return Stream(values, rows.get(GROUP), rows.get(weight_of(name)))


def _of_label(rows: Columns, code: int) -> Stream:
    return _stream(rows, rows["class_conformity"], "label").take(rows["label"] == code)


def _joined(old: Columns, new: Columns) -> Columns:
    """The latest rows. A column that the old ones lack is shorter, and lines up from the end."""
    if GROUP in new:
        is_kept = thinned(old[GROUP], new[GROUP])
        new = new | {GROUP: renumbered(old[GROUP], new[GROUP])}
        new = {name: part[is_kept] for name, part in new.items()}
    both = {name: torch.cat([old.get(name, part[:0]), part]) for name, part in new.items()}
    weights = both.get(weight_of(CONFORMITY), torch.ones_like(both[CONFORMITY]))
    is_kept = latest(weights > 0, len(old[CONFORMITY]))
    return {name: part[is_kept[-len(part) :]] for name, part in both.items()}

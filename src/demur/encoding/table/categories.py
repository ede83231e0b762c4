"""Columns of labels: one-hot, and if they have too many, also as their mean targets."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.columns.categories import MISSING, UNSEEN
from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import DriftFeature, Features
from demur.encoding.encoder import ColumnView
from demur.encoding.scaling import Floats
from demur.encoding.table.block import FAINT, Block, Positions, Similar, surprise_at
from demur.encoding.table.target_means import cross_fitted, mix_features, places_among, shrunk_means
from demur.microaggregation import MIN_ROWS
from demur.randomness import integers, uniform
from demur.saved import Saved, Tree
from demur.wording import quoted

USUAL_SLOTS = 128
"""A column's most frequent categories get a coordinate each. Those without one share one."""

MORE_SLOTS = 1000
"""So many further categories of a table get their own, if training has them more than once."""
ROWS_BESIDE_A_MEAN = 50
"""Where a column has mean targets, a category needs so many rows for a coordinate. With fewer, it
would owe its coordinate to the luck of the split, and new rows with it would look strange."""
MEANS = "(mean targets)"


@dataclass(frozen=True)
class CategoryCoding(Saved):
    keys = "own_slots shared_slot blank_share blank_surprise unseen_surprise"
    own_slots: int
    shared_slot: bool
    blank_share: float
    blank_surprise: float
    unseen_surprise: float

    @classmethod
    def fit(cls, codes: Positions, n_categories: int, n_more: int, min_rows: int = 0) -> Self:
        blank_share = float((codes == MISSING).mean())
        # Good-Turing: new categories are about as common as those seen just once. Those that
        # were too rare to be listed cannot be told from new ones.
        counts = np.bincount(codes[codes >= 0])
        n_rare = int((codes == UNSEEN).sum())
        unseen_share = float((n_rare + (counts == 1).sum()) / len(codes))
        surprises = (surprise_at(share, len(codes)) for share in (blank_share, unseen_share))
        n_own = min(n_categories, USUAL_SLOTS) + min(int((counts[USUAL_SLOTS:] > 1).sum()), n_more)
        if min_rows:
            n_own = min(n_own, int((counts >= min_rows).sum()))
        return cls(n_own, n_categories > n_own or n_rare > 0, blank_share, *surprises)

    @property
    def n_slots(self) -> int:
        return max(1, self.own_slots + self.shared_slot + (self.blank_share > 0))

    def slots(self, codes: Positions) -> Positions:
        """The coordinate that each code switches on, or -1 for none."""
        slots = np.minimum(codes, self.own_slots)
        slots[codes == UNSEEN] = self.own_slots if self.shared_slot else -1
        slots[codes == MISSING] = self.n_slots - 1 if self.blank_share > 0 else -1
        return slots

    def surprise(self, codes: Positions) -> Floats:
        unseen = np.where(codes == UNSEEN, self.unseen_surprise, 0)
        return np.where(codes == MISSING, self.blank_surprise, unseen)


class CategoryBlock(Block):
    kind = "category"
    largest_gap = 3.0
    """What a category that no similar row shares is worth."""

    def __init__(
        self, schema: Schema, codings: list[CategoryCoding], means: dict[int, Floats] | None = None
    ) -> None:
        """`means` has [n_categories, K] for some columns. Their coordinates come last."""
        self.means = means or {}
        self.columns = schema.categorical
        self.codings = codings
        self.names = [column.name for column in self.columns]
        for column, coding in zip(self.columns, codings, strict=True):
            if coding.own_slots > len(column.categories) or coding.shared_slot not in (False, True):
                raise ValueError(f"the column {quoted(column.name)} has more slots than categories")
        widths = np.array([coding.n_slots for coding in codings])
        self.starts = np.cumsum(widths) - widths
        of_means = [column for column, table in self.means.items() for _ in table.T]
        self.n_faint = len(of_means)
        self.n_slots = int(widths.sum())
        self.column_ids = np.array([*np.repeat(np.arange(len(self.names)), widths), *of_means])
        if any(len(table) != len(self.columns[i].categories) for i, table in self.means.items()):
            raise ValueError("a column has other categories than mean targets")
        # What each code of each column stands for, so that all columns are looked up at once.
        codes = [np.arange(UNSEEN, max(len(c.categories), 1)) for c in self.columns]
        self.offsets = np.cumsum([0, *map(len, codes[:-1])]) - UNSEEN
        self.slots = np.concatenate(list(map(CategoryCoding.slots, codings, codes)))
        self.surprises = np.concatenate(list(map(CategoryCoding.surprise, codings, codes)))

    @classmethod
    def fit(
        cls,
        schema: Schema,
        names: list[str],
        cells: Cells,
        rows: Positions,
        setup: Floats | None = None,
    ) -> Self:
        """`setup` are the standardised targets of `rows`, if there are any: [N, K]."""
        sizes = [len(column.categories) for column in schema.categorical]
        codings = {}
        means = {}
        n_more = MORE_SLOTS
        # From the smallest up, so that what a column leaves of its share goes to the larger ones.
        for done, i in enumerate(np.argsort(sizes, kind="stable").tolist()):
            share = n_more // (len(sizes) - done)
            codes = cells.codes[rows, i]
            if setup is not None and sizes[i] > USUAL_SLOTS + share:
                # Three digits, like the centres of clusters.
                means[i] = shrunk_means(codes, setup, sizes[i]).astype(np.float16).astype(float)
            min_rows = ROWS_BESIDE_A_MEAN if i in means else 0
            codings[i] = CategoryCoding.fit(codes, sizes[i], share, min_rows)
            n_more -= max(codings[i].own_slots - USUAL_SLOTS, 0)
        return cls(schema, [codings[i] for i in range(len(sizes))], means)

    def lumped_shares(self, cells: Cells, rows: Positions) -> Floats:
        """For each column, the share of `rows` whose category is not told from others."""
        codes = cells.codes[rows]
        return ((codes >= self.n_told_apart) | (codes == UNSEEN)).mean(0)

    @property
    def n_told_apart(self) -> list[int]:
        codings = enumerate(self.codings)
        return [len(self.means[i]) if i in self.means else own.own_slots for i, own in codings]

    def details(self) -> dict[str, str]:
        return {self.names[column]: "also as each one's mean target" for column in self.means}

    def to_tree(self) -> Tree:
        means = [[column, torch.from_numpy(table).half()] for column, table in self.means.items()]
        return super().to_tree() | {"means": means}

    def for_training(
        self, cells: Cells, rows: Positions, targets: Floats, units: Positions
    ) -> Cells:
        """`cells` in which the means of `rows` are `cross_fitted`."""
        values = self._means_of(cells.codes)
        values[rows] = np.hstack(
            [
                cross_fitted(cells.codes[rows, i], targets, len(table), units)
                for i, table in self.means.items()
            ]
        )
        return replace(cells, parsed=cells.parsed | {MEANS: values})

    def _means_of(self, codes: Positions) -> Floats:
        """Zero for a cell in no category."""
        pairs = ((codes[:, [column]], table) for column, table in self.means.items())
        return np.hstack([table[own[:, 0].clip(0)] * (own >= 0) for own, table in pairs])

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        codings = [CategoryCoding.from_tree(column) for column in tree["columns"]]
        return cls(schema, codings, {i: table.double().numpy() for i, table in tree["means"]})

    def _encode(self, codes: Positions) -> Features:
        x = np.zeros((len(codes), len(self.column_ids)), np.float32)
        slots = self.slots[codes + self.offsets]
        rows, columns = np.nonzero(slots >= 0)
        x[rows, self.starts[columns] + slots[rows, columns]] = 1
        return x

    def encode(self, cells: Cells, rows: Positions) -> Features:
        codes = cells.codes[rows]
        x = self._encode(codes)
        if self.means:
            own = cells.parsed.get(MEANS)
            x[:, self.n_slots :] = self._means_of(codes) if own is None else own[rows]
        return x

    def draw(self, count: int, generator: Generator) -> Features:
        codes = [integers(generator, max(c.own_slots, 1), count).numpy() for c in self.codings]
        return self._encode(np.stack(codes, 1))

    def draw_from(self, centres: Features, generator: Generator) -> Features:
        # The largest of the shares, each over an exponential draw, is a draw by those shares.
        races = centres / -uniform(generator, *centres.shape).clamp_min(1e-9).log().numpy()
        x = np.zeros_like(centres)
        for column, start in enumerate(self.starts):
            x[np.arange(len(x)), start + self._slice(races, column).argmax(1)] = 1
        return x

    def _slice(self, x: Any, column: int) -> Any:
        return x[..., self.starts[column] : self.starts[column] + self.codings[column].n_slots]

    def _codes(self, x: Features, column: int) -> Positions:
        coding = self.codings[column]
        slots = self._slice(x, column).argmax(-1)
        return np.where(slots < coding.own_slots + coding.shared_slot, slots, MISSING)

    def decode(self, x: Tensor) -> dict[str, Any]:
        return {c.name: c.restore(self._codes(x.numpy(), i)) for i, c in enumerate(self.columns)}

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        return self.surprises[cells.codes[rows] + self.offsets]

    def surprise_phrase(self, cells: Cells, row: int, column: int) -> str:
        if cells.codes[row, column] == MISSING:
            return super().surprise_phrase(cells, row, column)
        text = quoted(cells.unseen[row, column])
        how = "was rare or absent" if self.columns[column].has_rare else "was not seen"
        return f"{self.names[column]} = {text} {how} in training"

    def is_blank(self, cells: Cells, rows: Positions | slice) -> NDArray[np.bool_]:
        return cells.codes[rows] == MISSING

    def views(self, cells: Cells) -> list[ColumnView]:
        return [ColumnView(codes == MISSING, codes == UNSEEN) for codes in cells.codes.T]

    def deviation(self, column: int, x: Features, similar: Similar, usual: float) -> Features:
        own = self._slice(x, column)
        shares = self._slice(similar.centres, column).mean(1)
        same = np.where(own.any(1), (own * shares).sum(1), 1 - shares.sum(1))
        return self.largest_gap * (1 - same) ** 4

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        categories = self.columns[column].categories
        n_own = self.codings[column].own_slots
        counts = similar.rows_each * self._slice(similar.centres, column).sum(1)[:, :n_own]
        show = cache(quoted)

        def phrase(row: int, code: int, counts: Features) -> str:
            if not counts.any() or (0 <= code < n_own and counts[code] > 0):
                return ""
            text = categories[code] if code >= 0 else cells.unseen.get((row, column))
            shown = "is missing" if code == MISSING else f"= {show(text)}"
            # What only a few rows have could be somebody's own.
            is_shared = counts.max() > MIN_ROWS - 0.5
            usual = f"mostly {show(categories[counts.argmax()])}" if is_shared else "others"
            return f"{self.names[column]} {shown} (similar training rows: {usual})"

        return list(map(phrase, rows.tolist(), cells.codes[rows, column].tolist(), counts))

    def drift_view(self, x: Features, axes: Any) -> Features:
        """The one-hot coordinates, and for each column with means, where those rank."""
        owners = self.column_ids[self.n_slots :]
        means = x[:, self.n_slots :] / FAINT
        places = [places_among(means[:, owners == i], table) for i, table in self.means.items()]
        return np.column_stack([x[:, : self.n_slots], *places])

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        def slots(column: int) -> NDArray[Any]:
            """A column's one-hot coordinates, and one more for the cells that have none."""
            own = self._slice(x, column)
            return np.hstack([own, 1 - own.sum(1, keepdims=True)])

        def describe(column: int) -> tuple[float, str]:
            old, new = (part.mean(0) for part in np.split(slots(column), [n_old]))
            # Shares sum to 1, so what one category gained tells more than what the others lost.
            slot = int((new - old).argmax())
            what = self._slot_name(column, slot, cells.codes[rows, column])
            change = f"{what} in {new[slot]:.0%} of rows, was {old[slot]:.0%}"
            return float(np.abs(new - old).sum() / 2), change

        features = [
            DriftFeature(name, partial(slots, i), partial(describe, i), n_listed=coding.own_slots)
            for i, (name, coding) in enumerate(zip(self.names, self.codings, strict=True))
        ]
        for column, places in zip(self.means, x[:, self.n_slots :].T, strict=True):
            features += mix_features(self.names[column], places, n_old)
        return features

    def _slot_name(self, column: int, slot: int, new_codes: Positions) -> str:
        coding = self.codings[column]
        if slot < coding.own_slots:
            return quoted(self.columns[column].categories[slot])
        if slot < coding.n_slots:
            return "a rare category" if coding.shared_slot and slot == coding.own_slots else "blank"
        if (new_codes == MISSING).sum() > (new_codes == UNSEEN).sum() and not coding.blank_share:
            return "blank"
        return "a category not seen in training"

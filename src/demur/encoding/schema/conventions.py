"""What the reader of a file was told or found out, which a model fitted on it remembers."""

from dataclasses import asdict, dataclass, field

import pandas as pd

from demur.encoding.schema.numbers import parse_number
from demur.encoding.schema.text import cell_text, distinct


@dataclass(frozen=True)
class Conventions:
    """They travel in a frame's `attrs`, so Python and the command line fit the same model."""

    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    last_year: int | None = None
    date_orders: dict[str, str] = field(default_factory=dict)  # by column

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Conventions":
        stored = frame.attrs.get("demur", {})
        return cls(
            tuple(stored.get("missing", ())),
            tuple(stored.get("not_missing", ())),
            stored.get("last_year"),
            stored.get("date_orders", {}),
        )

    def attach(self, frame: pd.DataFrame) -> None:
        if self != Conventions():
            frame.attrs["demur"] = asdict(self)


def blank_out(column: pd.Series, missing: tuple[str, ...], unit: str = "") -> pd.Series:
    """`column` without the cells that are one of the `missing` words, or have its value."""
    if not missing:
        return column
    numbers = {parse_number(word.replace(",", ".")) for word in missing} - {None}
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind not in "fiu":
        codes, values = distinct(column)
        hits = [cell_text(v) in missing or parse_number(v, unit) in numbers for v in values]
        found = pd.Series([*hits, False]).to_numpy()[codes]
    else:
        precision = column.dtype if column.dtype.kind == "f" else float
        found = column.isin(pd.Series(list(numbers), dtype=precision)).to_numpy(bool)
    return column.mask(found) if found.any() else column

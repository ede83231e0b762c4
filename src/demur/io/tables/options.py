"""What the user can say about a file instead of letting demur guess."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from demur.columns.notation import Notation
from demur.errors import InputError
from demur.wording import quoted

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_SPELLED = {**SEPARATORS, "\\t": "\t", "point": ".", "dot": ".", "none": ""}
_QUOTES = {"double": '"', "single": "'", "none": ""}


@dataclass
class ReadOptions:
    """The arguments of `read_table`. None asks for a guess."""

    separator: str | None = None
    quote: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header_line: int | None = None
    sheet: str | int | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    last_year: int | None = None

    def __post_init__(self) -> None:
        self.separator, self.decimal, self.thousands = (
            mark and _SPELLED.get(mark, mark)
            for mark in (self.separator, self.decimal, self.thousands)
        )
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n\0'):
            raise InputError(
                f'The separator must be one character, or "tab", not {quoted(self.separator)}.'
            )
        self.quote = self.quote and _QUOTES.get(self.quote, self.quote)
        if self.quote not in (None, *_QUOTES.values()) or self.quote == self.separator == "'":
            raise InputError(
                f'The quote must be "double", "single" or "none", not {quoted(self.quote)}.'
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f'The decimal mark must be "." or ",", not {quoted(self.decimal)}.')
        if self.thousands not in (None, "", ".", ",", " ", "'"):
            raise InputError(
                'The thousands mark must be ",", ".", "\'", "space" or "none", '
                f"not {quoted(self.thousands)}."
            )
        if self.decimal and self.decimal == self.thousands:
            raise InputError("The decimal mark and the thousands mark must differ.")
        if self.decimal is None and self.thousands in (".", ","):
            self.decimal = "," if self.thousands == "." else "."
        if self.header_line is not None and self.header_line < 0:
            raise InputError("The header line counts from 1; 0 means that there is no header.")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"{quoted(self.encoding)} is not a known encoding. Try utf-8, cp1252 or utf-16."
            ) from None

    def notation(self, separator: str) -> Notation:
        return Notation(
            decimal=self.decimal,
            thousands=self.thousands,
            date_order=self.date_order,
            missing=self.missing,
            not_missing=self.not_missing,
            last_year=self.last_year,
            separator=separator,
        )

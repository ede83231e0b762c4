"""CSV and its relatives."""

import csv
from collections.abc import Collection, Iterator
from pathlib import Path

import chardetng_py
import webencodings

from demur.errors import InputError
from demur.io.tables.dialect import declared_separator, detect_dialect
from demur.io.tables.options import SEPARATORS, ReadOptions
from demur.io.tables.sources import GridSource
from demur.limits import MAX_CELL_CHARS, MAX_LINE_CHARS
from demur.wording import option_hint, quoted

_SAMPLE_CHARS = 2**17
_ENCODING_SAMPLE_BYTES = 2**26


def guess_encoding(path: Path) -> str:
    """The encoding that a browser would read a text file in."""
    with path.open("rb") as file:
        data = file.read(_ENCODING_SAMPLE_BYTES) + file.readline(MAX_LINE_CHARS)
    # The two libraries spell Thai's label differently.
    label = chardetng_py.detect(data, allow_utf8=True).replace("cp874", "windows-874")
    return webencodings.decode(data, label)[1].codec_info.name


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """A text file's lines, with their line ends and without a byte-order mark."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
                if len(line) >= MAX_LINE_CHARS:
                    raise _too_long(number)
                yield line.lstrip("\ufeff") if number == 1 else line
    except UnicodeError:
        raise InputError(
            f"It is not all {encoding} text, and perhaps not a table. Save the file as UTF-8, or "
            f"name its encoding, as in {option_hint('encoding', 'cp1252')}."
        ) from None


def read_sample(path: Path, encoding: str) -> str:
    """The first lines of a text file."""
    lines = []
    size = 0
    for line in read_lines(path, encoding):
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARS and (len(lines) > 4 or size > 8 * _SAMPLE_CHARS):
            break
    return "".join(lines)


class DelimitedSource(GridSource):
    def __init__(
        self,
        path: Path,
        encoding: str,
        sample: str,
        options: ReadOptions,
        expected: Collection[str],
    ) -> None:
        super().__init__()
        # The csv module has only this process-wide setting, so it is raised and never lowered.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
        self._path = path
        self._encoding = encoding
        self._dialect = detect_dialect(sample[: 8 * _SAMPLE_CHARS], options.separator, expected)
        self._declares = declared_separator(sample) is not None
        self.separator = self._dialect.separator
        spelled = {mark: word for word, mark in SEPARATORS.items()}
        self.understood.append(
            ("separator", spelled.get(self.separator, quoted(self.separator)), "--separator")
        )
        self.read_header(expected, options.header_line)

    def rows(self) -> Iterator[tuple[int, list]]:
        line = 1
        row_start = 0
        self.chars_read = 0

        def counted_lines() -> Iterator[str]:
            for text in read_lines(self._path, self._encoding):
                self.chars_read += len(text)
                if self.chars_read - row_start > MAX_LINE_CHARS:
                    raise _too_long(line)
                yield text

        reader = self._dialect.reader(counted_lines())
        try:
            for row in reader:
                long_row = self.chars_read - row_start > MAX_CELL_CHARS
                if long_row and max(map(len, row)) > MAX_CELL_CHARS:
                    raise csv.Error("field limit")
                if line > 1 or not self._declares:
                    yield line, row
                line = reader.line_num + 1
                row_start = self.chars_read
        except csv.Error as error:
            if "limit" in str(error):
                raise InputError(
                    f"Line {line} has a cell of over {MAX_CELL_CHARS:,} characters, the limit. "
                    "Is a closing quote missing?"
                ) from None
            raise InputError(
                f"Line {line} has a quote that does not close at the end of its cell. "
                "Close it, and double any quote inside a quoted cell."
            ) from None


def _too_long(line: int) -> InputError:
    return InputError(f"Line {line} is over {MAX_LINE_CHARS:,} characters long, the limit.")

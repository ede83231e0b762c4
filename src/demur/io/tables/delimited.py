"""CSV and its relatives."""

import csv
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

import chardetng_py
import webencodings

from demur.errors import InputError
from demur.io.tables.dialect import declared_separator, detect_dialect
from demur.io.tables.options import SEPARATORS, ReadOptions
from demur.io.tables.quotes import StrayQuotes, split_at_separators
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
        sample = sample[: 8 * _SAMPLE_CHARS]
        self._dialect = detect_dialect(sample, options.separator, expected, options.quote)
        self._strays = StrayQuotes.of(sample, self._dialect) if options.quote is None else None
        self._declares = declared_separator(sample) is not None
        self.separator = self._dialect.separator
        spelled = {mark: word for word, mark in SEPARATORS.items()}
        self.understood.append(
            ("separator", spelled.get(self.separator, quoted(self.separator)), "--separator")
        )
        self.read_header(expected, options.header_line)

    def rows(self) -> Iterator[tuple[int, list]]:
        self.chars_read = 0
        self.open_line = 0
        lines = _Lines(read_lines(self._path, self._encoding))
        reader = self._dialect.reader(lines)
        while True:
            line = lines.start_row()
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if not (self._strays and self._strays.explains_error(lines.held[0])):
                    raise _unclosed(line, is_long="limit" in str(error)) from None
                is_stray = True
            else:
                is_stray = len(lines.held) > 1 and self._swallows_rows(line, lines.held)
            if is_stray:
                row = split_at_separators(lines.keep_first(), self._dialect)
                reader = self._dialect.reader(lines)
                self.warn_once(
                    "quote",
                    f"Line {line} has a quote that encloses no cell. It and any like it are read "
                    f"as text. To change that, use {option_hint('quote', 'double')}.",
                )
            if lines.size > MAX_CELL_CHARS and max(map(len, row)) > MAX_CELL_CHARS:
                raise _unclosed(line, is_long=True)
            self.chars_read += lines.size
            if not lines.held[-1].endswith(("\n", "\r")):
                self.open_line = line
            if line > 1 or not self._declares:
                yield line, row

    def _swallows_rows(self, line: int, texts: list[str]) -> bool:
        if self._strays is None or not self._strays.are_rows(texts):
            return False
        if self._strays.is_certain:
            return True
        raise InputError(
            f"A quote in line {line} joins {len(texts):,} lines into one row, though each looks "
            f"like a row of its own. If quotes are only text, use {option_hint('quote', 'none')}; "
            "if the cell spans these lines, use --quote double."
        )


class _Lines:
    """A file's lines for a csv reader. Those of the current row are held, and can be put back."""

    def __init__(self, source: Iterator[str]) -> None:
        self._source = source
        self._put_back: deque[str] = deque()
        self._line = 1
        self.held: list[str] = []
        self.size = 0

    def __iter__(self) -> Iterator[str]:
        while text := self._put_back.popleft() if self._put_back else next(self._source, ""):
            self.held.append(text)
            self.size += len(text)
            if self.size > MAX_LINE_CHARS:
                raise _too_long(self._line)
            yield text

    def start_row(self) -> int:
        """The number of the row's first line."""
        self._line += len(self.held)
        self.held.clear()
        self.size = 0
        return self._line

    def keep_first(self) -> str:
        self._put_back.extendleft(reversed(self.held[1:]))
        del self.held[1:]
        self.size = len(self.held[0])
        return self.held[0]


def _unclosed(line: int, is_long: bool) -> InputError:
    if is_long:
        return InputError(
            f"Line {line} has a cell of over {MAX_CELL_CHARS:,} characters, the limit. "
            "Is a closing quote missing?"
        )
    return InputError(
        f"Line {line} has a quote that does not close at the end of its cell. Close it, and "
        "double any quote inside a quoted cell. If quotes are only text in this file, use "
        f"{option_hint('quote', 'none')}."
    )


def _too_long(line: int) -> InputError:
    return InputError(f"Line {line} is over {MAX_LINE_CHARS:,} characters long, the limit.")

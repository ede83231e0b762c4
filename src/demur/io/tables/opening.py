"""Which reader a file needs. Its content tells: extensions lie, and standard input has none."""

import re
from collections.abc import Collection
from pathlib import Path

from demur.errors import InputError
from demur.io.tables.delimited import DelimitedSource, guess_encoding, read_sample
from demur.io.tables.excel import ExcelSource
from demur.io.tables.options import ReadOptions
from demur.io.tables.records import FENCE, JsonSource, ParquetSource
from demur.io.tables.sources import Source
from demur.io.tables.unpacking import first_bytes
from demur.notices import warn
from demur.wording import option_hint


def open_source(path: Path, options: ReadOptions, expected: Collection[str]) -> Source:
    """`path` is unpacked already. The `expected` names help to find the header."""
    source = _reader(path, options, expected)
    source.unnamed = {index for index, name in enumerate(source.names) if not name}
    for index in source.unnamed:
        # As pandas spells it, so that its frames fit the same model.
        name = f"Unnamed: {index}"
        while name in source.names:
            name += "_"
        source.names[index] = name
    return source


def _reader(path: Path, options: ReadOptions, expected: Collection[str]) -> Source:
    if path.is_dir():
        return ParquetSource(path)
    magic = first_bytes(path, 8)
    if magic.startswith(b"PAR1") and not magic[4:].decode("latin-1").isprintable():
        return ParquetSource(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return ExcelSource(path, options, expected)
    encoding = options.encoding or guess_encoding(path)
    if not (options.encoding or encoding.startswith("utf")):
        warn(
            f"The file is not UTF-8, and {encoding} is only a guess. If letters come out wrong, "
            f"name the encoding, as in {option_hint('encoding', 'cp1252')}."
        )
    sample = read_sample(path, encoding)
    for pattern, refusal in _NOT_TABLES.items():
        if re.match(pattern, sample[:20_000], re.I):
            raise InputError(refusal)
    source: Source
    start = re.match(r'\s*+(\[)?\s*+\{\s*["}]', FENCE.sub("", sample))
    if options.separator is None and start:
        source = JsonSource(path, encoding, is_array=bool(start[1]))
    else:
        source = DelimitedSource(path, encoding, sample, options, expected)
    source.understood.insert(0, ("encoding", encoding, "--encoding"))
    return source


_NOT_TABLES = {
    r"[^\n]*[\0-\x08]": (
        "This is not a table: demur reads CSV, Excel, Parquet and JSON Lines. If it is text, "
        f"name its encoding, as in {option_hint('encoding', 'utf-16-le')}."
    ),
    r"\s*<(\?xml|!doctype|html|table)": (
        "This is a web page or XML, not a table. Save the table as CSV or Excel."
    ),
    r"(?:[^\n]*+\n)*?@relation\s[^@]*+@attribute\s": (
        "This is an ARFF file, which demur does not read. Save it as CSV."
    ),
    r'(\s*+(//|#)[^\n]*+\n)++\s*\{\s*"': (
        "This is JSON Lines below a comment. Remove the lines above the first {."
    ),
}

"""Which encoding a text file has."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from demur.errors import InputError
from demur.io.tables.options import how
from demur.io.tables.unpacking import first_bytes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_LEGACY = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("mac_roman", "cp850", "cp866", "koi8_r", "iso8859_2", "iso8859_15"),
    *("cp932", "gb18030", "cp949", "cp950", "euc_jp"),
)
_NOT_WESTERN = re.compile(
    r"[^\0-\x7f]{3}|[^\0-\x7fÀ-ÖØ-öø-ÿœ€£°µ²³½§®©±×–—‘’“”…\xa0]|[a-z][À-Þ³][a-z]"
)


def detect_encoding(path: Path, known_words: Iterable[str] = ()) -> tuple[str, bool]:
    """The encoding, and whether it is certain enough to pass without a warning.

    `known_words`, the names and categories that a model expects, decide between legacy encodings.
    """
    head = first_bytes(path, 4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, True
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 8, 10 * min(even, odd), 1):
        return ("utf-16-le" if odd > even else "utf-16-be"), True
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > max(len(head) // 20, 2):
        raise InputError("This is not a table: demur reads CSV, Excel, Parquet and JSON Lines.")
    if first_undecodable_line(path, "utf-8") is None:
        return "utf-8", True
    sample = _lines_beyond_ascii(path)
    as_utf8 = sample.decode(errors="replace")
    broken = as_utf8.count("\ufffd")
    if len(re.findall(r"[^\0-\x7f]", as_utf8)) - broken > 2 * broken:
        return "utf-8", True  # damaged UTF-8, and reading it will name the line
    return _guess_legacy(sample, [word for word in known_words if not word.isascii()][:500])


def undecodable(path: Path, encoding: str) -> InputError:
    """The refusal of a file that is not in `encoding`."""
    line = first_undecodable_line(path, encoding)
    return InputError(
        f"{f'Line {line}' if line else 'It'} is not {encoding} text. Save the file as UTF-8, "
        f"or name its encoding, as in {how('encoding', 'cp1252')}."
    )


def first_undecodable_line(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with path.open("rb") as file:
        try:
            while block := file.read(2**20):
                line += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
        except UnicodeError:
            return line
    return None


def _lines_beyond_ascii(path: Path) -> bytes:
    sample = bytearray()
    with path.open("rb") as file:
        while len(sample) < 2**16 and (line := file.readline(2**16)):
            if not line.isascii():
                sample += line
    return bytes(sample)


def _guess_legacy(sample: bytes, known_words: list[str]) -> tuple[str, bool]:
    def matches(encoding: str) -> int:
        text = unicodedata.normalize("NFC", sample.decode(encoding, errors="replace"))
        return sum(word in text for word in known_words)

    if known_words and matches(best := max(_LEGACY, key=matches)):
        return best, True
    if not _NOT_WESTERN.search(sample.decode("cp1252", errors="replace")):
        return "cp1252", True
    import chardet

    try:
        return codecs.lookup(chardet.detect(sample)["encoding"] or "latin-1").name, False
    except LookupError:
        return "latin-1", False

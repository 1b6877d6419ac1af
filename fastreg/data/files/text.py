"""A text file, compressed or not, in pieces that threads can parse apart."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fastreg.messages import option

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_LONGEST_CELL = 2**21  # characters; a quote that is open for longer is taken for a stray one


class Piece(NamedTuple):
    text: str  # whole lines, each ended by \n
    first_line: int  # counted from 1
    n_lines: int
    progress: float  # the share of the file that has been read


def pieces(path: Path, encoding: str, skip: int, size: int) -> Iterator[Piece]:
    """The text below the first `skip` lines, about `size` characters at a time."""
    with pa.OSFile(str(path)) as file:
        if encoding.lower() == "utf-16" and file.read_at(2, 0) != codecs.BOM_UTF16_BE:
            encoding = "utf-16-le"  # which also takes a file that has no byte-order mark
        file.seek(0)
        unpacked = pa.input_stream(file, _CODECS.get(path.suffix.lower()))
        stream = io.TextIOWrapper(unpacked, encoding)
        try:
            for _ in zip(range(skip), stream, strict=False):
                pass
            line = skip + 1
            while text := stream.read(size) + stream.readline():
                text += _rest_of_quote(text, stream)
                text = text.removeprefix("\ufeff") + ("" if text.endswith("\n") else "\n")
                if "\0" in text:  # UTF-16 read as something else, or no text at all
                    raise UnicodeError
                n_lines = text.count("\n")
                yield Piece(text, line, n_lines, file.tell() / file.size())
                line += n_lines
        except UnicodeError:
            raise ValueError(
                f"{path} is not text in the encoding {encoding}. Set {option('encoding')}, for "
                "example to utf-16, latin-1 or cp1252."
            ) from None


def _rest_of_quote(text: str, stream: io.TextIOBase) -> str:
    """The lines that close a quoted cell, if `text` ends within one."""
    rest = io.StringIO()
    quotes = text.count('"') if '"' in text else 0
    while quotes % 2 and rest.tell() < _LONGEST_CELL and (line := stream.readline()):
        rest.write(line)
        quotes += line.count('"')
    return rest.getvalue()

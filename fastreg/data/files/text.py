"""A text file, compressed or not, in pieces that threads can parse apart."""

import codecs
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from operator import iand
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastreg.messages import option, some

_ARROW_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
COMPRESSED = *_ARROW_CODECS, ".xz", ".zip"
_LONGEST_CELL = 2**21  # characters; a quote that is open for longer is taken for a stray one
_IN_CACHE = 2**17  # characters, which are decoded and counted together


class Piece(NamedTuple):
    data: bytes  # whole lines in UTF-8, each ended by \n
    first_line: int  # counted from 1
    n_lines: int
    progress: float  # the share of the file that has been read

    @property
    def text(self) -> str:
        return self.data.decode()


def only_member(path: Path) -> str:
    """The name of the one file in a zip archive. Those that macOS adds do not count."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} cannot be read: {error}. It may be damaged.") from None
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise ValueError(f"{path} holds {len(names)} files, not one: {some(names)}. Unpack it.")
    return names[0]


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Any, Callable[[], float]]]:
    """A stream of its bytes, and a function that gives the share of the file that has been read."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        stream: Any = file
        try:
            if suffix == ".zip":
                stream = stack.enter_context(zipfile.ZipFile(file).open(only_member(path)))
            elif suffix == ".xz":
                stream = stack.enter_context(lzma.open(file))
            elif suffix in _ARROW_CODECS:
                import pyarrow as pa

                stream = io.BufferedReader(pa.input_stream(file, _ARROW_CODECS[suffix]))
            yield stream, lambda: file.tell() / size
        except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(error) from None


def first_bytes(path: Path) -> bytes:
    with suppress(OSError), unpacked(path) as (stream, _):  # its reader says what is wrong
        return bytes(stream.read(2**12))
    return b""


def occurrences(marks: bytes, data: bytes) -> int:
    """How often these bytes occur in a row. On many, `bytes.count` is ten times slower."""
    if len(data) < 2**12:
        return data.count(marks)
    values = np.frombuffer(data, np.uint8)
    n = max(0, len(values) - len(marks) + 1)
    matches = (values[i : i + n] == mark for i, mark in enumerate(marks))
    return int(np.count_nonzero(reduce(iand, matches)))


def pieces(path: Path, encoding: str, skip: int, size: int) -> Generator[Piece, None, None]:
    """The text below the first `skip` lines, about `size` characters at a time."""
    if encoding.lower() == "utf-16" and not first_bytes(path).startswith(codecs.BOM_UTF16_BE):
        encoding = "utf-16-le"  # which also takes a file that has no byte-order mark
    with unpacked(path) as (raw, progress), io.TextIOWrapper(raw, encoding) as stream:
        try:
            for _ in zip(range(skip), stream, strict=False):
                pass
            line = skip + 1
            while (found := _whole_lines(stream, size))[1]:
                yield Piece(found[0], line, found[1], progress())
                line += found[1]
        except UnicodeError:
            raise ValueError(
                f"{path} is not text in the encoding {encoding}. Set {option('encoding')}, for "
                "example to utf-16, latin-1 or cp1252."
            ) from None


def _whole_lines(stream: io.TextIOBase, size: int) -> tuple[bytes, int]:
    """The next characters, up to a line's end outside quotes, and the number of their lines."""
    parts, n_lines, n_quotes = list[bytes](), 0, 0

    def take(text: str) -> int:
        nonlocal n_lines, n_quotes
        if b"\0" in (part := text.encode()):  # UTF-16 read as something else, or no text at all
            raise UnicodeError
        n_lines += occurrences(b"\n", part)
        n_quotes += b'"' in part and occurrences(b'"', part)
        parts.extend([part] if part else [])
        return len(text)

    while size and (taken := take(stream.read(min(size, _IN_CACHE)))):
        size -= taken
    beyond = take(stream.readline())
    while n_quotes % 2 and beyond < _LONGEST_CELL and (taken := take(stream.readline())):
        beyond += taken
    if parts and not parts[-1].endswith(b"\n"):
        take("\n")
    return b"".join(parts).removeprefix(codecs.BOM_UTF8), n_lines

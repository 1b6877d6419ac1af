"""Write a file so that, whatever happens, its path holds the old content or all of the new."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_provisional: list[tuple[Path, ...]] = []


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise if the file cannot be written. A command asks this before its long work."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} for {path}. Create it first.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"There is no permission to write {path}. Choose another place.")


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # never made, or a folder that holds something else
            path.rmdir() if path.is_dir() else path.unlink()


def _remove_and_end(number: int, frame: object) -> None:
    """End the process as the signal would have. An exception from here could be swallowed."""
    for paths in reversed(_provisional):
        _remove(paths)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process survives that


@contextmanager
def provisional(*paths: Path) -> Iterator[None]:
    """Remove these new files and folders if the block fails, or a signal ends the process in it.

    A signal that the program handles or ignores is left alone.
    """
    may_handle = threading.current_thread() is threading.main_thread()
    caught = [n for n in _ENDING if may_handle and signal.getsignal(n) is signal.SIG_DFL]
    _provisional.append(paths)
    try:
        for number in caught:
            signal.signal(number, _remove_and_end)
        yield
    except BaseException:
        _remove(paths)
        raise
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
        _provisional.remove(paths)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error."""
    require_writable(path)
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # a pipe or a device is written to, not replaced
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()  # so that a link stays a link
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    with provisional(draft):
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)

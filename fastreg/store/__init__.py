"""`save` and `load`: models as .npz files that hold data and no code.

`kinds` and `records` list what a file may hold, and `encoding` turns that into JSON and arrays and
back. Each field is checked as it is loaded, since kernels trust every shape. The format is in
docs/saving.md, and every later release must read it.
"""

import json
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

from fastreg.data.memory import require_memory
from fastreg.store.atomic import replacing
from fastreg.store.encoding import Arrays, Unknown, decode, encode
from fastreg.store.kinds import require_model
from fastreg.store.stateless import without_state

__all__ = ["load", "save"]

VERSION = 1
_ZIP = b"PK\x03\x04"
_NEWER = "Upgrade fastreg to read it."


def save(model: Any, path: str | os.PathLike[str], *, state: bool = True) -> None:
    """Write an estimator, a Pipeline of them, or Moments to exactly this path.

    An earlier file there stays whole until the new one is complete. What cannot be stored, such as
    a function for a parameter, is refused by name before anything is written.

    No file holds training rows. With `state=False` it holds no Moments either: the loaded model
    predicts and scores, and refuses `partial_fit` and `summary`.
    """
    require_model(model)
    if not isinstance(state, bool | np.bool_):
        raise ValueError(f"state must be True or False, not {state!r}.")
    if not state:
        model = without_state(model)
    arrays: Arrays = {}
    contents = encode(model, arrays)
    try:
        decode(contents, arrays)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved: {error}. Fit it again.") from None
    text = json.dumps(contents, allow_nan=False).encode("ascii")
    entries: dict[str, Any] = {"fastreg_format": VERSION, "contents": text} | arrays
    with replacing(path) as file:
        np.savez(file, **entries)


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `save` wrote. It predicts the same, and continues `partial_fit`."""
    with open(os.path.expanduser(path), "rb") as file:
        contents, arrays = _read(file, path)
    try:
        model = decode(json.loads(contents.item()), arrays)
        require_model(model)
    except Unknown as error:
        raise ValueError(f"{path} holds {error}, which this fastreg lacks. {_NEWER}") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as e:
        raise _damaged(path, e) from None
    return model


def _read(file: BinaryIO, path: object) -> tuple[np.ndarray, Arrays]:
    foreign = ValueError(f"{path} is not a saved fastreg model. Pass a file that fastreg wrote.")
    if not _ZIP.startswith(file.read(len(_ZIP))):
        raise foreign
    try:
        arrays = _arrays(file, path)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy report damage with a dozen kinds of exception
        raise _damaged(path, error) from None
    version, contents = arrays.pop("fastreg_format", None), arrays.pop("contents", None)
    if version is None or version.shape or version.dtype.kind != "i" or version < 1:
        raise foreign
    if version > VERSION:
        raise ValueError(
            f"{path} is in format {version}, and this fastreg reads up to {VERSION}. {_NEWER}"
        )
    if contents is None:
        raise _damaged(path, "it has no contents")
    return contents, arrays


def _arrays(file: BinaryIO, path: object) -> Arrays:
    """Every entry, or none if the archive is another program's."""
    with zipfile.ZipFile(file) as archive:
        if "fastreg_format.npy" not in archive.namelist():
            return {}
        size = sum(entry.file_size for entry in archive.infolist())
        require_memory(size, f"Loading {path}", "Load it where there is more memory.")
        if entry := archive.testzip():
            raise ValueError(f"the checksum of {entry} is wrong")
    file.seek(0)
    with np.load(file, allow_pickle=False) as entries:
        return {name: np.asarray(entries[name]) for name in entries.files}


def _damaged(path: object, cause: object) -> ValueError:
    return ValueError(f"{path} is cut short or damaged ({cause}). Copy it or save it again.")

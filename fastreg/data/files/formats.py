"""Which format a file has, by its first bytes or else its suffix."""

import re
import zipfile
from pathlib import Path

from fastreg.data.files.text import COMPRESSED, first_bytes, only_member

_BY_START = {
    b"\x93NUMPY": "npy",
    b"PAR1": "Parquet",
    b"ARROW1": "Feather",
    b"<stata_dta>": "Stata",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"SQLite format": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"%PDF": "a PDF document",
}
_SUFFIXES = {
    "npy": "npy",
    "Parquet": "parquet parq pq",
    "Feather": "feather arrow ipc",
    "ORC": "orc",
    "Stata": "dta",
    "workbook": "xlsx xlsm xlsb ods",
    "JSON Lines": "jsonl ndjson",
    "LIBSVM": "libsvm svm svmlight",
    "a JSON document": "json",
    "an archive of NumPy arrays": "npz",
    "an SPSS file": "sav zsav",
    "a SAS file": "sas7bdat xpt",
    "an R data file": "rds rda rdata",
    "a pickle": "pkl pickle joblib",
    "a MATLAB file": "mat",
    "an Avro file": "avro",
    "a database": "db duckdb mdb accdb",
    "an ARFF file": "arff",
    "a page of XML or HTML": "xml html htm",
    "an archive of several files": "tar tgz 7z rar",
    "a document": "docx pptx odt numbers",
}
_BY_SUFFIX = {f".{suffix}": name for name, own in _SUFFIXES.items() for suffix in own.split()}
_TEXT = "CSV", "JSON Lines", "LIBSVM"
_BINARY = "npy", "Parquet", "Feather", "ORC", "Stata", "workbook"
_LIBSVM_LINE = re.compile(rb"(#.*\n)*[-+]?[\d.eE+-]+([ \t]+\d+:[-+]?[\d.eE+-]+)+\s")


def stated_format(path: Path) -> str | None:
    """The format that its first bytes or its suffix state, if any."""
    with path.open("rb") as file:
        start = file.read(16)
    stated = (name for mark, name in _BY_START.items() if start.startswith(mark))
    return next(stated, _BY_SUFFIX.get(path.suffix.lower()))


def format_of(path: Path) -> str:
    """One of the formats that can be read, or an error that names what the file is."""
    found = stated_format(path)
    if found is None and path.suffix.lower() in COMPRESSED:
        inner = only_member(path) if path.suffix.lower() == ".zip" else path.stem
        if (found := _BY_SUFFIX.get(Path(inner).suffix.lower())) in _BINARY:
            raise ValueError(f"{path} holds a file of the format {found}. Unpack it first.")
    elif found is None and zipfile.is_zipfile(path):
        found = "a zip archive"
    if found is None:
        return "LIBSVM" if _LIBSVM_LINE.match(first_bytes(path)) else "CSV"
    if found not in (*_TEXT, *_BINARY):
        raise ValueError(
            f"{path} is {found}, which fastreg does not read. Save its table as CSV, Parquet, "
            "JSON Lines (.jsonl) or .npy."
        )
    return found

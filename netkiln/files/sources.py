"""Opens a data file by its content, whatever its name."""

import bz2
import gzip
import lzma
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from netkiln.errors import InvalidInput
from netkiln.files.archives import is_zip_start, members
from netkiln.files.array_parts import ArraySource
from netkiln.files.arrays import NPY_START, StoredArray, is_idx_start
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource

Source = ArraySource | FolderSource | DocumentSource

_COMPRESSIONS = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_DOCUMENTS = (".csv", ".tsv", ".txt", ".data", ".json", ".jsonl", ".parquet")
_DAMAGE = (
    EOFError,
    NotImplementedError,
    ValueError,
    SyntaxError,  # This and the next come from NumPy's header parser.
    tokenize.TokenError,
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
)


@contextmanager
def open_source(file: BinaryIO, name: str, max_bytes: int, encoding: str = "") -> Iterator[Source]:
    """Damage that shows while the block reads the source is reported as the file's fault.

    `encoding` is that of any text in it. If it is empty, it is found.
    """
    try:
        yield _source(file, name, max_bytes, encoding)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):  # Our disk's fault. 22 is a bad seek.
            raise
        raise InvalidInput("BAD_DATA", f"{name} is damaged or cut short: {error}.") from error


def _source(file: BinaryIO, name: str, max_bytes: int, encoding: str) -> Source:
    start = _start(file)
    for mark, decompress in _COMPRESSIONS.items():
        if start.startswith(mark):
            file = cast(BinaryIO, decompress(file))  # type: ignore[operator]
            start = _start(file)
            break
    if not start:
        raise InvalidInput("BAD_DATA", f"{name} is empty.")
    if start.startswith(NPY_START) or is_idx_start(start):
        format = "idx" if is_idx_start(start) else "npy"
        return ArraySource(format, name, {"": StoredArray.at(name, lambda: file)}, max_bytes)
    if is_zip_start(start):
        found = list(members(file, max_bytes))
        if found and all(member.path.endswith(".npy") and "/" not in member.path for member in found):
            arrays = {
                member.path[:-4]: StoredArray.at(f"{member.path[:-4]!r} in {name}", member.open) for member in found
            }
            return ArraySource("npz", name, arrays, max_bytes)
        if any(member.path == "xl/workbook.xml" for member in found):
            return DocumentSource("xlsx", name, file, max_bytes)
        if len(found) == 1 and found[0].path.lower().endswith(_DOCUMENTS):
            return _document(cast(BinaryIO, found[0].open()), name, max_bytes, encoding)
    if is_zip_start(start) or start[257:262] == b"ustar" or start == bytes(tarfile.BLOCKSIZE):
        return FolderSource(file, name, max_bytes, encoding)
    return _document(file, name, max_bytes, encoding)


def _document(file: BinaryIO, name: str, max_bytes: int, encoding: str) -> DocumentSource:
    format = "parquet" if _start(file).startswith(b"PAR1") else "text"
    return DocumentSource(format, name, file, max_bytes, encoding)


def _start(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    return start

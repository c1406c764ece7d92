"""Opens a data file. Its format is recognised from its content, not from its name."""

import bz2
import errno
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
from netkiln.files.archives import Member, check_size, is_tar_start, is_zip_start, members
from netkiln.files.array_parts import ArraySource
from netkiln.files.arrays import NPY_START, StoredArray, is_idx_start
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource

Source = ArraySource | FolderSource | DocumentSource

_DECOMPRESSORS_BY_MAGIC = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_DOCUMENT_EXTENSIONS = (".csv", ".tsv", ".txt", ".data", ".json", ".jsonl", ".parquet")
# What the decompressors and parsers raise for a damaged file.
_CORRUPTION_ERRORS = (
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
    """Opens a data file. A parsing error inside the `with` block is reported as damage to the file.

    `encoding` applies to any text in the file. If it is empty, it is detected.
    """
    try:
        yield _recognise(file, name, max_bytes, encoding)
    except _CORRUPTION_ERRORS as error:
        # Decompressors raise OSError without an errno, and a damaged offset makes seek fail with EINVAL.
        is_disk_error = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if is_disk_error:
            raise
        raise InvalidInput("BAD_DATA", f"{name} is damaged or cut short: {error}.") from error


def _recognise(file: BinaryIO, name: str, max_bytes: int, encoding: str) -> Source:
    file = _decompressed(file)
    start = _first_block(file)
    if not start:
        raise InvalidInput("BAD_DATA", f"{name} is empty.")
    if start.startswith(NPY_START) or is_idx_start(start):
        format = "idx" if is_idx_start(start) else "npy"
        return ArraySource(format, name, {"": StoredArray.at(name, lambda: file)}, max_bytes)
    if is_zip_start(start):
        return _zip_source(file, name, max_bytes, encoding)
    is_empty_tar = start == bytes(tarfile.BLOCKSIZE)
    if is_tar_start(start) or is_empty_tar:
        return FolderSource(file, name, max_bytes, encoding)
    return _document_source(file, name, max_bytes, encoding)


def _decompressed(file: BinaryIO) -> BinaryIO:
    """Wraps a gzip, bzip2 or xz file in its decompressor. Any other file is returned as it is."""
    start = _first_block(file)
    for magic, open_compressed in _DECOMPRESSORS_BY_MAGIC.items():
        if start.startswith(magic):
            return cast(BinaryIO, open_compressed(file))  # type: ignore[operator]
    return file


def _zip_source(file: BinaryIO, name: str, max_bytes: int, encoding: str) -> Source:
    """A zip file may be an .npz file, an xlsx workbook, one zipped document, or a folder."""
    if isinstance(file, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
        check_size(file.seek(max_bytes + 1), max_bytes)  # A zip is read from its end, however far away that is.
    contents = list(members(file, max_bytes))
    is_npz = contents and all(member.path.endswith(".npy") and "/" not in member.path for member in contents)
    if is_npz:
        return ArraySource("npz", name, _npz_arrays(contents, name), max_bytes)
    if any(member.path == "xl/workbook.xml" for member in contents):
        return DocumentSource("xlsx", name, file, max_bytes)
    if len(contents) == 1 and contents[0].path.lower().endswith(_DOCUMENT_EXTENSIONS):
        return _document_source(cast(BinaryIO, contents[0].open()), name, max_bytes, encoding)
    return FolderSource(file, name, max_bytes, encoding)


def _npz_arrays(contents: list[Member], file_name: str) -> dict[str, StoredArray]:
    arrays = {}
    for member in contents:
        key = member.path.removesuffix(".npy")
        arrays[key] = StoredArray.at(f"{key!r} in {file_name}", member.open)
    return arrays


def _document_source(file: BinaryIO, name: str, max_bytes: int, encoding: str) -> DocumentSource:
    format = "parquet" if _first_block(file).startswith(b"PAR1") else "text"
    return DocumentSource(format, name, file, max_bytes, encoding)


def _first_block(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    return start

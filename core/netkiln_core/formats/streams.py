"""Any data file as a stream of blocks of rows, which can be started in the middle. For batch prediction."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.array_parts import ArraySource
from netkiln.files.folders import FolderSource
from netkiln.files.sources import Source
from netkiln.files.splits import EVALUATION, choose_part
from netkiln.protocol.limits import MAX_DOCUMENT_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1.datasets_pb2 import Dataset, Part
from netkiln.v1.models_pb2 import ColumnReading
from netkiln_core.formats.media_tables import MediaTable, MediaTables
from netkiln_core.formats.tables.documents import read_table
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.parquet import ParquetTable
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.text_blocks import TextBlocks, can_stream

BLOCK_BYTES = 8 << 20
MAX_BLOCK_ROWS = 16_384
BLOCK_FILES = 64


class Block(NamedTuple):
    table: Table
    """For a folder, it holds the files' paths. For arrays, it holds the row numbers."""
    end: int
    """Where the next block starts."""
    arrays: dict[str, Array] | None = None
    """The model's inputs, unless they are in the table."""
    records: list[Any] | None = None
    """The table's rows as JSON had them."""
    readings: Sequence[ColumnReading] = ()
    """For the columns that this file writes in another convention than the training data did."""


class Stream(Protocol):
    """A position is a byte offset in a text file, and a row number in any other."""

    def ends(self) -> Iterator[int]:
        """The positions at which it can be cut, and its end."""

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        """The blocks between two such positions. A `stop` of None is the end."""


def stream_of(source: Source, *, named_inputs: list[str], hints: ReadHints, whole: bool, medium: str = "") -> Stream:
    """With `whole`, a table comes as one block, for a model that needs all its rows together."""
    if isinstance(source, FolderSource):
        return _folder_stream(source, medium)
    if isinstance(source, ArraySource):
        return _ArrayStream(source, named_inputs)
    if source.format == "parquet" and not whole:
        return _ParquetStream(ParquetTable(source.file, source.name, hints.limit))
    source.detect_encoding()
    if source.format == "text" and can_stream(source.start(), source.encoding) and not whole:
        return _TextStream(TextBlocks(source.file, source.name, source.encoding, hints))
    return _InMemoryStream(read_table(source, hints), as_one_block=whole)


def files_block(name: str, files: list[tuple[str, bytes]], end: int) -> Block:
    """`files` holds the path and the content of each."""
    paths, contents = zip(*files, strict=True)
    table = Table(name, ["path"], [pa.array(paths, pa.large_string())])
    return Block(table, end, arrays={"": np.array(contents, object)})


def _folder_stream(source: FolderSource, medium: str) -> Stream:
    if medium:
        media = MediaTables(source, MAX_DOCUMENT_BYTES)
        if media.tables:
            outline = Dataset(name=source.name, parts=[Part(name=name) for name in media.tables])
            part = choose_part(outline, "", EVALUATION)
            return _MediaTableStream(media, media.tables[part.name])
    return _FileStream(source, is_audio=medium == "audio")


def _block_ends(row_count: int, block_rows: int) -> Iterator[int]:
    yield from range(block_rows, row_count, block_rows)
    yield row_count


def _rows_per_block(row_bytes: float) -> int:
    return int(np.clip(BLOCK_BYTES / max(row_bytes, 1), 1, MAX_BLOCK_ROWS))


class _TextStream(NamedTuple):
    blocks: TextBlocks

    def ends(self) -> Iterator[int]:
        return self.blocks.ends()

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        return (Block(block.table, block.end, records=block.records) for block in self.blocks.read(start, stop))


class _InMemoryStream(NamedTuple):
    """A table that had to be read all at once. It has no position to be cut at, so it is always read in full."""

    table: Table
    as_one_block: bool

    def ends(self) -> Iterator[int]:
        yield len(self.table)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        block_rows = len(self.table) if self.as_one_block else MAX_BLOCK_ROWS
        for first_row in range(0, len(self.table), block_rows):
            end = min(first_row + block_rows, len(self.table))
            rows = self.table.rows(first_row, end)
            if first_row == 0:
                rows.findings.extend(self.table.findings)
            yield Block(rows, end)


class _ParquetStream:
    def __init__(self, file: ParquetTable) -> None:
        self._file = file
        self._group_bounds = np.cumsum([0, *file.group_rows]).tolist()
        self._row_count = sum(file.group_rows)

    def ends(self) -> Iterator[int]:
        return _block_ends(self._row_count, _rows_per_block(self._file.row_bytes(0) if self._row_count else 1))

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        stop = self._row_count if stop is None else stop
        if not self._row_count:
            yield Block(self._file.without_rows(), 0)
        for group, (group_start, group_end) in enumerate(pairwise(self._group_bounds)):
            if group_end <= start or group_start >= stop:
                continue
            # A row group can only be decoded from its beginning.
            block_start = group_start
            for block in self._file.blocks(group, _rows_per_block(self._file.row_bytes(group))):
                block_end = block_start + len(block)
                if block_end > start:
                    end = min(block_end, stop)
                    yield Block(block.rows(max(0, start - block_start), end - block_start), end)
                if block_end >= stop:
                    break
                block_start = block_end


class _ArrayStream:
    def __init__(self, source: ArraySource, named_inputs: list[str]) -> None:
        self._name = source.name
        self._arrays = source.inputs(named_inputs)
        shapes = [array.shape for array in self._arrays.values()]
        has_scalar = not all(shapes)
        if has_scalar or len({shape[0] for shape in shapes}) > 1:
            raise InvalidInput("WRONG_SHAPE", f"The arrays in {source.name} do not have the same number of rows.")
        self._row_count = shapes[0][0]
        size_bytes = sum(array.size_bytes for array in self._arrays.values())
        self._block_rows = _rows_per_block(size_bytes / max(self._row_count, 1))

    def ends(self) -> Iterator[int]:
        return _block_ends(self._row_count, self._block_rows)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        stop = self._row_count if stop is None else stop
        blocks_by_array = [array.blocks(start, stop, self._block_rows) for array in self._arrays.values()]
        for blocks in zip(*blocks_by_array, strict=True):
            end = start + len(blocks[0])
            row_numbers = Table(self._name, ["row"], [pa.array(np.arange(start, end))])
            yield Block(row_numbers, end, arrays=dict(zip(self._arrays, blocks, strict=True)))
            start = end


class _FileStream(NamedTuple):
    """All the images or sounds of a folder or an archive."""

    source: FolderSource
    is_audio: bool

    def ends(self) -> Iterator[int]:
        file_count = sum(1 for _ in self.source.members(self.is_audio))
        if not file_count:
            raise InvalidInput("BAD_DATA", f"{self.source.name} holds no {'sounds' if self.is_audio else 'images'}.")
        return _block_ends(file_count, BLOCK_FILES)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        files = map(self.source.read, islice(self.source.members(self.is_audio), start, stop))
        end = start
        while block_files := list(islice(files, BLOCK_FILES)):
            end += len(block_files)
            yield files_block(self.source.name, block_files, end)


class _MediaTableStream(NamedTuple):
    """The rows of a media table, with the files that they name."""

    media: MediaTables
    media_table: MediaTable

    def ends(self) -> Iterator[int]:
        return _block_ends(len(self.media_table.table), 4 * BLOCK_FILES)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        for end in self.ends():
            if end <= start:
                continue
            if stop and end > stop:
                return
            rows = self.media_table.table.rows(start, end)
            files_in_row_order = sorted(self.media.contents(self.media_table, rows))
            contents = np.array([content for _, content in files_in_row_order], object)
            yield Block(rows, end, arrays={"": contents})
            start = end

"""Any data file as a stream of blocks of rows, which can be started in the middle. For batch prediction."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.array_parts import ArraySource
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource
from netkiln.files.sources import Source
from netkiln.files.splits import EVALUATION, choose_part
from netkiln.protocol.limits import MAX_DOCUMENT_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1.datasets_pb2 import Dataset, Part
from netkiln.v1.models_pb2 import ColumnReading
from netkiln_core.formats.media_tables import MediaTable, MediaTables
from netkiln_core.formats.tables.documents import read_table
from netkiln_core.formats.tables.hints import Hints
from netkiln_core.formats.tables.parquet import from_arrow, open_parquet
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.text_blocks import TextBlocks, can_stream

BLOCK_BYTES, MAX_BLOCK_ROWS, BLOCK_FILES = 8 << 20, 16_384, 64


class Block(NamedTuple):
    table: Table
    """For files, their paths; for arrays, their rows' numbers."""
    end: int
    """Where the next block starts."""
    arrays: dict[str, Array] | None = None
    """The model's inputs, unless they are in the table."""
    records: list[Any] | None = None
    """The table's rows as JSON had them."""
    readings: Sequence[ColumnReading] = ()
    """Those in which the whole file differs from the training data."""


class Stream(Protocol):
    """A position counts rows, or in text bytes."""

    def ends(self) -> Iterator[int]:
        """The positions at which it can be cut, and its end."""

    def read(self, start: int, stop: int | None) -> Iterator[Block]: ...


def stream_of(source: Source, *, named_inputs: list[str], hints: Hints, whole: bool, medium: str = "") -> Stream:
    if isinstance(source, FolderSource):
        if medium and (media := MediaTables(source, MAX_DOCUMENT_BYTES)).tables:
            outline = Dataset(name=source.name, parts=[Part(name=name) for name in media.tables])
            return _NamedFiles(media, media.tables[choose_part(outline, "", EVALUATION).name])
        return _Files(source, medium == "audio")
    if isinstance(source, ArraySource):
        return _Arrays(source, named_inputs)
    if source.format == "parquet" and not whole:
        return _Parquet(source)
    source.settle_encoding()
    if source.format == "text" and can_stream(source.start(), source.encoding) and not whole:
        return _Text(TextBlocks(source.file, source.name, source.encoding, hints))
    return _Whole(read_table(source, hints), whole)


def files_block(name: str, files: list[tuple[str, bytes]], end: int) -> Block:
    paths, contents = zip(*files, strict=True)
    return Block(Table(name, ["path"], [pa.array(paths, pa.large_string())]), end, {"": np.array(contents, object)})


def _steps(rows: int, step: int) -> Iterator[int]:
    return iter([*range(step, rows, step), rows])


def _block_rows(row_bytes: float) -> int:
    return int(np.clip(BLOCK_BYTES / max(row_bytes, 1), 1, MAX_BLOCK_ROWS))


class _Text(NamedTuple):
    blocks: TextBlocks

    def ends(self) -> Iterator[int]:
        return self.blocks.ends()

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        return (Block(table, end, records=records) for table, records, end in self.blocks.read(start, stop))


class _Whole(NamedTuple):
    table: Table
    in_one: bool

    def ends(self) -> Iterator[int]:
        yield len(self.table)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        step = len(self.table) if self.in_one else MAX_BLOCK_ROWS
        for first in range(0, len(self.table), step):
            rows = self.table.rows(first, first + step)
            rows.findings.extend(() if first else self.table.findings)
            yield Block(rows, min(first + step, len(self.table)))


class _Parquet:
    def __init__(self, source: DocumentSource) -> None:
        self._name, self._file = source.name, open_parquet(source.file, source.name)
        groups = [self._file.metadata.row_group(n) for n in range(self._file.num_row_groups)]
        self._bounds = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        first = next(self._file.iter_batches(16, use_threads=False), None)
        self._step = _block_rows(first.nbytes / len(first) if first else 1)

    def ends(self) -> Iterator[int]:
        return _steps(self._bounds[-1], self._step)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        stop = self._bounds[-1] if stop is None else stop
        if not self._bounds[-1]:
            yield Block(from_arrow(self._file.schema_arrow.empty_table(), self._name), 0)
        for group, (first, after) in enumerate(zip(self._bounds, self._bounds[1:], strict=False)):
            if after <= start or first >= stop:
                continue
            for batch in self._file.iter_batches(self._step, [group], use_threads=False):
                if (first := first + len(batch)) > start:
                    part = batch[max(0, start - first + len(batch)) : len(batch) - max(0, first - stop)]
                    yield Block(from_arrow(part, self._name), min(first, stop))
                if first >= stop:
                    break


class _Arrays:
    def __init__(self, source: ArraySource, named_inputs: list[str]) -> None:
        self._name, self._arrays = source.name, source.inputs(named_inputs)
        if len(lengths := {array.shape[:1] for array in self._arrays.values()}) > 1 or () in lengths:
            raise InvalidInput("WRONG_SHAPE", f"The arrays in {source.name} do not have the same number of rows.")
        [[self._rows]] = lengths
        self._step = _block_rows(sum(array.size_bytes for array in self._arrays.values()) / max(self._rows, 1))

    def ends(self) -> Iterator[int]:
        return _steps(self._rows, self._step)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        stop = self._rows if stop is None else stop
        for parts in zip(*(array.blocks(start, stop, self._step) for array in self._arrays.values()), strict=True):
            numbers = pa.array(np.arange(start, start := start + len(parts[0])))
            yield Block(Table(self._name, ["row"], [numbers]), start, dict(zip(self._arrays, parts, strict=True)))


class _Files(NamedTuple):
    source: FolderSource
    audio: bool

    def ends(self) -> Iterator[int]:
        if not (count := sum(1 for _ in self.source.members(self.audio))):
            raise InvalidInput("BAD_DATA", f"{self.source.name} holds no {'sounds' if self.audio else 'images'}.")
        return _steps(count, BLOCK_FILES)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        files = map(self.source.read, islice(self.source.members(self.audio), start, stop))
        while some := list(islice(files, BLOCK_FILES)):
            yield files_block(self.source.name, some, start := start + len(some))


class _NamedFiles(NamedTuple):
    media: MediaTables
    found: MediaTable

    def ends(self) -> Iterator[int]:
        return _steps(len(self.found.table), 4 * BLOCK_FILES)

    def read(self, start: int, stop: int | None) -> Iterator[Block]:
        for end in (end for end in self.ends() if start < end <= (stop or end)):
            rows = self.found.table.rows(start, start := end)
            files = sorted(self.media.contents(self.found, rows))
            yield Block(rows, end, {"": np.array([content for _, content in files], object)})

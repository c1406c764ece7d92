"""A batch job's input: its pieces, how they are cut into shards, and reading them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from itertools import groupby, islice
from typing import BinaryIO

from netkiln.errors import OverLimit
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import MAX_FILE_BYTES, is_media_name
from netkiln.files.sources import Source, open_source
from netkiln.protocol.manifests import InputForm, takes_whole_table
from netkiln.v1.jobs_pb2 import BatchPrediction, Piece
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.streams import BLOCK_FILES, Block, Stream, files_block, stream_of
from netkiln_core.formats.tables.readings import ConventionEvidence
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.store.roots import Roots, changed, fingerprint
from netkiln_workers.attempt import Attempt

MAX_SHARDS = 512


class Input:
    def __init__(self, attempt: Attempt, work: BatchPrediction, pipeline: Pipeline) -> None:
        self._attempt = attempt
        self._work = work
        self._pipeline = pipeline
        self._roots = Roots(work.plan.roots)

    def pieces(self) -> list[Piece]:
        """A piece for each whole file. If there are media files, any others beside them are passed over."""
        if not self._work.uri:
            dataset = self._attempt.with_retries(lambda: self._attempt.store.datasets.get(self._work.dataset))
            return [Piece(name=dataset.name, encoding=dataset.encoding, warnings=dataset.warnings)]
        if fingerprint(found := self._roots.find(self._work.uri)) != self._work.plan.fingerprint:
            raise changed(self._work.uri)
        found = [one for one in found if is_media_name(one.name)] or found
        return [Piece(place=one.place, name=one.name, stamp=one.stamp, encoding=self._work.encoding) for one in found]

    def settle(self, piece: Piece, aligned: Callable[[Block], Table]) -> None:
        """Decides once how a whole file is written, so that no answer depends on where the file is cut."""
        if _is_media_file(piece):
            return
        with self._source(piece) as source:
            if not isinstance(source, DocumentSource):
                return
            source.detect_encoding(self._pipeline.manifest.encoding)
            evidence, findings = ConventionEvidence(), Findings.from_warnings(source.warnings)
            for block in self._stream_of(source).read(0, None):
                self._attempt.tick()
                evidence.add(aligned(block))
                if evidence.is_settled() or (source.format == "parquet" and not evidence.has_text):
                    break
        piece.encoding = source.encoding
        piece.readings.extend(evidence.for_prediction(findings))
        piece.warnings.extend(findings.warnings())

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[Block]:
        for are_media_files, group in groupby(pieces, _is_media_file):
            read = self._media_blocks if are_media_files else self._stream_blocks
            yield from read(group)

    def _media_blocks(self, pieces: Iterator[Piece]) -> Iterator[Block]:
        """Each of these pieces is one row."""
        while some := list(islice(pieces, BLOCK_FILES)):
            yield files_block(self._work.uri, [(piece.name, self._content(piece)) for piece in some], len(some))

    def _stream_blocks(self, pieces: Iterable[Piece]) -> Iterator[Block]:
        for piece in pieces:
            with self._source(piece) as source:
                for block in self._stream_of(source).read(piece.start, piece.stop or None):
                    yield block._replace(readings=piece.readings)

    def cut(self, pieces: list[Piece], shard_size: float) -> list[list[Piece]]:
        """Into shards of about equal size. Sizes count what a stream's positions do: rows, or in text bytes."""
        cut_points = [self._cut_points(piece) for piece in pieces]
        total_size = sum(points[-1] for points in cut_points if points)
        shard_count = min(MAX_SHARDS, math.ceil(total_size / shard_size))
        if shard_count > 1 and shard_count % 2:
            shard_count += 1  # With an even number, two workers finish together.
        shards: list[list[Piece]] = [[]]
        size_before = 0
        for piece, points in zip(pieces, cut_points, strict=True):
            start = 0
            for point in points:
                shard_is_full = (size_before + point) * shard_count >= total_size * len(shards)
                if shard_is_full or point == points[-1]:
                    stretch = deepcopy(piece)
                    stretch.start, stretch.stop = start, point
                    shards[-1].append(stretch)
                    start = point
                if shard_is_full:
                    shards.append([])
            size_before += start
        return [shard for shard in shards if shard]

    def _cut_points(self, piece: Piece) -> list[int]:
        """The positions at which a piece can be cut, and last its end."""
        self._attempt.tick()
        if _is_media_file(piece):
            return [1]
        points = []
        with self._source(piece) as source:
            for point in self._stream_of(source).ends():
                self._attempt.tick()
                points.append(point)
        return points

    def _content(self, piece: Piece) -> bytes:
        with self._roots.open(piece.place, piece.stamp) as file:
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise OverLimit("IMAGE_TOO_LARGE", f"{piece.name!r} has more than {MAX_FILE_BYTES:,} bytes.")
            return content

    @contextmanager
    def _source(self, piece: Piece) -> Iterator[Source]:
        store = self._attempt.store
        opened: AbstractContextManager[BinaryIO]
        if piece.place:
            opened = self._roots.open(piece.place, piece.stamp)
        else:
            opened = self._attempt.with_retries(lambda: store.datasets.open(self._work.dataset))
        with opened as file, open_source(file, piece.name, store.settings.max_data_bytes, piece.encoding) as source:
            yield source

    def _stream_of(self, source: Source) -> Stream:
        manifest = self._pipeline.manifest
        takes_tensors = manifest.input_form == InputForm.TENSORS
        return stream_of(
            source,
            named_inputs=[info.name for info in manifest.inputs] if takes_tensors else [],
            hints=self._pipeline.table_hints(),
            whole=takes_whole_table(manifest),
            medium=manifest.medium,
        )


def _is_media_file(piece: Piece) -> bool:
    return bool(piece.place) and is_media_name(piece.name)

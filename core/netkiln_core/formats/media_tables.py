"""Tables inside a folder or archive, whose cells name the media files beside them."""

import posixpath
from collections.abc import Iterator
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from netkiln.errors import InvalidInput
from netkiln.files.archives import Member
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource, is_audio_name, is_media_name
from netkiln.files.packing import pack
from netkiln.files.splits import split_role
from netkiln_core.formats.column_names import is_named_as_key

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

_TABLES = {"csv": "text", "tsv": "text", "txt": "text", "jsonl": "text", "parquet": "parquet", "xlsx": "xlsx"}
_MAX_TABLES = 16


class MediaTable(NamedTuple):
    table: "Table"
    path: str
    """Its own, in the folder or archive."""
    column: str
    """The one that names files."""


class MediaTables:
    def __init__(self, source: FolderSource, max_bytes: int) -> None:
        self._source = source
        self._order: dict[str, int] = {}
        self._files: dict[str, list[Member]] = {}
        documents: dict[str, DocumentSource] = {}
        for member in source.all_members():
            self._order[member.path] = len(self._order)
            if is_media_name(member.path):
                for key in (member.path, posixpath.dirname(member.path)):  # A folder is a video's frames.
                    self._files.setdefault(key.casefold(), []).append(member)
            elif (format := _TABLES.get(member.path.rpartition(".")[2].lower())) and len(documents) < _MAX_TABLES:
                file: BinaryIO = BytesIO(source.read(member)[1])
                documents[member.path] = DocumentSource(format, member.path, file, max_bytes, source.encoding)
        self.is_mostly_audio = 2 * sum(map(is_audio_name, self._order)) > sum(map(is_media_name, self._order))
        self._by_name: dict[str, list[str]] = {}
        self._by_stem: dict[str, list[str]] = {}
        for key in self._files:
            self._by_name.setdefault(name := posixpath.basename(key), []).append(key)
            if is_media_name(key):
                self._by_stem.setdefault(name.rpartition(".")[0], []).append(key)
        found = {path: one for path, document in documents.items() if (one := self._naming_files(document))}
        self.tables = {path.rpartition(".")[0]: one for path, one in found.items()}
        """By their paths, without the ending."""

    def _naming_files(self, document: DocumentSource) -> MediaTable | None:
        from netkiln_core.formats.tables.documents import read_table

        try:
            table = read_table(document)
        except InvalidInput:
            if document.name.lower().endswith(".txt") or self._has_classes():
                return None
            raise
        samples = {name: table[name][:200].to_pylist() for name in table.names[:100]}
        for name, cells in samples.items():
            found = [self._members(document.name, cell, by_stem=False) for cell in cells]
            # A column of labels may name the class folders, but then it repeats itself.
            is_varied = 2 * len(set(cells)) > len(cells) or all(len(one) <= 1 for one in found)
            named = sum(map(bool, found))
            if named and not self._has_classes():  # The job will say which files are lacking.
                named = max(named, sum(map(is_media_name, cells)))
            if 2 * named > len(cells) and is_varied:
                return MediaTable(table, document.name, name)
        # Ids may be the files' names without their endings. Other numbers can match those by chance, but fewer do.
        matched = {
            name: len({cell for cell in cells if self._members(document.name, cell)}) for name, cells in samples.items()
        }
        best = max(matched, key=lambda name: (matched[name], is_named_as_key(name)))
        return MediaTable(table, document.name, best) if 2 * matched[best] > len(samples[best]) else None

    def _has_classes(self) -> bool:
        return sum(not is_media_name(key) for key in self._files) > 1

    def _members(self, table_path: str, cell: str, by_stem: bool = True) -> list[Member]:
        """A cell is a path from its table's folder, or else a file's name with or without its ending."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(table_path), cell.replace("\\", "/"))).casefold()
        if not cell or path in self._files:
            return self._files[path] if cell else []
        name = posixpath.basename(path)
        keys = self._by_name.get(name) or (self._by_stem.get(name, []) if by_stem else [])
        if len(keys) > 1:  # Such as train/1.jpg and test/1.jpg, of which train.csv means the first.
            keys = [key for key in keys if key.rpartition(".")[0] == path] or [
                key
                for key in keys
                if split_role(table_path) and split_role(posixpath.dirname(key)) == split_role(table_path)
            ]
        return self._files[keys[0]] if len(keys) == 1 else []

    def medium(self, one: MediaTable) -> str:
        from netkiln_core.formats.media.image_files import frame_count

        cells = one.table[one.column][:200].to_pylist()
        found = [members for cell in cells if (members := self._members(one.path, cell))]
        if is_audio_name(found[0][0].path):
            return "audio"
        return (
            "video"
            if any(len(members) > 1 or frame_count(self._source.read(members[0])[1]) > 1 for members in found[:8])
            else "image"
        )

    def contents(self, one: MediaTable, rows: "Table") -> Iterator[tuple[int, bytes]]:
        """Each row's position and its file, in the archive's order. Frames come packed, and what is lacking empty."""
        found = [self._members(one.path, cell) for cell in rows[one.column].to_pylist()]
        for row in sorted(range(len(found)), key=lambda row: self._order[found[row][0].path] if found[row] else 0):
            files = list(map(self._source.read, found[row]))
            if len(files) > 1:
                pack(((path, len(content), BytesIO(content)) for path, content in files), packed := BytesIO())
            yield row, packed.getvalue() if len(files) > 1 else b"".join(content for _, content in files)

"""Tables inside a folder or archive, whose cells name the media files beside them."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from netkiln.data.archives import Member
from netkiln.data.class_folders import FolderSource, is_audio_name, is_media_name
from netkiln.data.documents import DocumentSource
from netkiln.data.packing import pack
from netkiln.errors import InvalidInput

if TYPE_CHECKING:
    from netkiln.data.tables.table import Table

_TABLES = {"csv": "text", "tsv": "text", "txt": "text", "jsonl": "text", "parquet": "parquet", "xlsx": "xlsx"}
_MAX_TABLES = 16


class MediaTable(NamedTuple):
    table: "Table"
    folder: str
    column: str
    """The one that names files."""


class MediaTables:
    def __init__(self, source: FolderSource, max_bytes: int) -> None:
        self._source = source
        self._order: dict[str, int] = {}
        self._files: dict[str, list[Member]] = {}
        documents: dict[str, DocumentSource] = {}
        for member in source.everything():
            self._order[member.path] = len(self._order)
            if is_media_name(member.path):
                for key in (member.path, posixpath.dirname(member.path)):  # A folder is a video's frames.
                    self._files.setdefault(key.casefold(), []).append(member)
            elif (format := _TABLES.get(member.path.rpartition(".")[2].lower())) and len(documents) < _MAX_TABLES:
                file: BinaryIO = BytesIO(source.read(member)[1])
                documents[member.path] = DocumentSource(format, member.path, file, max_bytes, source.encoding)
        self.is_mostly_audio = 2 * sum(map(is_audio_name, self._order)) > sum(map(is_media_name, self._order))
        names = Counter(map(posixpath.basename, self._files))
        self._by_name = {name: key for key in self._files if names[name := posixpath.basename(key)] == 1}
        found = {path: one for path, document in documents.items() if (one := self._naming_files(document))}
        self.tables = {path.rpartition(".")[0]: one for path, one in found.items()}
        """By their paths, without the ending."""

    def _naming_files(self, document: DocumentSource) -> MediaTable | None:
        try:
            table, folder = document.table, posixpath.dirname(document.name)
        except InvalidInput:
            if document.name.lower().endswith(".txt") or self._has_classes():
                return None
            raise
        for name in table.names[:100]:
            cells = table[name][:200].to_pylist()
            found = [self.members(folder, cell) for cell in cells]
            # A column of labels may name the class folders, but then it repeats itself.
            is_varied = 2 * len(set(cells)) > len(cells) or all(len(one) <= 1 for one in found)
            named = sum(map(bool, found))
            if named and not self._has_classes():  # The job will say which files are lacking.
                named = max(named, sum(map(is_media_name, cells)))
            if 2 * named > len(cells) and is_varied:
                return MediaTable(table, folder, name)
        return None

    def _has_classes(self) -> bool:
        return sum(not is_media_name(key) for key in self._files) > 1

    def members(self, folder: str, cell: str) -> list[Member]:
        """From the table's own folder; or by its name alone, if only one file has that."""
        path = posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/"))).casefold()
        return (
            self._files.get(path if path in self._files else self._by_name.get(posixpath.basename(path), "\0"), [])
            if cell
            else []
        )

    def medium(self, one: MediaTable) -> str:
        from netkiln.inference.image_files import frame_count

        found = [
            members for cell in one.table[one.column][:200].to_pylist() if (members := self.members(one.folder, cell))
        ]
        if is_audio_name(found[0][0].path):
            return "audio"
        return (
            "video"
            if any(len(members) > 1 or frame_count(self._source.read(members[0])[1]) > 1 for members in found[:8])
            else "image"
        )

    def contents(self, folder: str, cells: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        """Each cell's position and its file, in the archive's order. Frames come packed, and what is lacking empty."""
        found = [self.members(folder, cell) for cell in cells]
        for row in sorted(range(len(cells)), key=lambda row: self._order[found[row][0].path] if found[row] else 0):
            files = list(map(self._source.read, found[row]))
            if len(files) > 1:
                pack(((path, len(content), BytesIO(content)) for path, content in files), packed := BytesIO())
            yield row, packed.getvalue() if len(files) > 1 else b"".join(content for _, content in files)

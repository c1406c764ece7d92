"""Tables inside a folder or archive, whose cells name the media files beside them."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from netkiln.errors import InvalidInput
from netkiln.files.archives import Member
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource, is_audio_name, is_media_name
from netkiln.files.packing import pack
from netkiln.files.splits import split_role
from netkiln_core.formats.column_names import is_named_as_key

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

_FORMATS_BY_EXTENSION = {
    "csv": "text",
    "tsv": "text",
    "txt": "text",
    "jsonl": "text",
    "parquet": "parquet",
    "xlsx": "xlsx",
}
_MAX_TABLES = 16
# How much of a table is looked at, to find the column that names files and what kind of media they are.
_SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 100
_SAMPLE_FILES = 8


class MediaTable(NamedTuple):
    table: "Table"
    path: str
    """The table's own path in the folder or archive."""
    column: str
    """The column whose cells name media files."""


class _MediaIndex:
    """Finds the media files that a table's cell names, whatever its letter case.

    A cell names one file, or a folder whose files are the frames of a video.
    """

    def __init__(self, media_files: Sequence[Member]) -> None:
        # The keys are the case-folded paths of the files, and of the folders that hold them.
        self._files_by_path: dict[str, list[Member]] = {}
        for file in media_files:
            for path in (file.path, posixpath.dirname(file.path)):
                self._files_by_path.setdefault(path.casefold(), []).append(file)
        self._paths_by_name: dict[str, list[str]] = {}
        self._paths_by_stem: dict[str, list[str]] = {}
        for path in self._files_by_path:
            name = posixpath.basename(path)
            self._paths_by_name.setdefault(name, []).append(path)
            if is_media_name(path):
                self._paths_by_stem.setdefault(_without_extension(name), []).append(path)

    def has_several_folders(self) -> bool:
        """Whether the media files are in more than one folder, in which case the folders could be their classes."""
        folders = [path for path in self._files_by_path if not is_media_name(path)]
        return len(folders) > 1

    def find(self, table_path: str, cell: str, match_stems: bool = True) -> list[Member]:
        """The files that a cell names, or none if it matches nothing or is ambiguous.

        The cell is tried as a path relative to its table, then as a file's name anywhere in the archive, and with
        `match_stems` lastly as such a name without its extension.
        """
        if not cell:
            return []
        joined = posixpath.join(posixpath.dirname(table_path), cell.replace("\\", "/"))
        path = posixpath.normpath(joined).casefold()
        if path in self._files_by_path:
            return self._files_by_path[path]
        name = posixpath.basename(path)
        candidates = self._paths_by_name.get(name, [])
        if not candidates and match_stems:
            candidates = self._paths_by_stem.get(name, [])
        if len(candidates) > 1:
            candidates = _disambiguate(candidates, path, table_path)
        return self._files_by_path[candidates[0]] if len(candidates) == 1 else []


def _disambiguate(candidates: list[str], path: str, table_path: str) -> list[str]:
    """Narrows down files of the same name: to those at `path` but for an extension, or else to the table's split.

    For example, given train/1.jpg and test/1.jpg, the cell "1.jpg" in train.csv means the first.
    """
    at_path = [candidate for candidate in candidates if _without_extension(candidate) == path]
    if at_path:
        return at_path
    split = split_role(table_path)
    if not split:
        return []
    return [candidate for candidate in candidates if split_role(posixpath.dirname(candidate)) == split]


def _without_extension(path: str) -> str:
    return path.rpartition(".")[0]


class MediaTables:
    """Finds the tables in a folder or archive that name its media files, and reads those files."""

    def __init__(self, source: FolderSource, max_bytes: int) -> None:
        self._source = source
        self._positions: dict[str, int] = {}
        """Each file's position in the archive, by path."""
        media_files = []
        documents: dict[str, DocumentSource] = {}
        for member in source.all_members():
            self._positions[member.path] = len(self._positions)
            format = _FORMATS_BY_EXTENSION.get(member.path.rpartition(".")[2].lower())
            if is_media_name(member.path):
                media_files.append(member)
            elif format and len(documents) < _MAX_TABLES:
                file = BytesIO(source.content(member))
                documents[member.path] = DocumentSource(format, member.path, file, max_bytes, source.encoding)
        self._index = _MediaIndex(media_files)

        media_paths = {file.path for file in media_files}
        self.is_mostly_audio = sum(map(is_audio_name, media_paths)) > len(media_paths) / 2

        self.tables: dict[str, MediaTable] = {}
        """The tables that name media files, by their paths without the extension."""
        for path, document in documents.items():
            if media_table := self._read_media_table(document):
                self.tables[_without_extension(path)] = media_table

    def _read_media_table(self, document: DocumentSource) -> MediaTable | None:
        """Reads a document as a table. Returns None if none of its columns names media files."""
        from netkiln_core.formats.tables.documents import read_table

        try:
            table = read_table(document)
        except InvalidInput:
            # A .txt file may be a README, and with class folders no table is needed. Otherwise it holds the labels.
            if document.name.lower().endswith(".txt") or self._index.has_several_folders():
                return None
            raise
        samples = {name: table[name][:_SAMPLE_ROWS].to_pylist() for name in table.names[:_SAMPLE_COLUMNS]}
        for name, cells in samples.items():
            if self._are_file_names(document.name, cells):
                return MediaTable(table, document.name, name)
        column = self._column_of_stems(document.name, samples)
        return None if column is None else MediaTable(table, document.name, column)

    def _are_file_names(self, table_path: str, cells: list[str]) -> bool:
        """Whether most of a column's cells name a media file, with its extension, or a folder of frames."""
        files_by_row = [self._index.find(table_path, cell, match_stems=False) for cell in cells]
        # Labels can match the names of class folders. Unlike the names of videos, they repeat.
        names_folders = any(len(files) > 1 for files in files_by_row)
        repeats_itself = len(set(cells)) <= len(cells) / 2
        if names_folders and repeats_itself:
            return False
        matches = sum(1 for files in files_by_row if files)
        if matches and not self._index.has_several_folders():
            # Cells that only look like file names count too, so that a job can report which files are missing.
            matches = max(matches, sum(map(is_media_name, cells)))
        return matches > len(cells) / 2

    def _column_of_stems(self, table_path: str, samples: Mapping[str, list[str]]) -> str | None:
        """The column of ids that are the files' names without their extensions, if there is one.

        Other columns of numbers can match such names by chance, so the one with the most distinct matches wins.
        """
        matches = {}
        for name, cells in samples.items():
            matches[name] = len({cell for cell in cells if self._index.find(table_path, cell)})
        best = max(matches, key=lambda name: (matches[name], is_named_as_key(name)))
        return best if matches[best] > len(samples[best]) / 2 else None

    def medium(self, media_table: MediaTable) -> str:
        """Whether a table's files are "audio", "video" or "image", judged by its first rows."""
        cells = media_table.table[media_table.column][:_SAMPLE_ROWS].to_pylist()
        files_by_row = [files for cell in cells if (files := self._index.find(media_table.path, cell))]
        first_file = files_by_row[0][0]
        if is_audio_name(first_file.path):
            return "audio"
        if any(self._is_video(files) for files in files_by_row[:_SAMPLE_FILES]):
            return "video"
        return "image"

    def _is_video(self, files: list[Member]) -> bool:
        """A video is a folder of frames, or one animated image."""
        from netkiln_core.formats.media.image_files import frame_count

        return len(files) > 1 or frame_count(self._source.content(files[0])) > 1

    def contents(self, media_table: MediaTable, rows: "Table") -> Iterator[tuple[int, bytes]]:
        """Yields the index of each of `rows`, with the content of the file that it names.

        They come in the archive's order, because a compressed archive is slow to read in any other. A folder of frames
        comes as a tar file, and a missing file as no bytes.
        """
        files_by_row = [self._index.find(media_table.path, cell) for cell in rows[media_table.column].to_pylist()]
        positions = [self._positions[files[0].path] if files else 0 for files in files_by_row]
        for row in sorted(range(len(positions)), key=lambda row: positions[row]):
            yield row, self._read_content(files_by_row[row])

    def _read_content(self, files: list[Member]) -> bytes:
        if not files:
            return b""
        if len(files) == 1:
            return self._source.content(files[0])
        frames = [self._source.read(file) for file in files]
        archive = BytesIO()
        pack(((path, len(content), BytesIO(content)) for path, content in frames), archive)
        return archive.getvalue()

"""Reads a job's rows of media files, with the text or label of each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from netkiln.files.folders import FolderSource
from netkiln.files.splits import choose_media_part
from netkiln_core.formats.class_folders import classes_by_part
from netkiln_core.formats.media_tables import MediaTable, MediaTables
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.kinds.sequences.media_plans import medium_of

# Class folders come as a table with these columns.
CLASS_FOLDER_COLUMNS = ["path", "label"]


class MediaRows(NamedTuple):
    table: Table
    column: str
    """The one that names the files."""
    medium: str
    files: Iterator[tuple[int, bytes]]
    """Each row's number and its file's content, in the order of the archive."""
    deep_range: Sequence[float]
    """The least and greatest pixel value, if the images have more than 8 bits a channel."""


@contextmanager
def media_rows(data: JobData, split_roles: Sequence[str], from_table: bool) -> Iterator[MediaRows]:
    """Where the data has both class folders and a table that names the files, `from_table` says which is meant."""
    part = choose_media_part(data.dataset, data.split, split_roles, from_table)
    medium = medium_of(part)
    with data.source() as source:
        assert isinstance(source, FolderSource)
        tables = MediaTables(source, data.max_bytes)
        if part.columns:
            named = tables.tables[part.name]
        else:
            paths = (member.path for member in source.members(audio=medium == "audio"))
            label_by_path = classes_by_part(source.name, paths)[part.name]
            columns = [pa.array(list(label_by_path)), pa.array(list(label_by_path.values()))]
            named = MediaTable(Table(data.dataset.name, CLASS_FOLDER_COLUMNS, columns), "", "path")
        yield MediaRows(named.table, named.column, medium, tables.contents(named, named.table), part.deep_range)

"""Space that is held back beside the SQLite file, since deleting a row needs room on the disk too."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Twice the size at which SQLite starts its write-ahead log over.
RESERVE_BYTES = 8 << 20


class DiskReserve:
    def __init__(self, file: Path) -> None:
        self._file = file

    def fill(self) -> None:
        """Holds back RESERVE_BYTES, or as much of that as the disk has."""
        with suppress(OSError), self._file.open("ab", buffering=0) as file:
            missing_bytes = max(0, RESERVE_BYTES - file.tell())
            file.write(os.urandom(missing_bytes))  # Zeros would take no space on a file system that compresses.

    @contextmanager
    def released(self) -> Iterator[None]:
        """If the disk is almost full, frees the reserve for the block, and then takes back what is left of it."""
        is_needed = self._file.exists() and shutil.disk_usage(self._file).free < RESERVE_BYTES
        if is_needed:
            os.truncate(self._file, 0)
        try:
            yield
        finally:
            if is_needed:
                self.fill()

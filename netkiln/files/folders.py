"""Images or sounds in one folder for each class."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.archives import Member, members
from netkiln_core.formats.folder_layouts import Folder, find_layout
from netkiln_core.formats.labels import Labels

_IMAGES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp")
# Images too, which must fail by name and not be passed over like a README.
_UNREADABLE_IMAGES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".ppm", ".pgm", ".dcm")
MAX_FILE_BYTES = 256 << 20


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGES + _UNREADABLE_IMAGES)


def is_audio_name(name: str) -> bool:
    return name.lower().endswith((".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff"))


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_audio_name(name)


class FolderSource:
    format = "image-folders"

    def __init__(self, file: BinaryIO, name: str, max_bytes: int, encoding: str = "") -> None:
        self._file = file
        self._max_bytes = max_bytes
        self.name = name
        self.encoding = encoding
        """Of any tables in it, if it was given."""
        self.skipped_files = 0

    def everything(self) -> Iterator[Member]:
        return members(self._file, self._max_bytes)

    def members(self, audio: bool = False) -> Iterator[Member]:
        self.skipped_files = 0
        for member in self.everything():
            if (is_audio_name if audio else is_image_name)(member.path):
                yield member
            else:
                self.skipped_files += 1

    def read(self, member: Member) -> tuple[str, bytes]:
        if member.size_bytes > MAX_FILE_BYTES:
            raise OverLimit("IMAGE_TOO_LARGE", f"{member.path!r} has more than {MAX_FILE_BYTES:,} bytes.")
        with member.open() as image:
            return member.path, image.read()

    def images(self, audio: bool = False) -> Iterator[tuple[str, bytes]]:
        """Each image's path and content, in the archive's order."""
        return map(self.read, self.members(audio))

    def group(self, paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """By part: each path and its class. Sorted, so that a folder and any archive of it give the same rows."""
        by_folder: dict[Folder, list[str]] = {}
        for path in sorted(paths):
            by_folder.setdefault(tuple(path.split("/")[:-1]), []).append(path)
        if not by_folder:
            raise InvalidInput(
                "BAD_DATA",
                f"{self.name} holds no images or sounds. Put them in a folder for each class, or in a table; for IDX, "
                ".npy or .npz data, give the file itself.",
            )
        wrapper = tuple(posixpath.commonpath(list(map("/".join, by_folder))).split("/"))
        if loose := by_folder.get(()) or (len(by_folder) > 1 and by_folder.get(wrapper)):
            raise InvalidInput(
                "BAD_DATA",
                f"{loose[0]!r} in {self.name} is not in a class folder. Put each file in a folder that is named after "
                "its class, or add a table with a column of the files' names.",
            )
        return {
            part: {path: label for folder, label in classes.items() for path in by_folder[folder]}
            for part, classes in find_layout(by_folder).items()
        }

    def labels(self, classes_by_path: Mapping[str, str]) -> Labels:
        return Labels.of(np.array(list(classes_by_path.values())), self.name)

"""Images or sounds in one folder for each class. Folders above those are splits, such as train and test."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from netkiln.data.archives import Member, members
from netkiln.data.labels import Labels
from netkiln.errors import InvalidInput, OverLimit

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

    def group(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """The paths in each part, sorted, so that a folder and any archive of it give the same rows."""
        folders: dict[str, list[str]] = {}
        for path in sorted(paths):
            folders.setdefault(posixpath.dirname(path), []).append(path)
        if not folders:
            raise InvalidInput(
                "BAD_DATA",
                f"{self.name} holds no images or sounds. Put them in a folder for each class, or in a table; "
                "for IDX, .npy or "
                ".npz data, give the file itself.",
            )
        parts: dict[str, list[str]] = {}
        for folder, inside in folders.items():
            parts.setdefault(posixpath.dirname(folder), []).extend(inside)
        for folder in folders.keys() & {"", *parts}:
            raise InvalidInput(
                "BAD_DATA",
                f"{folders[folder][0]!r} in {self.name} is not in a class folder. Put each image in a folder that is "
                "named after its class and has no folders of images inside.",
            )
        shared = len(posixpath.commonpath(list(parts)))
        return {name[shared:].lstrip("/"): inside for name, inside in parts.items()}

    def labels(self, paths: Sequence[str]) -> Labels:
        return Labels.of(np.array([path.split("/")[-2] for path in paths]), self.name)

"""Reads an archive of image or sound files. A folder is uploaded as such an archive."""

from collections.abc import Iterator
from typing import BinaryIO

from netkiln.errors import OverLimit
from netkiln.files.archives import Member, members

_IMAGES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp")
# Formats that netkiln cannot decode. They count as images so that they raise an error and are not skipped in silence.
_UNREADABLE_IMAGES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".ppm", ".pgm", ".dcm")
_AUDIO = (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")
MAX_FILE_BYTES = 256 << 20


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGES + _UNREADABLE_IMAGES)


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(_AUDIO)


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_audio_name(name)


class FolderSource:
    format = "image-folders"

    def __init__(self, file: BinaryIO, name: str, max_bytes: int, encoding: str = "") -> None:
        self._file = file
        self._max_bytes = max_bytes
        self.name = name
        self.encoding = encoding
        """The encoding that the user named for the tables in the archive. If it is empty, theirs is detected."""
        self.skipped_files = 0

    def all_members(self) -> Iterator[Member]:
        return members(self._file, self._max_bytes)

    def members(self, audio: bool = False) -> Iterator[Member]:
        """Yields the image files, or with `audio` the sound files, and counts the others in `skipped_files`."""
        is_wanted = is_audio_name if audio else is_image_name
        self.skipped_files = 0
        for member in self.all_members():
            if is_wanted(member.path):
                yield member
            else:
                self.skipped_files += 1

    def content(self, member: Member) -> bytes:
        if member.size_bytes > MAX_FILE_BYTES:
            raise OverLimit("IMAGE_TOO_LARGE", f"{member.path!r} has more than {MAX_FILE_BYTES:,} bytes.")
        with member.open() as file:
            return file.read()

    def read(self, member: Member) -> tuple[str, bytes]:
        """A file's path and its content."""
        return member.path, self.content(member)

    def images(self, audio: bool = False) -> Iterator[tuple[str, bytes]]:
        """The path and content of each image file, or with `audio` each sound file, in the archive's order."""
        return map(self.read, self.members(audio))

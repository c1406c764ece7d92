"""An archive of image or sound files, which is also how a folder is uploaded."""

from collections.abc import Iterator
from typing import BinaryIO

from netkiln.errors import OverLimit
from netkiln.files.archives import Member, members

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

    def all_members(self) -> Iterator[Member]:
        return members(self._file, self._max_bytes)

    def members(self, audio: bool = False) -> Iterator[Member]:
        self.skipped_files = 0
        for member in self.all_members():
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

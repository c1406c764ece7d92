"""Files that clients name by URI. Only those under the operator's roots can be read, and by default there are none."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from netkiln.data.archives import check_size
from netkiln.data.packing import pack_folder
from netkiln.errors import InvalidInput, NotAllowed, NotFound


class Roots:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [Path(root.removeprefix("file://")).expanduser().resolve() for root in roots if root]

    def resolve(self, uri: str) -> Path:
        parts = urlsplit(uri) if uri.startswith("file:") and "[" not in uri else None
        if not parts or parts.netloc not in ("", "localhost") or "\0" in (path := unquote(parts.path)):
            raise InvalidInput("BAD_URI", f"{uri[:200]!r} is not a URI of the form file:///path/on/the/server.")
        return self._allowed(Path(path))

    def _allowed(self, path: Path) -> Path:
        """Goes by where the path really leads, after `..` and links."""
        real = path.resolve()
        if not any(real.is_relative_to(root) for root in self._roots):
            raise NotAllowed(
                "URI_NOT_ALLOWED",
                f"{str(path)[:200]!r} is not under a folder that the server may use. Upload it, or have the operator "
                "add its folder to NETKILN_ALLOWED_ROOTS.",
            )
        return real

    def copy(self, uri: str, target: BinaryIO, max_bytes: int) -> str:
        """Copies a file, or packs a folder. Returns its name."""
        total_bytes = 0

        def check(path: Path) -> None:
            nonlocal total_bytes
            total_bytes += self._allowed(path).stat().st_size
            check_size(total_bytes, max_bytes)

        path = self.resolve(uri)
        try:
            check(path)
            if path.is_dir():
                pack_folder(path, target, check)
            elif path.is_file():
                with path.open("rb") as file:
                    shutil.copyfileobj(file, target)
            else:
                raise InvalidInput("BAD_URI", f"{uri} is neither a file nor a folder.")
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise NotFound("FILE_NOT_FOUND", f"The server cannot read {error.filename!r}: {error.strerror}.") from None
        return path.name

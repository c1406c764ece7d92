"""How models and data sets are named."""

import codecs
import hashlib
import re
from typing import NamedTuple

from netkiln.errors import InvalidInput

DEFAULT_ALIAS = "default"
DATASET_ID = re.compile(r"ds-[0-9a-f]{24}")
SCOPES = ("predict", "train", "metrics", "admin")
OUTPUT_FORMATS = {"parquet": "parquet", "csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
# They spell any code point in ASCII, even half of a pair, and no table is saved in them.
_ESCAPING_CODECS = ("punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_REFERENCE = re.compile(rf"({_NAME})(?::([0-9]{{1,9}})|@({_NAME}))?")


class ModelRef(NamedTuple):
    """`digits`, `digits:3` or `digits@production`."""

    name: str
    version: int | None = None
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ModelRef":
        if not (match := _REFERENCE.fullmatch(text)):
            raise InvalidInput(
                "BAD_NAME", f"{text[:80]!r} does not name a model. Write NAME, NAME:VERSION or NAME@ALIAS."
            )
        name, version, alias = match.groups()
        return cls(name, int(version) if version else None, alias)

    def __str__(self) -> str:
        if self.version is not None:
            return f"{self.name}:{self.version}"
        return f"{self.name}@{self.alias}" if self.alias else self.name


def check_name(name: str, of: str = "a model") -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidInput(
            "BAD_NAME",
            f"{name[:80]!r} cannot be the name of {of}. Use 1 to 63 letters, digits, dots, hyphens and underscores, "
            "starting with a letter or digit.",
        )
    return name


def check_request_id(request_id: str) -> str:
    if not re.fullmatch(r"[ -~]{0,128}", request_id):
        raise InvalidInput("BAD_REQUEST_ID", "request_id must be at most 128 printable ASCII characters.")
    return request_id


def check_encoding(name: str) -> str:
    """Returns Python's own name for it. An empty name, which leaves the encoding to be found, stays empty."""
    try:
        b"  ".decode(name or "ascii", "ignore")  # Also refuses codecs that are not for text, such as zlib.
        if (found := name and codecs.lookup(name).name) in _ESCAPING_CODECS:
            raise LookupError
        return found
    except (LookupError, ValueError):
        raise InvalidInput(
            "BAD_ENCODING", f"There is no encoding {name[:80]!r}. Use a name such as utf-8, windows-1252 or shift-jis."
        ) from None


def dataset_id(sha256: str, encoding: str = "") -> str:
    """The same bytes under another encoding are other data."""
    if encoding:
        sha256 = hashlib.sha256(f"{sha256} {encoding}".encode()).hexdigest()
    return f"ds-{sha256[:24]}"


def is_uri(text: object) -> bool:
    return isinstance(text, str) and bool(re.match(r"[a-z][a-z0-9+]+://", text))


def output_format(name: str) -> str:
    if not (format := OUTPUT_FORMATS.get(name.rpartition(".")[2].lower())):
        raise InvalidInput("BAD_NAME", f"The output {name[:200]!r} must end in .parquet, .csv or .jsonl.")
    return format

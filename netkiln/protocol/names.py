"""Checks and parses the names in requests: those of models, data sets, text encodings and output files."""

import codecs
import hashlib
import re
from typing import NamedTuple

from netkiln.errors import InvalidInput

DEFAULT_ALIAS = "default"
DATASET_ID = re.compile(r"ds-[0-9a-f]{24}")
SCOPES = ("predict", "train", "metrics", "admin")
OUTPUT_FORMATS = {"parquet": "parquet", "csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
# These codecs are refused: they can decode to lone surrogates, which are not valid text, and no data file uses them.
_ESCAPING_CODECS = ("punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_REFERENCE = re.compile(rf"({_NAME})(?::([0-9]{{1,9}})|@({_NAME}))?")


class ModelRef(NamedTuple):
    """A reference to a model version: `digits`, `digits:3` or `digits@production`."""

    name: str
    version: int | None = None
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ModelRef":
        match = _REFERENCE.fullmatch(text)
        if not match:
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
    """Returns `name` if it is valid. `of` says what is being named, for the error message."""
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
    """Returns Python's canonical name for a text encoding. An empty name, which means "detect it", stays empty."""
    if not name:
        return ""
    try:
        b"  ".decode(name, "ignore")  # Unlike codecs.lookup, this refuses codecs that are not for text, such as zlib.
        canonical_name = codecs.lookup(name).name
    except (LookupError, ValueError):
        raise _unknown_encoding(name) from None
    if canonical_name in _ESCAPING_CODECS:
        raise _unknown_encoding(name)
    return canonical_name


def _unknown_encoding(name: str) -> InvalidInput:
    return InvalidInput(
        "BAD_ENCODING", f"There is no encoding {name[:80]!r}. Use a name such as utf-8, windows-1252 or shift-jis."
    )


def dataset_id(sha256: str, encoding: str = "") -> str:
    """Derives a data set's id from its content's hash. The same bytes under another named encoding get another id."""
    if encoding:
        sha256 = hashlib.sha256(f"{sha256} {encoding}".encode()).hexdigest()
    return f"ds-{sha256[:24]}"


def is_uri(text: object) -> bool:
    return isinstance(text, str) and bool(re.match(r"[a-z][a-z0-9+]+://", text))


def output_format(name: str) -> str:
    """The format of a batch job's output, from the extension of its file name."""
    extension = name.rpartition(".")[2].lower()
    if extension not in OUTPUT_FORMATS:
        raise InvalidInput("BAD_NAME", f"The output {name[:200]!r} must end in .parquet, .csv or .jsonl.")
    return OUTPUT_FORMATS[extension]

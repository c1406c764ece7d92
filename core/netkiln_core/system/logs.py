"""Sets up logging, as text or JSON. Each line carries the current request id and job id, and has secrets masked."""

import json
import logging
import os
import re
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")
job_id: ContextVar[str] = ContextVar("job_id", default="")
_SECRET_VARIABLES = ("NETKILN_BOOTSTRAP_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
# The two groups capture the text before a secret, which is kept.
_SECRET_PATTERN = re.compile(
    r"(://[^:/@\s]*:)\S+(?=@)"  # The password in a URL.
    r"|(?i:(bearer |password=))[^\s&'\"]+"  # A bearer token, or a password parameter.
    r"|nk_[\w-]{20,}"  # A netkiln API key.
)


def without_secrets(text: str) -> str:
    """Replaces passwords, tokens and API keys with asterisks."""
    for variable in _SECRET_VARIABLES:
        if secret := os.environ.get(variable):
            text = text.replace(secret, "***")
    return _SECRET_PATTERN.sub(r"\1\2***", text)


def _context_ids(record: logging.LogRecord) -> dict[str, str]:
    """The request id and job id that are set. An id in the log call's `extra` overrides the context variable."""
    ids = {}
    for variable in (request_id, job_id):
        if value := getattr(record, variable.name, variable.get()):
            ids[variable.name] = value
    return ids


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = without_secrets(super().format(record))
        ids = _context_ids(record)
        if not self._as_json:
            ids_text = "".join(f" {value}" for value in ids.values())
            return f"{self.formatTime(record)} {record.levelname} {record.name}{ids_text}: {message}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname, "logger": record.name, "message": message, **ids})


def start_logging(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    for name in ("netkiln", "netkiln_core", "netkiln_service", "netkiln_workers"):
        logging.getLogger(name).setLevel(logging.INFO)

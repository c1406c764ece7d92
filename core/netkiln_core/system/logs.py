"""The log: lines for people or JSON, with the ids of the request and the job at hand, and without secrets."""

import json
import logging
import os
import re
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str] = ContextVar("request_id", default="")
job_id: ContextVar[str] = ContextVar("job_id", default="")
_SECRET_VARIABLES = ("NETKILN_BOOTSTRAP_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")


def without_secrets(text: str) -> str:
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        text = text.replace(secret, "***")
    return re.sub(r"(://[^:/@\s]*:)\S+(?=@)|(?i:(bearer |password=))[^\s&'\"]+|nk_[\w-]{20,}", r"\1\2***", text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = without_secrets(super().format(record))
        ids = {one.name: value for one in (request_id, job_id) if (value := getattr(record, one.name, one.get()))}
        if not self._as_json:
            about = "".join(f" {value}" for value in ids.values())
            return f"{self.formatTime(record)} {record.levelname} {record.name}{about}: {message}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname, "logger": record.name, "message": message, **ids})


def start_logging(format: str) -> None:
    (handler := logging.StreamHandler()).setFormatter(_Formatter(format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    for name in ("netkiln", "netkiln_core", "netkiln_service", "netkiln_workers"):
        logging.getLogger(name).setLevel(logging.INFO)

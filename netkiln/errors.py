"""Errors that users are meant to read. Each carries a gRPC code and a stable reason."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class NetkilnError(Exception):
    """The message names the cause and the way out; `reason` is for programs."""

    code = "INTERNAL"

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


class InvalidInput(NetkilnError):
    code = "INVALID_ARGUMENT"


class NotFound(NetkilnError):
    code = "NOT_FOUND"


class AlreadyExists(NetkilnError):
    code = "ALREADY_EXISTS"


class Unauthenticated(NetkilnError):
    code = "UNAUTHENTICATED"


class NotAllowed(NetkilnError):
    code = "PERMISSION_DENIED"


class FailedPrecondition(NetkilnError):
    code = "FAILED_PRECONDITION"


class OverLimit(NetkilnError):
    code = "RESOURCE_EXHAUSTED"


class TimedOut(NetkilnError):
    code = "DEADLINE_EXCEEDED"


class Unavailable(NetkilnError):
    """Something could not be reached. The same call may work later."""

    code = "UNAVAILABLE"


class JobFailed(NetkilnError):
    """A job that was waited for failed or was cancelled."""

    code = "ABORTED"


class NetkilnWarning(UserWarning):
    """The Python warning that the SDK issues for each entry in a result's `warnings`."""


@contextmanager
def needs_extras(extras: str) -> Iterator[None]:
    """Turns a failed import into an error that gives the pip command which installs `extras`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FailedPrecondition(
            "MISSING_EXTRA",
            f"This needs the package {error.name!r}. In netkiln's folder, run: pip install '.[{extras}]'",
        ) from error


def quoted_list(values: Iterable[object], most: int = 8) -> str:
    """Quotes up to `most` values for a message and counts the rest, as in: 'a', 'b' and 3 more."""
    quoted = [repr(value) for value in values]
    shown = ", ".join(quoted[:most])
    if len(quoted) > most:
        return f"{shown} and {len(quoted) - most:,} more"
    return shown


def unreadable(error: OSError) -> InvalidInput:
    """The error to raise when a file that the user named cannot be opened or read."""
    return InvalidInput("FILE_NOT_FOUND", f"{error.filename or 'The data'} cannot be read: {error.strerror}.")


def refuse_bad_rows(source: str, errors: Mapping[int, str], hint: str = "") -> None:
    """Raises an error that quotes the first bad row, if there is one. `errors` maps row indices to messages."""
    if not errors:
        return
    first_row = min(errors)
    total = f" {len(errors):,} rows in all have such a fault." if len(errors) > 1 else ""
    message = f"Row {first_row + 1:,} of {source}: {errors[first_row]}{total} {hint}"
    raise InvalidInput("BAD_VALUES", message.rstrip())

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
    """How the SDK shows a result's warning. The result's `warnings` has it too, with its reason."""


@contextmanager
def needs_extras(extras: str) -> Iterator[None]:
    """Turns a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FailedPrecondition(
            "MISSING_EXTRA",
            f"This needs the package {error.name!r}. In netkiln's folder, run: pip install '.[{extras}]'",
        ) from error


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quotes values for a message, and cuts a long list short."""
    quoted = [repr(value) for value in values]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def unreadable(error: OSError) -> InvalidInput:
    return InvalidInput("FILE_NOT_FOUND", f"{error.filename or 'The data'} cannot be read: {error.strerror}.")


def refuse_bad_rows(source: str, errors: Mapping[int, str], hint: str = "") -> None:
    """`errors` are by row, from 0."""
    if errors:
        others = f" {len(errors):,} rows in all have such a fault." if len(errors) > 1 else ""
        message = f"Row {min(errors) + 1:,} of {source}: {errors[min(errors)]}{others} {hint}"
        raise InvalidInput("BAD_VALUES", message.rstrip())


def enforce(reason: str, rules: Mapping[str, object]) -> None:
    """Each rule's wording, and whether it is kept."""
    for rule, kept in rules.items():
        if not kept:
            raise InvalidInput(reason, f"{rule}.")

"""Saves a file that the server streams, such as an exported model or the output of a batch job."""

import os
from pathlib import Path
from typing import Any

from netkiln.client.channels import Channel
from netkiln.errors import (
    AlreadyExists,
    FailedPrecondition,
)


def check_writable(path: str | os.PathLike[str], overwrite: bool) -> None:
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FailedPrecondition("CANNOT_WRITE", f"{target} cannot be written: there is no folder {target.parent}.")
    if not overwrite and os.path.lexists(target):
        raise AlreadyExists("OUTPUT_EXISTS", f"{target} exists. Name another output, or allow it with --overwrite.")


async def save_stream(
    channel: Channel, method: str, request: Any, path: str | os.PathLike[str], overwrite: bool = True
) -> None:
    """Writes the chunks that `method` streams to a temporary file, and renames that to `path` once it is complete."""
    target = Path(path).expanduser()
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    try:
        with partial.open("wb") as output:
            async for chunk in channel.stream(method, request):
                output.write(chunk.data)
        check_writable(target, overwrite)
        partial.replace(target)
    except OSError as error:
        raise FailedPrecondition("CANNOT_WRITE", f"{target} cannot be written: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)

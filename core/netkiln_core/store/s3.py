"""s3fs, changed so that an outage raises Unavailable. By itself it passes on botocore's errors, or hides them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import s3fs
from botocore import exceptions as botocore  # type: ignore[import-untyped]
from fsspec.asyn import sync_wrapper

from netkiln.errors import FailedPrecondition, Unavailable

log = logging.getLogger(__name__)

_NETWORK_ERRORS = (botocore.ConnectionError, botocore.IncompleteReadError, *s3fs.core.S3_RETRYABLE_ERRORS)
_OUTAGE_HTTP_STATUSES = (429, 500, 502, 503, 504)


class S3(s3fs.S3FileSystem):  # type: ignore[misc]
    retries = 1  # botocore already tries each request several times, and s3fs would multiply that by five.

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        """Every request goes through here."""
        with _reporting_outage():
            return await super()._call_s3(*arguments, **options)

    call_s3 = sync_wrapper(_call_s3)  # The inherited one is bound to s3fs's own _call_s3.

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        file = super()._open(path, mode, **options)
        if mode == "rb":  # A reply's body arrives after its request has returned, and can break off too.
            file.cache.fetcher = _reporting_outage()(file.cache.fetcher)
        return file

    async def _isfile(self, path: str) -> bool:
        """fsspec's own says False after any error, even in an outage."""
        try:
            return bool((await self._info(path))["type"] == "file")
        except OSError:
            return False

    async def _bulk_delete(self, paths: list[str], **options: Any) -> list[str]:
        try:
            return list(await super()._bulk_delete(paths, **options))
        except PermissionError:  # SeaweedFS allows it only with rights to the whole bucket.
            for path in paths:
                await self._rm_file(path)
            return paths

    def create_bucket_if_missing(self, root: str) -> None:
        """`root` is "bucket/prefix". Only the prefix is asked about, since the credentials may cover no more."""
        bucket, _, prefix = root.partition("/")
        try:
            try:
                self.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{prefix}/" if prefix else "", MaxKeys=1)
            except FileNotFoundError:
                self.mkdir(bucket)
        except PermissionError as error:
            raise FailedPrecondition(
                "S3_DENIED",
                f"S3 refuses access to s3://{root} ({error}). Check that the bucket exists, and that the AWS_* "
                "credentials may list, read, write and delete under that URL.",
            ) from None


@contextmanager
def _reporting_outage() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, _NETWORK_ERRORS) or _http_status(error) in _OUTAGE_HTTP_STATUSES):
            raise
        log.warning("S3 is unavailable: %s", error)
        raise Unavailable("S3_UNAVAILABLE", "The S3 store is unavailable. Try again shortly.") from error


def _http_status(error: Exception) -> int | None:
    """s3fs turns S3's error replies into OSError, with botocore's error as the cause."""
    if isinstance(error.__cause__, botocore.ClientError):
        return int(error.__cause__.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    return None

"""A job as an object that can be followed, waited for and cancelled."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import NamedTuple, Self

from netkiln.client.channels import Channel
from netkiln.client.downloads import check_writable, save_stream
from netkiln.client.models import AsyncModel
from netkiln.errors import (
    InvalidInput,
    JobFailed,
    NetkilnError,
    TimedOut,
    Unavailable,
)
from netkiln.protocol.names import output_format
from netkiln.v1 import jobs_pb2
from netkiln.v1.warnings_pb2 import ResultWarning

# How long `events` keeps trying to reconnect to a server that has gone away, for example to restart.
RECONNECT_S = 60


class LocalOutput(NamedTuple):
    """Where on the caller's machine a batch job's output is to be saved."""

    path: str | os.PathLike[str]
    overwrite: bool


class JobBase:
    """The properties that `Job` and `AsyncJob` share. They show the job as it was when it was last fetched."""

    record: jobs_pb2.Job

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def state(self) -> str:
        """QUEUED, RUNNING, SUCCEEDED, FAILED or CANCELLED."""
        return jobs_pb2.Job.State.Name(self.record.state)

    @property
    def result(self) -> jobs_pb2.JobResult:
        return self.record.result

    @property
    def warnings(self) -> list[ResultWarning]:
        return list(self.result.warnings)

    def __repr__(self) -> str:
        return f"<netkiln job {self.id} {self.state}>"


class AsyncJob(JobBase):
    def __init__(self, channel: Channel, record: jobs_pb2.Job) -> None:
        self.local_output: LocalOutput | None = None
        """Set while a batch job has an output that `finish` has yet to download."""
        self._channel = channel
        self.record = record

    async def refresh(self) -> Self:
        self.record = await self._channel.call("Jobs.Get", jobs_pb2.GetJobRequest(id=self.id))
        return self

    async def events(self, *, follow: bool = True, timeout_s: float | None = None) -> AsyncIterator[jobs_pb2.JobEvent]:
        """Yields each of the job's events once, from the first until the job ends, even if the server restarts.

        With `follow=False`, it yields only the events so far.
        """
        request = jobs_pb2.WatchJobRequest(id=self.id, past_only=not follow)
        start = time.monotonic()
        disconnected_at = None
        while True:
            left_s = None if timeout_s is None else timeout_s - (time.monotonic() - start)
            try:
                async with aclosing(self._channel.stream("Jobs.Watch", request, left_s)) as stream:
                    async for event in stream:
                        request.after_sequence = event.sequence  # After a reconnection, the stream resumes here.
                        disconnected_at = None
                        yield event
                await self.refresh()
                return
            except TimedOut:
                raise TimedOut("STILL_RUNNING", f"Job {self.id} has not ended after {timeout_s} s.") from None
            except NetkilnError as error:
                if disconnected_at is None:
                    disconnected_at = time.monotonic()
                is_transient = isinstance(error, Unavailable) or error.code == "CANCELLED"
                if not follow or not is_transient or time.monotonic() - disconnected_at > RECONNECT_S:
                    raise
            await self._channel.sleep(0.25)

    async def finish(self, timeout_s: float | None = None) -> jobs_pb2.JobResult:
        """Waits for the result, and saves any local output. Raises JobFailed if the job fails or is cancelled."""
        if self.state != "SUCCEEDED":
            async for _ in self.events(timeout_s=timeout_s):
                pass
        if self.state != "SUCCEEDED":
            error = self.record.error
            raise JobFailed(error.reason or "CANCELLED", error.message or f"Job {self.id} was cancelled.")
        if self.local_output:
            path, overwrite = self.local_output
            await self.download(path, overwrite=overwrite)
            self.result.output = os.fspath(path)
            self.local_output = None
        self._channel.warn_once(self.id, self.result.warnings)
        return self.result

    async def download(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Saves a finished batch job's output, in the format that the job was created with."""
        check_writable(path, overwrite)
        if self.record.batch.format not in ("", output_format(os.fspath(path))):
            raise InvalidInput("BAD_NAME", f"The output of {self.id} is .{self.record.batch.format}. Name the file so.")
        request = jobs_pb2.DownloadResultRequest(id=self.id)
        await save_stream(self._channel, "Jobs.DownloadResult", request, path, overwrite)

    async def wait(self, timeout_s: float | None = None) -> AsyncModel:
        """Like `finish`, but returns the exact version that the job made or scored."""
        result = await self.finish(timeout_s)
        return await AsyncModel.find(self._channel, f"{result.model}:{result.version}")

    async def cancel(self) -> Self:
        self.record = await self._channel.call("Jobs.Cancel", jobs_pb2.CancelJobRequest(id=self.id))
        return self

    async def resume(self) -> Self:
        self.record = await self._channel.call("Jobs.Resume", jobs_pb2.ResumeJobRequest(id=self.id))
        return self

    async def delete(self) -> None:
        await self._channel.call("Jobs.Delete", jobs_pb2.DeleteJobRequest(id=self.id))

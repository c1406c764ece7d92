"""The Jobs service: creating, watching, cancelling, resuming and deleting jobs."""

import logging
from asyncio import sleep, to_thread
from collections.abc import AsyncIterator
from functools import partial
from time import time

from google.protobuf.empty_pb2 import Empty

from netkiln.errors import InvalidInput
from netkiln.v1 import jobs_pb2 as pb
from netkiln.v1.models_pb2 import FileChunk
from netkiln_core.store import Store
from netkiln_core.store.jobs import EVENTS_PER_READ
from netkiln_service.admission import admit
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.servicers.downloads import send_file
from netkiln_service.serving.catalog import Catalog
from netkiln_service.work_queues import WorkQueue

log = logging.getLogger(__name__)

# Watch polls the database often at first, since a small job may end in less than the longest pause.
MIN_POLL_S = 0.01
MAX_POLL_S = 0.1
# Serving processes refresh every second, so a promotion that is older than this has reached them all.
RECENT_PROMOTION_S = 10

# Admitting a job may list the files under a URI, or describe a data set anew.
ADMISSIONS = WorkQueue("job submissions", threads=4, max_waiting=256)


class Jobs:
    def __init__(self, store: Store, dispatcher: Dispatcher, catalog: Catalog) -> None:
        self._jobs = store.jobs
        self._admit = partial(admit, store)
        self._dispatcher = dispatcher
        self._catalog = catalog

    async def Create(self, request: pb.CreateJobRequest) -> pb.Job:
        job = await ADMISSIONS.run(self._jobs.create, request, self._admit)
        log.info("A job was accepted.", extra={"job_id": job.id})
        self._dispatcher.wake()
        return job

    async def Get(self, request: pb.GetJobRequest) -> pb.Job:
        job = await to_thread(self._jobs.get, request.id)
        if job.result.promoted and time() - job.end_time.seconds < RECENT_PROMOTION_S:
            # A client that learns of a promotion here must get the new version from its next prediction.
            await self._catalog.changed()
        return job

    async def List(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        if request.state not in pb.Job.State.values():
            raise InvalidInput("BAD_PAGE", f"There is no job state {request.state}.")
        state = pb.Job.State.Name(request.state) if request.state else ""
        found, token = await to_thread(self._jobs.page, request.page_size, request.page_token, state, request.parent)
        return pb.ListJobsResponse(jobs=found, next_page_token=token)

    async def Watch(self, request: pb.WatchJobRequest) -> AsyncIterator[pb.JobEvent]:
        after = request.after_sequence
        pause_s = MIN_POLL_S
        while True:
            events, ended = await to_thread(self._jobs.events, request.id, after)
            if ended:  # The job may have promoted a version, which the client's next prediction must get.
                await self._catalog.changed()
            for event in events:
                yield event
                after = event.sequence
            caught_up = len(events) < EVENTS_PER_READ
            if ended or (caught_up and request.past_only):
                return
            await sleep(pause_s if caught_up else 0)
            pause_s = min(1.1 * pause_s, MAX_POLL_S)

    async def Cancel(self, request: pb.CancelJobRequest) -> pb.Job:
        return await to_thread(self._jobs.cancel, request.id)

    async def Resume(self, request: pb.ResumeJobRequest) -> pb.Job:
        job = await to_thread(self._jobs.resume, request.id)
        self._dispatcher.wake()
        return job

    def DownloadResult(self, request: pb.DownloadResultRequest) -> AsyncIterator[FileChunk]:
        return send_file(partial(self._jobs.open_result, request.id))

    async def Delete(self, request: pb.DeleteJobRequest) -> Empty:
        await to_thread(self._jobs.delete, request.id)
        return Empty()

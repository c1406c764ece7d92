"""Whether this process should be sent traffic: one answer for HTTP, ServerReady and gRPC's health service."""

import asyncio
import logging
from collections.abc import Sequence

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from netkiln_service.work_queues import PredictionQueue

log = logging.getLogger(__name__)

MAX_STALL_S = 120.0
CHECK_EVERY_S = 0.5


class Readiness(health.aio.HealthServicer):  # type: ignore[misc]
    """Only this process's own state counts. The database does not, since loaded models answer without it."""

    def __init__(self) -> None:
        super().__init__()
        self._is_draining = False

    def problem(self) -> str | None:
        """Why the process is not ready, or None if it is."""
        if self._is_draining:
            return "The server is stopping."
        for queue in PredictionQueue.instances:
            if queue.stalled_s() > MAX_STALL_S:
                return f"No {queue.what} have finished for {MAX_STALL_S:g} s. If that lasts, restart the server."
        return None

    async def start(self, services: Sequence[str]) -> None:
        """Keeps the gRPC health status of the server and of its `services` up to date, until it drains."""
        names = ["", *services]  # The empty name stands for the whole server.
        await self._publish(names, is_ready=True)
        self._monitor = asyncio.create_task(self._publish_changes(names))

    async def enter_graceful_shutdown(self) -> None:
        self._is_draining = True
        self._monitor.cancel()
        await super().enter_graceful_shutdown()

    async def _publish_changes(self, names: Sequence[str]) -> None:
        published = None
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            problem = self.problem()
            if problem != published:
                log.warning("%s", f"The server is not ready. {problem}" if problem else "The server is ready again.")
                await self._publish(names, is_ready=problem is None)
                published = problem

    async def _publish(self, names: Sequence[str], is_ready: bool) -> None:
        for name in names:
            await self.set(name, HealthCheckResponse.SERVING if is_ready else HealthCheckResponse.NOT_SERVING)

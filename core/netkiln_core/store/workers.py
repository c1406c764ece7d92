"""Which workers are alive, and which of them could run a job.

A job's `queue` is "cpu"; "any", for one that takes a GPU if there is one; or "gpu", with ":N" if it needs several.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from netkiln.v1.jobs_pb2 import CreateJobRequest
from netkiln_core.store.database import now
from netkiln_core.store.tables import workers

QUEUES = ("cpu", "gpu")


def queue_of(request: CreateJobRequest) -> str:
    if request.WhichOneof("work") not in ("training", "sweep"):
        return "cpu"
    spec = (request.training if request.HasField("training") else request.sweep.training).spec
    queue = {"cuda": "gpu", "cpu": "cpu"}.get(spec.device, "any")
    return f"{queue}:{spec.devices}" if spec.devices > 1 else queue


def devices_needed(queue: str) -> int:
    return int(queue.partition(":")[2] or 1)


def record_heartbeat(connection: Connection, name: str, alive_s: float, **facts: Any) -> None:
    time = now(connection)
    connection.execute(workers.delete().where((workers.c.name == name) | (workers.c.due < time - 3600)))
    if alive_s:
        connection.execute(workers.insert().values(name=name, due=time + alive_s, **facts))


def alive(connection: Connection) -> Sequence[Any]:
    return connection.execute(workers.select().where(workers.c.due > now(connection))).all()


def gpu_count(worker: Any) -> int:
    return len(worker.devices.split(",")) if worker.devices else 0


def route(queue: str, live: Sequence[Any]) -> tuple[str, str]:
    """The broker's queue to send a job to, and why it will wait there, if it will."""
    kind, needed = queue.partition(":")[0], devices_needed(queue)
    if kind != "cpu" and any("gpu" in one.queues and gpu_count(one) >= needed for one in live):
        return "gpu", ""
    if kind == "gpu":
        gpus = f"{needed} GPUs" if needed > 1 else "a GPU"
        return "gpu", f"No live worker has {gpus}. Start one, or cancel the job and leave device at auto."
    takes_cpu = any("cpu" in one.queues for one in live)
    return "cpu", "" if takes_cpu else "No live worker takes CPU jobs. Start one with `netkiln worker`."

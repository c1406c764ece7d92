"""The database's tables. A change here needs a migration in migrations/versions."""

from typing import Any

from google.protobuf.message import Message
from sqlalchemy import (
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from netkiln.v1 import datasets_pb2, jobs_pb2, models_pb2, specs_pb2

REVISION = "0002"
metadata = MetaData()


class Proto(TypeDecorator[Message]):
    """A protobuf message in its wire form, which stays readable as fields are added."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, kind: type[Message]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Message | None, dialect: Any) -> bytes | None:
        return None if value is None else value.SerializeToString(deterministic=True)

    def process_result_value(self, value: bytes | None, dialect: Any) -> Message | None:
        return None if value is None else self.kind.FromString(value)


# Times are seconds since 1970 on the database's clock. `position` orders lists and is their page token.
datasets = Table(
    "datasets",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("path", Text, nullable=False),
    Column("description", Proto(datasets_pb2.Dataset), nullable=False),
    Column("created", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("request_id", Text, unique=True),
    Column("request_sha256", Text, nullable=False),
    Column("request", Proto(jobs_pb2.CreateJobRequest), nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),  # The current attempt's number. Only its worker may write.
    Column("deaths", Integer, nullable=False),  # Attempts that crashed since the last checkpoint.
    Column("sends", Integer, nullable=False),  # Broker messages sent since the job was last queued.
    # QUEUED: when to send the next broker message. RUNNING: when the lease expires. WAITING: when the wait began.
    Column("due", Double, nullable=False),
    Column("last_event", Integer, nullable=False),  # The sequence number of its newest event.
    Column("resolved_spec", Proto(specs_pb2.TrainingSpec)),
    Column("progress", Proto(jobs_pb2.Progress)),
    Column("result", Proto(jobs_pb2.JobResult)),
    Column("error", Proto(jobs_pb2.JobError)),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("ended", Double),
    Column("parent", Text),  # The job that this one is a part of.
    Column("trace", Text),  # The traceparent of the call that made it.
    Column("queue", Text, nullable=False, server_default="cpu"),  # The devices that it needs; see workers.py.
    Index("jobs_by_state", "state", "position"),
    Index("jobs_by_parent", "parent", "position"),
)

# What a job reads, as a data set's id or "name:version", so that it is not deleted while the job lives.
job_inputs = Table(
    "job_inputs",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("input", Text, primary_key=True, index=True),
)

events = Table(
    "events",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("event", Proto(jobs_pb2.JobEvent), nullable=False),
)

# A row stays when its model is deleted, so that no version number is used twice.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("name", Text, ForeignKey("models.name"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("folder", Text, nullable=False),
    Column("job_id", Text, unique=True),
    Column("request_id", Text, unique=True),
    Column("manifest", Proto(models_pb2.Manifest), nullable=False),
    Column("created", Double, nullable=False),
    UniqueConstraint("name", "version"),
)


def _alias_table(name: str, on_delete: str | None) -> Table:
    return Table(
        name,
        metadata,
        Column("name", Text, primary_key=True),
        Column("alias", Text, primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("weight", Double, nullable=False),  # An alias's weights add up to 1.
        ForeignKeyConstraint(["name", "version"], ["versions.name", "versions.version"], ondelete=on_delete),
    )


aliases = _alias_table("aliases", None)
# Where each alias pointed before its last change.
previous_aliases = _alias_table("previous_aliases", "CASCADE")

# Artifacts that may be removed; see orphaned_files.py. Existing databases call this table "litter".
orphaned_files = Table(
    "litter", metadata, Column("path", Text, primary_key=True), Column("since", Double, nullable=False)
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("queues", Text, nullable=False),  # Separated by commas.
    Column("devices", Text, nullable=False),  # Its GPUs, separated by commas.
    Column("slots", Integer, nullable=False),  # How many jobs it runs at once.
    Column("due", Double, nullable=False),  # It counts as dead after this time, unless it sends a heartbeat.
)

# A server without keys lets everyone in. A revoked key's row stays, so that revoking the last key does not do that.
keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sha256", Text, nullable=False, unique=True),
    Column("scopes", Text, nullable=False),  # Separated by commas.
    Column("created", Double, nullable=False),
    Column("revoked", Double),
)

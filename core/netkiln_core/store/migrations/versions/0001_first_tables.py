"""Data sets, jobs with their events, and model versions with their aliases."""

from alembic.op import create_index, create_table
from sqlalchemy import Column, Double, ForeignKey, ForeignKeyConstraint, Integer, LargeBinary, Text, UniqueConstraint

revision = "0001"
down_revision = None


def upgrade() -> None:
    create_table(
        "datasets",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("path", Text, nullable=False),
        Column("description", LargeBinary, nullable=False),
        Column("created", Double, nullable=False),
    )
    create_table(
        "jobs",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("request_id", Text, unique=True),
        Column("request", LargeBinary, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("request_sha256", "state")),
        *(Column(name, Integer, nullable=False) for name in ("attempt", "deaths", "sends", "last_event")),
        *(Column(name, LargeBinary) for name in ("resolved_spec", "progress", "result", "error")),
        *(Column(name, Double, nullable=False) for name in ("due", "created")),
        *(Column(name, Double) for name in ("started", "ended")),
    )
    create_index("jobs_by_state", "jobs", ["state", "position"])
    create_table(
        "job_inputs",
        Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("input", Text, primary_key=True, index=True),
    )
    create_table(
        "events",
        Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("sequence", Integer, primary_key=True),
        Column("event", LargeBinary, nullable=False),
    )
    create_table("models", Column("name", Text, primary_key=True), Column("last_version", Integer, nullable=False))
    create_table(
        "versions",
        Column("position", Integer, primary_key=True),
        Column("name", Text, ForeignKey("models.name"), nullable=False),
        Column("version", Integer, nullable=False),
        Column("folder", Text, nullable=False),
        *(Column(name, Text, unique=True) for name in ("job_id", "request_id")),
        Column("manifest", LargeBinary, nullable=False),
        Column("created", Double, nullable=False),
        UniqueConstraint("name", "version"),
    )
    for table, on_delete in (("aliases", None), ("previous_aliases", "CASCADE")):
        create_table(
            table,
            *(Column(name, Text, primary_key=True) for name in ("name", "alias")),
            Column("version", Integer, primary_key=True),
            Column("weight", Double, nullable=False),
            ForeignKeyConstraint(["name", "version"], ["versions.name", "versions.version"], ondelete=on_delete),
        )

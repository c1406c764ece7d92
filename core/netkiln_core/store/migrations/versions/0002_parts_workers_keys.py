"""Parts of jobs and their queues, litter, live workers, and API keys."""

from alembic.op import add_column, create_index, create_table
from sqlalchemy import Column, Double, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    add_column("jobs", Column("parent", Text))
    add_column("jobs", Column("trace", Text))
    add_column("jobs", Column("queue", Text, nullable=False, server_default="cpu"))
    create_index("jobs_by_parent", "jobs", ["parent", "position"])
    create_table("litter", Column("path", Text, primary_key=True), Column("since", Double, nullable=False))
    create_table(
        "workers",
        Column("name", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("queues", "devices")),
        Column("slots", Integer, nullable=False),
        Column("due", Double, nullable=False),
    )
    create_table(
        "keys",
        Column("name", Text, primary_key=True),
        Column("sha256", Text, nullable=False, unique=True),
        Column("scopes", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("revoked", Double),
    )

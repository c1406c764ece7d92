"""Keeps what a live job reads from being deleted."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from netkiln.errors import FailedPrecondition
from netkiln_core.store.history import LIVE_STATES
from netkiln_core.store.tables import job_inputs, jobs


def refuse_if_needed(connection: Connection, inputs: Sequence[str]) -> None:
    """Call this with the inputs' rows locked; a job that is being queued locks them too."""
    live = select(job_inputs).join(jobs).where(job_inputs.c.input.in_(inputs), jobs.c.state.in_(LIVE_STATES))
    if row := connection.execute(live.limit(1)).first():
        raise FailedPrecondition("IN_USE", f"Job {row.job_id} needs {row.input}. Wait for the job, or cancel it.")

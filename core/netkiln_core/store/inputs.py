"""Keeps what a live job reads from being deleted."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from netkiln.errors import FailedPrecondition
from netkiln_core.store.history import LIVE_STATES
from netkiln_core.store.tables import job_inputs, jobs


def refuse_if_needed(connection: Connection, inputs: Sequence[str]) -> None:
    """Raises if a live job reads any of `inputs`, which are data set ids or "name:version".

    The caller must have locked the inputs' rows. Queueing a job locks them too, so no new job can slip past the check.
    """
    live = select(job_inputs).join(jobs).where(job_inputs.c.input.in_(inputs), jobs.c.state.in_(LIVE_STATES))
    if row := connection.execute(live.limit(1)).first():
        raise FailedPrecondition("IN_USE", f"Job {row.job_id} needs {row.input}. Wait for the job, or cancel it.")

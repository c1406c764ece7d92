import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.store import workers
from netkiln_core.store.broker import Broker
from netkiln_core.store.database import Database
from netkiln_core.store.leases import Lease, LeaseLost
from netkiln_core.store.tables import REVISION, metadata
from netkiln_service.dispatcher import Dispatcher
from tests.support.checks import refused
from tests.support.jobs import submit


@pytest.fixture
def store(any_store):
    return any_store


def concurrently(function, count=6):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def finish(store, lease, promote=False):
    result = JobResult(model="m")
    lease.succeed(result, store.models.stage(Manifest(), {"model.onnx": b"graph"}), promote)
    return result.version


def publish(store, promote=False):
    return finish(store, Lease.claim(store, submit(store).id, "w"), promote)


def expire_all_leases(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE jobs SET due = 0"))
    Dispatcher(store).expire_leases()


def test_migrations_give_the_declared_tables(store):
    with store.database.read() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == REVISION
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_many_may_migrate_at_once(tmp_path, backend):
    url = backend["database_url"] or f"sqlite:///{tmp_path}/new/netkiln.db"
    concurrently(lambda _: Database(url).migrate())
    with Database(url).read() as connection:
        assert connection.execute(text("SELECT version_num FROM alembic_version")).all() == [(REVISION,)]


def test_a_newer_database_is_left_alone(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with refused("NEWER_FORMAT"):
        store.database.migrate()


def test_a_request_id_makes_one_job(store):
    assert len(set(concurrently(lambda _: submit(store, request_id="once").id))) == 1
    assert len(store.datasets.page(0, "")[0]) == len(store.artifacts.names("datasets")) == 1
    with refused("REQUEST_ID_REUSED"):
        submit(store, name="other", request_id="once")


def test_one_of_many_claims_wins(store):
    job = submit(store)
    assert sum(map(bool, concurrently(lambda _: Lease.claim(store, job.id, "w")))) == 1


def test_a_worker_presumed_dead_can_write_nothing(store):
    job = submit(store)
    old = Lease.claim(store, job.id, "old")
    Dispatcher(store).expire_leases()
    assert store.jobs.get(job.id).state == Job.RUNNING
    expire_all_leases(store)
    new = Lease.claim(store, job.id, "new")
    for write in (old.renew, old.requeue, lambda: old.report("hello"), lambda: finish(store, old)):
        with pytest.raises(LeaseLost):
            write()
    assert finish(store, new) == 1
    events, ended = store.jobs.events(job.id, 0)
    assert ended and [event.sequence for event in events] == [1, 2, 3, 4, 5]


def test_only_deaths_without_progress_count_toward_the_cap(store):
    job = submit(store)
    for _ in range(4):
        Lease.claim(store, job.id, "w").requeue()
        lease = Lease.claim(store, job.id, "w")
        lease.checkpointed()
        lease.report_death("of this")
    Lease.claim(store, job.id, "w").report_death("of that")
    assert store.jobs.get(job.id).state == Job.QUEUED
    Lease.claim(store, job.id, "w").report_death("it ran out of luck")
    assert "it ran out of luck" in store.jobs.get(job.id).error.message
    assert not store.jobs.resume(job.id).HasField("error")


def test_versions_count_up_and_are_never_reused(store):
    assert sorted(concurrently(lambda _: publish(store), 4)) == [1, 2, 3, 4]
    assert store.models.get(ModelRef("m")).version == 1
    assert publish(store, promote=True) == store.models.get(ModelRef("m")).version == 5
    with refused("IN_USE", "'default'"):
        store.models.delete(ModelRef("m", 5))
    with refused("MODEL_NOT_FOUND"):
        store.models.delete(ModelRef("m", 0))
    store.models.delete(ModelRef("m", 4))
    assert len(store.artifacts.names("models")) == 4
    store.models.delete(ModelRef("m"))
    assert store.artifacts.names("models") == []
    assert publish(store) == store.models.get(ModelRef("m")).version == 6


def test_what_a_live_job_needs_cannot_be_deleted(store):
    job = submit(store)
    for delete in (lambda: store.datasets.delete(job.training.dataset), lambda: store.jobs.delete(job.id)):
        with refused("IN_USE", job.id):
            delete()
    store.jobs.cancel(job.id)
    store.datasets.delete(job.training.dataset)
    with refused("DATASET_NOT_FOUND"):
        store.jobs.resume(job.id)


def test_pages_neither_skip_nor_repeat_while_rows_arrive(store):
    ids = [submit(store).id for _ in range(5)]
    seen, token = store.jobs.page(2, "")
    while token:
        submit(store)
        more, token = store.jobs.page(2, token)
        seen += more
    assert [job.id for job in seen] == ids[::-1]
    with refused("BAD_PAGE"):
        store.jobs.page(2, "1; DROP TABLE jobs")


def test_a_failed_write_leaves_no_file(store):
    with pytest.raises(OSError), store.artifacts.create("a/b") as file:
        file.write(b"half")
        raise OSError
    assert list((store.settings.home / "artifacts/a").iterdir()) == []


def test_a_lost_message_is_sent_again_and_a_waiting_one_is_not(store):
    broker, dispatcher = Broker(store.settings.broker_url), Dispatcher(store)
    submit(store)
    with store.database.write() as connection:
        workers.record_heartbeat(connection, "w", 60, queues="cpu", devices="", slots=1)
    for _ in range(2):
        for _ in range(5):
            dispatcher.send_waiting()
            time.sleep(0.07)
        with broker.app.connection_for_write() as connection:
            assert connection.default_channel.queue_purge("netkiln.cpu") == 1

"""Artifacts on SeaweedFS."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from threading import Event

import pytest

from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import BatchPrediction, Job
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.store import Store
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.s3 import S3
from netkiln_core.system.settings import Settings
from tests.support.chaos import Chaos
from tests.support.checks import refused
from tests.support.cluster import aws_variables, kill
from tests.support.jobs import claim, create, history, submit, train, work_on
from tests.support.postgresql import replicated_postgresql
from tests.support.processes import until
from tests.support.samples import QUICK, digits, npy


@contextmanager
def signed_in(server, user):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (aws_variables(user) | {"AWS_ENDPOINT_URL": server.url}).items():
            patch.setenv(name, value)
        S3.clear_instance_cache()  # A client keeps the credentials that it first finds.
        yield
    S3.clear_instance_cache()


@pytest.fixture
def store(s3, tmp_path):
    """With credentials that cover only its prefix of the bucket."""
    with signed_in(s3, "netkiln"):
        Artifacts("s3://shared/tenant").prepare()
    with signed_in(s3, "tenant"):
        store = Store(Settings(home=tmp_path, database_url="", broker_url="", artifacts_url="s3://shared/tenant"))
        store.database.migrate()
        yield store
        store.database.engine.dispose()


@pytest.mark.timeout(240)
def test_an_outage_and_a_database_failover_fail_no_job_of_real_workers(tmp_path, redis, s3):
    with replicated_postgresql() as pair:
        daemons = {"s3": s3, "postgresql": pair}
        with Chaos(tmp_path, 0, daemons, database_url=pair.url, broker_url=redis.url, lease_s=10) as chaos:
            chaos.run(faults=0, jobs=4, kinds=["fault_s3_outage", "fault_fail_over_postgresql"])
            assert not chaos.check()
    assert not [log for log in tmp_path.glob("*.log") if "Traceback" in log.read_text()]


def test_rights_to_the_prefix_are_enough(store):
    store.artifacts.prepare()
    store.artifacts.put("folder/file", BytesIO(b"content"))
    assert store.artifacts.names("folder") == ["file"] and store.artifacts.read("folder/file") == b"content"
    store.artifacts.delete("folder")
    assert store.artifacts.names("folder") == []
    with refused("S3_DENIED", "s3://shared/other", "AWS_*"):
        Artifacts("s3://shared/other").prepare()


def test_a_damaged_copy_in_the_cache_is_fetched_again(store, tmp_path):
    staged = store.models.stage(Manifest(), {"model.onnx": b"graph"})
    store.models.add("m", staged, True, "")
    assert store.models.graph(ModelRef("m")) == b"graph"
    [copy] = tmp_path.glob("cache/models/*")
    copy.write_bytes(b"gr\0ph")
    assert store.models.graph(ModelRef("m")) == copy.read_bytes() == b"graph"
    copy.unlink()
    store.artifacts.put(f"{staged.folder}/model.onnx", BytesIO(b"gr\0ph"))
    with refused("MODEL_DAMAGED"):
        store.models.graph(ModelRef("m"))
    assert not copy.exists()


def test_an_outage_is_unavailable_to_callers_and_jobs_wait_it_out(store, s3):
    store.settings.allowed_roots, store.settings.checkpoint_s = ("s3://shared/tenant/files",), 0.01
    store.artifacts.put("files/rows.npy", BytesIO(npy(digits()[2])))
    train(store)
    rows = BatchPrediction(
        model="m", uri="s3://shared/tenant/files/rows.npy", output="s3://shared/tenant/files/out.csv"
    )
    jobs = [create(store, batch=rows), submit(store, name="later", spec={**QUICK, "epochs": 5})]
    batch, training = (claim(store, job) for job in jobs)
    batch_is_waiting, training_has_begun, outage_has_begun = Event(), Event(), Event()
    batch.beat = batch_is_waiting.set

    def pause_until_the_outage():
        if "One mlp network" in history(store, jobs[1]):  # The data has been read.
            training_has_begun.set()
            outage_has_begun.wait(60)

    training.beat = pause_until_the_outage
    with ThreadPoolExecutor() as pool, store.artifacts.open("files/rows.npy") as opened_before:
        running = [pool.submit(work_on, store, jobs[1], training)]
        assert training_has_begun.wait(60)
        kill(s3)
        try:
            outage_has_begun.set()
            running.append(pool.submit(work_on, store, jobs[0], batch))
            for call in (
                opened_before.read,
                store.artifacts.prepare,
                lambda: store.models.graph(ModelRef("m")),
                lambda: store.datasets.add(BytesIO(b"a,b\n1,2\n"), "new.csv"),
                lambda: create(store, batch=rows),
            ):
                with refused("S3_UNAVAILABLE"):
                    call()
            assert batch_is_waiting.wait(60)
            until(lambda: "while S3 is unavailable" in history(store, jobs[1]))
        finally:
            s3.start()
        assert [(job.result().state, job.result().attempts) for job in running] == [(Job.SUCCEEDED, 1)] * 2
    assert store.artifacts.read("files/out.csv").count(b"\n") == 1 + len(digits()[2])

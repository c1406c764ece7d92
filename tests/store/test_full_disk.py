"""The home folder, with the database in it, on a file system that has not a byte left."""

from io import BytesIO

import numpy as np
import pytest

from netkiln.errors import OverLimit
from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Job
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.store import Store
from netkiln_core.store.history import job_folder
from netkiln_core.store.leases import Lease
from netkiln_core.system.settings import Settings
from tests.support.chaos import fill_disk, small_disk
from tests.support.checks import refused
from tests.support.graphs import adder, install
from tests.support.jobs import submit
from tests.support.processes import Server

MEGABYTE = bytes(1 << 20)


@pytest.fixture
def home(tmp_path):
    with small_disk(tmp_path / "home", "24m") as mounted:
        if not mounted:
            pytest.skip("Only root can mount a small file system.")
        yield tmp_path / "home"


@pytest.fixture
def store(home):
    store = Store(Settings(home=home, database_url="", broker_url="", artifacts_url=""))
    store.database.migrate()
    store.database.fill_reserve()
    yield store
    store.database.engine.dispose()


def assert_makes_room(store, delete):
    def upload():
        store.datasets.add(BytesIO(np.random.bytes(1000)), "new", unread=True)

    fill_disk(store.settings.home)
    with refused("DISK_FULL", "Delete"):
        upload()
    delete()
    upload()


def test_deleting_models_makes_room_time_after_time(store):
    for name in "abc":
        store.models.add(name, store.models.stage(Manifest(), {"model.onnx": MEGABYTE}), True, "")
    for name in "abc":
        assert_makes_room(store, lambda name=name: store.models.delete(ModelRef(name)))


def test_a_job_can_fail_or_be_cancelled_and_deleting_it_makes_room(store):
    failing, waiting = submit(store), submit(store)
    lease = Lease.claim(store, failing.id, "w")
    store.artifacts.put(f"{job_folder(failing.id)}/checkpoints/1", BytesIO(MEGABYTE))
    fill_disk(store.settings.home)
    lease.fail(OverLimit("DISK_FULL", "The disk is full."))
    assert store.jobs.cancel(waiting.id).state == Job.CANCELLED
    assert_makes_room(store, lambda: store.jobs.delete(failing.id))


def test_the_service_starts_on_a_full_disk_and_says_that_it_is_full(home, tmp_path):
    server = Server(home, "serve")
    server.log = tmp_path / "serve.log"
    with server, server.client() as kiln:
        install(kiln, tmp_path, "m", adder(1))
    fill_disk(home)
    with server, server.client() as kiln:
        with refused("DISK_FULL") as caught:
            kiln.upload(np.ones((4, 4)))
        assert caught.value.code == "RESOURCE_EXHAUSTED"
        kiln.delete_model("m")


def test_deleting_a_data_set_makes_room(store):
    dataset = store.datasets.add(BytesIO(MEGABYTE), "large", unread=True)
    assert_makes_room(store, lambda: store.datasets.delete(dataset.id))

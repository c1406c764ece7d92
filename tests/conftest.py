import itertools
import json
import os

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings

from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from tests.support.cluster import s3_server
from tests.support.processes import Server, postgresql_server, redis_server
from tests.support.samples import digits

os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and idle threads spin.

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis_settings.load_profile("seeded")
_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_server() as daemon:
        yield daemon


@pytest.fixture
def redis():
    with redis_server() as daemon:
        yield daemon


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Shared, since SeaweedFS holds writes back for its first 15 s. `aws_variables` signs in as either user."""
    rights = {"netkiln": ["Admin"], "tenant": [f"{action}:shared/tenant/*" for action in ("Read", "Write", "List")]}
    identities = [
        {"name": user, "credentials": [{"accessKey": user, "secretKey": f"secret-of-{user}"}], "actions": actions}
        for user, actions in rights.items()
    ]
    config = tmp_path_factory.mktemp("s3") / "identities.json"
    config.write_text(json.dumps({"identities": identities}))
    with s3_server({}, f"-config={config}") as gateway:
        yield gateway


@pytest.fixture
def postgresql_url(postgresql):
    name = f"test_{next(_numbers)}"
    with psycopg.connect(f"{postgresql.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgresql.url}/{name}"


@pytest.fixture(params=["embedded", "postgresql-redis"])
def backend(request):
    """Settings for each supported pair of database and broker."""
    if request.param == "embedded":
        return {"database_url": "", "broker_url": ""}
    return {
        "database_url": request.getfixturevalue("postgresql_url"),
        "broker_url": request.getfixturevalue("redis").url,
    }


def _store(home, **settings):
    store = Store(Settings(home=home, artifacts_url="", **settings))
    store.database.migrate()
    yield store
    store.database.engine.dispose()


@pytest.fixture
def store(tmp_path):
    yield from _store(tmp_path, database_url="", broker_url="")


@pytest.fixture
def any_store(tmp_path, backend):
    yield from _store(tmp_path, **backend)


def _server(transport, tmp_path_factory):
    """`netkiln up`, with the model "digits" trained by default settings."""
    home = tmp_path_factory.mktemp("home")
    (home / "shared").mkdir()
    with Server(home, transport=transport, allowed_roots=home / "shared") as server, server.client() as kiln:
        kiln.train(digits()[0], labels=digits()[1], name="digits").wait()
        yield server


@pytest.fixture(scope="session")
def express(tmp_path_factory):
    yield from _server("express", tmp_path_factory)


@pytest.fixture(scope="session")
def grpcio(tmp_path_factory):
    yield from _server("grpcio", tmp_path_factory)


@pytest.fixture(scope="session", params=["express", "grpcio"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def kiln(server):
    with server.client() as kiln:
        yield kiln

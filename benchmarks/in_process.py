"""Trains and scores without a server, for benchmarks that run many small jobs."""

from contextlib import contextmanager
from tempfile import TemporaryDirectory

from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from tests.support.jobs import evaluate, train


@contextmanager
def scorer():
    with TemporaryDirectory() as home:
        store = Store(Settings(home=home, database_url="", artifacts_url=""))
        store.database.migrate()

        def score(training, test, **spec):
            job = train(store, training, spec=spec, promote=True)
            assert job.result.version, job.error
            return evaluate(store, "m", test).result.metrics

        yield score

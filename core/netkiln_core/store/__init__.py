"""All persistent state: the database, which is the source of truth, and the artifact files that it refers to."""

from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database
from netkiln_core.store.datasets import DatasetStore
from netkiln_core.store.jobs import JobStore
from netkiln_core.store.keys import KeyStore
from netkiln_core.store.models import ModelStore
from netkiln_core.system.settings import Settings


class Store:
    """The entry point to persistent state. It holds one store for each kind of resource."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.artifacts = Artifacts(settings.artifacts_url, settings.home / "cache" / "models", settings.cache_bytes)
        self.datasets = DatasetStore(self.database, self.artifacts, settings.max_data_bytes)
        self.jobs = JobStore(self.database, self.artifacts, settings.max_queued_jobs)
        self.keys = KeyStore(self.database)
        self.models = ModelStore(self.database, self.artifacts)

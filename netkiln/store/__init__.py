"""Everything that outlives a process: the database, which is the truth, and the artifacts that it points at."""

from netkiln.settings import Settings
from netkiln.store.artifacts import Artifacts
from netkiln.store.database import Database
from netkiln.store.datasets import DatasetStore
from netkiln.store.jobs import JobStore
from netkiln.store.keys import KeyStore
from netkiln.store.models import ModelStore


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.artifacts = Artifacts(settings.artifacts_url, settings.home / "cache" / "models", settings.cache_bytes)
        self.datasets = DatasetStore(self.database, self.artifacts, settings.max_data_bytes)
        self.jobs = JobStore(self.database, self.artifacts, settings.max_queued_jobs)
        self.keys = KeyStore(self.database)
        self.models = ModelStore(self.database, self.artifacts)

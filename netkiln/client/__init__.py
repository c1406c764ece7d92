"""The Python SDK. Its logic is written once, as coroutines, which `Client` runs over a blocking channel."""

from netkiln.client.asynchronous import AsyncClient
from netkiln.client.blocking import Client, Job, Model
from netkiln.client.jobs import AsyncJob
from netkiln.client.models import AsyncModel
from netkiln.client.results import Generation, Prediction, Predictions

__all__ = ["AsyncClient", "AsyncJob", "AsyncModel", "Client", "Generation", "Job", "Model", "Prediction", "Predictions"]

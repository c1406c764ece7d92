"""Data in, a served neural network out. This package holds the SDK, the CLI, the specs and the gRPC stubs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from netkiln.errors import JobFailed, NetkilnError, NetkilnWarning

if TYPE_CHECKING:
    from netkiln.client import (
        AsyncClient,
        AsyncJob,
        AsyncModel,
        Client,
        Generation,
        Job,
        Model,
        Prediction,
        Predictions,
    )

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "AsyncModel",
    "Client",
    "Generation",
    "Job",
    "JobFailed",
    "Model",
    "NetkilnError",
    "NetkilnWarning",
    "Prediction",
    "Predictions",
]


def __getattr__(name: str) -> Any:
    """Loads the SDK on first use, so that `import netkiln` and `netkiln --help` stay quick."""
    if name not in __all__:
        raise AttributeError(f"module 'netkiln' has no attribute {name!r}")
    return getattr(import_module("netkiln.client"), name)

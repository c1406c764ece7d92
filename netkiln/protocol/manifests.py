"""Questions about a version's manifest that the SDK, the service and the workers all ask."""

from netkiln.errors import InvalidInput
from netkiln.v1.models_pb2 import Manifest


def reads_documents(manifest: Manifest) -> bool:
    """Whether it was trained on text or a table, and takes neither images nor other media, and was not imported."""
    return bool(manifest.task) and not (manifest.HasField("image") or manifest.medium)


def check_asked(manifest: Manifest, model: object, embedding: bool, top: int) -> None:
    if embedding and not manifest.embedding_size:
        raise InvalidInput("NO_EMBEDDING", f"{model} was imported, so its last hidden layer is not known.")
    if top and manifest.task != "rate":
        raise InvalidInput("WRONG_TASK", f"{model} does not rate items, so it takes no top.")

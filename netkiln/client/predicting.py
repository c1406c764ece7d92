"""The prediction and generation calls, which `AsyncClient` and `AsyncModel` share."""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from netkiln.client.channels import Channel
from netkiln.client.records import as_records, is_arrow
from netkiln.client.results import Generation, Predictions
from netkiln.errors import InvalidInput, NetkilnError
from netkiln.files.text import without_surrogates
from netkiln.protocol.manifests import InputForm, reads_documents, takes_whole_table
from netkiln.v1.models_pb2 import GetModelRequest, Manifest
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse, PredictRequest

if TYPE_CHECKING:
    from netkiln.client.inputs import RequestPart


async def predict(
    channel: Channel, model: str, inputs: Any, timeout_s: float | None, encoding: str, **request_fields: Any
) -> Predictions:
    """Sends the inputs in as many requests as they need, and joins the replies."""
    predictions = Predictions()
    if isinstance(inputs, Iterator) and not hasattr(inputs, "read"):  # An open file is an iterator too.
        inputs = list(inputs)
    file_names: Sequence[str] = ()
    try:
        for part in await build_requests(channel, model, inputs, encoding):
            request, file_names = part
            # An alias may split its traffic, so later requests name the exact version that answered the first.
            request.model = f"{predictions.model}:{predictions.version}" if predictions.model else model
            request.MergeFrom(PredictRequest(**request_fields))
            predictions.add(await channel.call("Predictions.Predict", request, timeout_s))
    except NetkilnError as error:
        channel.manifests.pop(model, None)  # The name may now refer to another kind of model.
        error.message = _with_file_name(error.message, file_names)
        raise
    channel.warn_once(f"{predictions.model}:{predictions.version}", predictions.warnings)
    return predictions


def _with_file_name(message: str, file_names: Sequence[str]) -> str:
    """The server knows a file only by its position, as in "images[3]". This puts the file's name in its place."""
    position = re.match(r"images\[(\d+)\]", message)
    if not position or not file_names:
        return message
    return file_names[int(position[1])] + message[position.end() :]


async def build_requests(channel: Channel, model: str, inputs: Any, encoding: str = "") -> "Iterable[RequestPart]":
    """Works out what form the inputs have, and splits them into requests.

    The model's manifest is fetched only where the inputs alone do not say how to send them.
    """
    from netkiln.client import inputs as forms  # Imported late: it needs NumPy, which is slow to load.

    # A mapping of single values is one row for a model of a table, and named scalar tensors for any other.
    if isinstance(inputs, Mapping) and inputs and all(map(forms.is_cell, inputs.values())):
        manifest = await _manifest(channel, model)
        if manifest.columns:
            inputs = [inputs]

    # A long table is split into several requests, unless the model needs it whole.
    if is_arrow(inputs):
        whole = takes_whole_table(await _manifest(channel, model))
        return forms.arrow_requests(inputs, None if whole else forms.TABLE_ROWS)
    rows = as_records(inputs)
    if rows is not None:
        whole = len(rows) <= forms.REQUEST_ROWS or takes_whole_table(await _manifest(channel, model))
        return forms.row_requests(rows, None if whole else forms.TABLE_ROWS)

    if forms.is_strings_or_paths(inputs):
        manifest = await _manifest(channel, model)
        expects_table = bool(manifest.columns) and manifest.input_form != InputForm.MEDIA
        if reads_documents(manifest) or forms.are_tables(inputs, expects_table):
            return forms.document_requests(inputs, manifest, encoding)

    inputs = forms.as_arrays_or_files(inputs)
    if isinstance(inputs, list):
        return forms.file_requests(inputs)
    max_rows = forms.rows_per_request(inputs)
    if max_rows:
        manifest = await _manifest(channel, model, refresh=True)
        if manifest.unbatched_because or takes_whole_table(manifest):
            max_rows = None  # The rows depend on one another, so splitting them would change the answer.
    return forms.tensor_requests(inputs, max_rows)


async def _manifest(channel: Channel, model: str, refresh: bool = False) -> Manifest:
    if refresh or model not in channel.manifests:
        version = await channel.call("Models.Get", GetModelRequest(model=model))
        channel.manifests[model] = version.manifest
    manifest: Manifest = channel.manifests[model]
    return manifest


def generate_request(model: str, prompt: Any, /, stop: Any = (), **settings: Any) -> GenerateRequest:
    """Builds a request to generate text. A `prompt` that is not a string is a media file."""
    if not isinstance(prompt, str):
        from netkiln.client.inputs import file_bytes

        settings["media"] = file_bytes(prompt, "The file")
        prompt = ""
    try:
        stops = [stop] if isinstance(stop, str) else stop
        return GenerateRequest(model=model, prompt=without_surrogates(prompt), stop=stops, **settings)
    except (TypeError, ValueError) as error:
        raise InvalidInput("BAD_SAMPLING", f"The settings {list(settings)} cannot be used: {error}") from None


def stream(
    channel: Channel, model: str, prompt: Any, *, timeout_s: float | None = None, **settings: Any
) -> AsyncGenerator[GenerateResponse]:
    return channel.stream("Predictions.Generate", generate_request(model, prompt, **settings), timeout_s)


async def generate(channel: Channel, model: str, prompt: Any, **settings: Any) -> Generation:
    async with aclosing(stream(channel, model, prompt, **settings)) as replies:
        generation = Generation.from_replies([reply async for reply in replies])
    channel.warn_once(f"{generation.model}:{generation.version}", generation.warnings)
    return generation

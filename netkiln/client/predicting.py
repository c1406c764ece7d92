"""Predictions and generation, for both the client and a model's handle."""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from netkiln.client.channels import Channel
from netkiln.client.records import as_records, is_arrow
from netkiln.client.results import Generation, Predictions
from netkiln.errors import InvalidInput, NetkilnError
from netkiln.protocol.manifests import reads_documents
from netkiln.v1.models_pb2 import GetModelRequest, Manifest
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse, PredictRequest


async def predict(
    channel: Channel, model: str, inputs: Any, timeout_s: float | None, encoding: str, **asked: Any
) -> Predictions:
    found = Predictions()
    if isinstance(inputs, Iterator) and not hasattr(inputs, "read"):
        inputs = list(inputs)
    names: list[str] = []
    try:
        for request, names in await build_requests(channel, model, inputs, encoding):  # noqa: B007
            request.model = f"{found.model}:{found.version}" if found.model else model
            request.MergeFrom(PredictRequest(**asked))
            found.add(await channel.call("Predictions.Predict", request, timeout_s))
    except NetkilnError as error:
        channel.manifests.pop(model, None)  # The name may have come to mean another kind of model.
        if names and (match := re.match(r"images\[(\d+)\]", error.message)):
            error.message = names[int(match[1])] + error.message[match.end() :]
        raise
    channel.warn_once(f"{found.model}:{found.version}", found.warnings)
    return found


async def build_requests(
    channel: Channel, model: str, inputs: Any, encoding: str = ""
) -> Iterable[tuple[PredictRequest, list[str]]]:
    from netkiln.client import inputs as forms  # It imports NumPy, which most commands can do without.

    if isinstance(inputs, Mapping) and inputs and all(map(forms.is_cell, inputs.values())):
        inputs = [inputs] if (await _manifest(channel, model)).columns else inputs  # One row.
    if is_arrow(inputs):
        whole = (await _manifest(channel, model)).HasField("series")
        return forms.arrow_requests(inputs, None if whole else forms.TABLE_ROWS)
    if (rows := as_records(inputs)) is not None:
        whole = len(rows) <= forms.REQUEST_ROWS or (await _manifest(channel, model)).HasField("series")
        return forms.row_requests(rows, len(rows) if whole else forms.TABLE_ROWS)
    if forms.is_strings_or_paths(inputs) and (
        reads_documents(manifest := await _manifest(channel, model))
        or forms.are_tables(inputs, bool(manifest.columns) and not manifest.medium)
    ):
        return forms.document_requests(inputs, manifest, encoding)
    if isinstance(inputs := forms.as_arrays_or_files(inputs), list):
        return forms.file_requests(inputs)
    if count := forms.rows_per_request(inputs):
        manifest = await _manifest(channel, model, refresh=True)
        count = None if manifest.unbatched_because or manifest.HasField("series") else count
    return forms.tensor_requests(inputs, count)


async def _manifest(channel: Channel, model: str, refresh: bool = False) -> Manifest:
    if refresh or model not in channel.manifests:
        channel.manifests[model] = (await channel.call("Models.Get", GetModelRequest(model=model))).manifest
    manifest: Manifest = channel.manifests[model]
    return manifest


def generate_request(model: str, prompt: Any, /, stop: Any = (), **settings: Any) -> GenerateRequest:
    if not isinstance(prompt, str):
        from netkiln.client.inputs import file_bytes

        prompt, settings["media"] = "", file_bytes(prompt, "The file")
    try:
        stops = [stop] if isinstance(stop, str) else stop
        return GenerateRequest(model=model, prompt=prompt.encode(errors="replace").decode(), stop=stops, **settings)
    except (TypeError, ValueError) as error:
        raise InvalidInput("BAD_SAMPLING", f"The settings {list(settings)} cannot be used: {error}") from None


def stream(
    channel: Channel, model: str, prompt: Any, *, timeout_s: float | None = None, **settings: Any
) -> AsyncGenerator[GenerateResponse]:
    return channel.stream("Predictions.Generate", generate_request(model, prompt, **settings), timeout_s)


async def generate(channel: Channel, model: str, prompt: Any, **settings: Any) -> Generation:
    async with aclosing(stream(channel, model, prompt, **settings)) as replies:
        text = Generation.of([reply async for reply in replies])
    channel.warn_once(f"{text.model}:{text.version}", text.warnings)
    return text

"""Predictions for more rows than fit in memory, over one PredictStream call."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from netkiln.client.channels import Channel
from netkiln.client.predicting import build_requests
from netkiln.client.results import Prediction, Predictions
from netkiln.errors import InvalidInput
from netkiln.v1.models_pb2 import GetModelRequest
from netkiln.v1.predictions_pb2 import PredictRequest

REQUESTS_AHEAD = 4


async def predict_stream(
    channel: Channel, model: str, rows: Any, *, batch_rows: int = 512, **asked: Any
) -> AsyncIterator[Prediction]:
    """The caller's iterator only advances in the caller's own thread or task, and its errors reach the caller."""
    version = await channel.call("Models.Get", GetModelRequest(model=model))
    model = f"{version.name}:{version.version}"
    channel.manifests[model] = version.manifest
    send, requests = channel.request_queue()
    ahead = 0

    async def answers() -> Predictions:
        if (reply := await anext(replies)).HasField("error"):
            raise InvalidInput(reply.error.reason, reply.error.message)
        (found := Predictions()).add(reply)
        channel.warn_once(model, found.warnings)
        return found.with_output_rows()

    try:
        async with aclosing(channel.stream("Predictions.PredictStream", requests, yield_on_start=True)) as replies:
            await anext(replies)
            async for batch in _batches(rows, batch_rows):
                for request, _ in await build_requests(channel, model, batch):
                    request.MergeFrom(PredictRequest(model=model, **asked))
                    send(request)
                    if (ahead := ahead + 1) == REQUESTS_AHEAD:
                        ahead -= 1
                        for prediction in await answers():
                            yield prediction
            for _ in range(ahead):
                for prediction in await answers():
                    yield prediction
    finally:
        send(None)


async def _batches(items: Any, batch_rows: int) -> AsyncIterator[Any]:
    rows: list[Any] = []
    async for item in _each([items] if hasattr(items, "columns") else items):
        if not (is_batch := hasattr(item, "columns")):
            rows.append(item)
        if rows and (is_batch or len(rows) >= batch_rows):
            yield rows
            rows = []
        if is_batch and len(item):
            yield item
    if rows:
        yield rows


async def _each(items: Any) -> AsyncIterator[Any]:
    if hasattr(items, "__aiter__"):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
